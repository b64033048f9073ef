"""Text as unit vectors, from a sentence-transformers model."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from reactune_serve.base.errors import InputError, require_extra

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

_ONE_AT_A_TIME = threading.Lock()  # A fast tokenizer cannot be shared between threads.


def embed(model: str, texts: Sequence[str], *, queries: bool) -> "NDArray[float32]":
    # E5 models are trained with these labels, and their files do not say so.
    label = ("query: " if queries else "passage: ") if "e5-" in model.lower() else None
    with _ONE_AT_A_TIME:
        loaded = _load(model)
        encode = loaded.encode_query if queries else loaded.encode_document
        vectors: NDArray[float32] = encode(
            list(texts), prompt=label, normalize_embeddings=True, show_progress_bar=False
        )
    return vectors.astype("float32")


@cache
def _load(model: str) -> Any:
    require_extra("knowledge", "sentence_transformers")
    from sentence_transformers import SentenceTransformer

    from reactune_serve.model.loading import quiet

    quiet()
    try:
        return SentenceTransformer(model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot load the embedding model {model} ({reason}). Give a Hugging Face name or a "
            "folder."
        ) from None
