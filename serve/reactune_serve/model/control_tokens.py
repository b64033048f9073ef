"""Keeps text that spells a chat template's control token from becoming one.

A zero-width space goes after the token's first character. The rule needs no tokenizer, so the
formatter, the agent loop and the trainer all apply the same one. Escaping twice changes nothing.
"""

import re
from collections.abc import Callable
from typing import Any

_BREAK = "\u200b"
_ANGLED = (
    r"[|｜][^\s<>]{1,64}>|[a-z_]{1,32}\|>|/?(?:s|think|tool_call|tool_response)>"
    r"|(?:bos|eos|pad|unk|mask|sep|cls|(?:start|end)_of_[a-z]{1,16}|</?SYS>|SPECIAL_\d{1,4})>"
    r"|(?:repo_?name|file_?(?:sep|name)|gh_stars|empty_output|(?:issue|jupyter)_[a-z]{1,16})>"
)
_SQUARE = r"/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,16}|CALL_ID|ARGS|THINK|gMASK)\]"
_TOKEN = re.compile(rf"<(?={_ANGLED})|\[(?={_SQUARE})")
_ESCAPED = re.compile(rf"(?<=<){_BREAK}(?={_ANGLED})|(?<=\[){_BREAK}(?={_SQUARE})")


def escape(value: Any) -> Any:
    """Escape every string in a JSON value."""
    return _map_strings(value, _escape)


def unescape(value: Any) -> Any:
    """Restore what a model copied from escaped text, so that tools get the original."""
    return _map_strings(value, lambda text: _ESCAPED.sub("", text))


def _escape(text: str) -> str:
    return _TOKEN.sub(rf"\g<0>{_BREAK}", text) if "<" in text or "[" in text else text


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): _map_strings(item, change) for key, item in value.items()}
    return value
