"""Writes a student as a file that llama.cpp and Ollama run without Reactune."""

from pathlib import Path

from reactune.config.schema import Config
from reactune_serve.base.atomic import atomic_path, write_text
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.base.json_values import Json
from reactune_serve.engines.lengths import choose_length
from reactune_serve.model.folder import TEMPLATE, ModelFolder
from reactune_serve.model.gguf.ollama import modelfile


def convert(
    model: str | Path, output: str | Path, config: Config | None = None, *, to: str = "gguf"
) -> Json:
    """Write the model folder's student to `output`, and an Ollama Modelfile beside it.

    The weights are stored as `serve.gguf_type`. Returns `file`, `bytes`, `type` and `modelfile`.
    """
    if to.lower() != "gguf":
        raise InputError(f"Cannot convert to {to}. Use: --to gguf")
    file = Path(output)
    if file.suffix.lower() != ".gguf" or file.is_dir():
        raise InputError(f"{file} is not the name of a GGUF file. Give one such as student.gguf.")
    folder = ModelFolder.open(Path(model))
    require_extra("serve", "torch", "transformers", "gguf")
    # Imported late, because they need torch.
    from transformers import AutoTokenizer

    from reactune_serve.model.gguf.writing import write_gguf
    from reactune_serve.model.loading import load, silence_transformers

    silence_transformers()
    settings, student = (config or Config()).serve, folder.tuned()
    tokenizer = load(AutoTokenizer, student.weights)
    tokenizer.chat_template = (folder.path / TEMPLATE).read_text(encoding="utf-8")
    instructions = modelfile(file.name, tokenizer, choose_length(student, settings.max_model_len))
    with atomic_path(file) as partial:
        write_gguf(partial, student.weights, tokenizer, settings.gguf_type)
    write_text(file.with_suffix(".Modelfile"), instructions)
    return {
        "file": str(file),
        "bytes": file.stat().st_size,
        "type": settings.gguf_type,
        "modelfile": str(file.with_suffix(".Modelfile")),
    }
