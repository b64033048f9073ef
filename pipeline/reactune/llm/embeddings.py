"""Turns text into unit vectors with a sentence-transformers model."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from reactune_serve.base.errors import InputError, require_extra

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

_ENCODER_LOCK = threading.Lock()  # A fast tokenizer cannot be shared between threads.
_MAX_REASON_CHARS = 200


def embed(model: str, texts: Sequence[str], *, queries: bool) -> "NDArray[float32]":
    """Return one unit vector for each text. `queries` is False for the passages to be searched."""
    prefix = _text_prefix(model, queries)
    with _ENCODER_LOCK:
        encoder = _load_encoder(model)
        encode = encoder.encode_query if queries else encoder.encode_document
        vectors: NDArray[float32] = encode(
            list(texts), prompt=prefix, normalize_embeddings=True, show_progress_bar=False
        )
    return vectors.astype("float32")


def _text_prefix(model: str, queries: bool) -> str | None:
    """Return the prefix that an E5 model was trained with. Its own files do not state it."""
    if "e5-" not in model.lower():
        return None
    if queries:
        return "query: "
    return "passage: "


@cache
def _load_encoder(model: str) -> Any:
    require_extra("knowledge", "sentence_transformers")
    from sentence_transformers import SentenceTransformer

    from reactune_serve.model.loading import silence_transformers

    silence_transformers()
    try:
        return SentenceTransformer(model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:_MAX_REASON_CHARS]
        raise InputError(
            f"Cannot load the embedding model {model} ({reason}). Give a Hugging Face name or a "
            "folder."
        ) from None
