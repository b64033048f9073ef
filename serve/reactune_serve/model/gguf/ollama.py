"""Writes an Ollama Modelfile. Ollama's templates are in Go's language, and not in Jinja."""

import json
import re
from typing import Any

from jinja2 import TemplateError

from reactune_serve.model.templates import render

_MARK = "REACTUNE0MESSAGE"


def modelfile(gguf_name: str, tokenizer: Any, length: int) -> str:
    """Return the Modelfile for a GGUF file in the same folder.

    Its template covers a system message, and then users and replies in turn. If the chat template
    has no such simple form, it is left to Ollama to choose one.
    """
    lines = [f'FROM "./{gguf_name}"']
    try:
        lines.append(f'TEMPLATE """{_go_template(tokenizer)}"""')
    except (TemplateError, ValueError):
        lines.append("# Check the template that Ollama chooses: ollama show --template NAME")
    lines.append(f"PARAMETER num_ctx {length}")
    # Ollama's default penalty would keep a student from copying a value.
    lines += ["PARAMETER temperature 0", "PARAMETER repeat_penalty 1"]
    return "\n".join(lines) + "\n"


def _go_template(tokenizer: Any) -> str:
    without_system, _ = _text_around(tokenizer, "user")
    before_system, after_system, after_user = _text_around(tokenizer, "system", "user")
    _, before_reply, after_reply, _ = _text_around(tokenizer, "user", "assistant", "user")
    if before_reply != after_user:
        raise ValueError("an earlier reply starts in another way than a new one")
    parts = [
        "{{ if .System }}" + _go_text(before_system) + "{{ .System }}" + _go_text(after_system),
        "{{ else }}" + _go_text(without_system) + "{{ end }}",
        "{{ range .Messages }}",
        '{{ if eq .Role "user" }}{{ .Content }}' + _go_text(after_user),
        '{{ else if eq .Role "assistant" }}{{ .Content }}' + _go_text(after_reply),
        "{{ end }}{{ end }}",
    ]
    return "".join(parts)


def _text_around(tokenizer: Any, *roles: str) -> list[str]:
    """Return what the chat template writes before, between and after messages of these roles."""
    messages = [{"role": role, "content": _MARK} for role in roles]
    return render(tokenizer, messages, None, generation=True).split(_MARK)


def _go_text(text: str) -> str:
    """Return an action that writes `text`. Three quotes in a row would end the Modelfile's text."""
    quoted = re.sub(r'\\(["\\])', _as_code, json.dumps(text, ensure_ascii=False))
    return f"{{{{ {quoted} }}}}"


def _as_code(escape: re.Match[str]) -> str:
    return f"\\x{ord(escape[1]):02x}"
