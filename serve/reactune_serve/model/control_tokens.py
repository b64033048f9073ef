"""Escapes text that looks like a chat template's control token, so that it stays plain text.

A zero-width space goes after the token's first character. The rule needs no tokenizer, so the
formatter, the agent loop and the trainer all apply the same one. Escaping twice changes nothing.
"""

import re
from typing import Any

from reactune_serve.base.json_values import map_strings

_ZERO_WIDTH_SPACE = "\u200b"
# What follows the first character in control tokens such as <|im_end|> and [INST].
_AFTER_ANGLE = (
    r"[|｜][^\s<>]{1,64}>|[a-z_]{1,32}\|>|/?(?:s|think|tool_call|tool_response)>"
    r"|(?:bos|eos|pad|unk|mask|sep|cls|(?:start|end)_of_[a-z]{1,16}|</?SYS>|SPECIAL_\d{1,4})>"
    r"|(?:repo_?name|file_?(?:sep|name)|gh_stars|empty_output|(?:issue|jupyter)_[a-z]{1,16})>"
)
_AFTER_BRACKET = (
    r"/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,16}|CALL_ID|ARGS|THINK|gMASK)\]"
)
_TOKEN_START = re.compile(rf"<(?={_AFTER_ANGLE})|\[(?={_AFTER_BRACKET})")
_INSERTED_SPACE = re.compile(
    rf"(?<=<){_ZERO_WIDTH_SPACE}(?={_AFTER_ANGLE})|(?<=\[){_ZERO_WIDTH_SPACE}(?={_AFTER_BRACKET})"
)


def escape(value: Any) -> Any:
    """Escape every string in a JSON value."""
    return map_strings(value, _escape_text)


def unescape(value: Any) -> Any:
    """Restore what a model copied from escaped text, so that tools get the original."""
    return map_strings(value, lambda text: _INSERTED_SPACE.sub("", text))


def _escape_text(text: str) -> str:
    if "<" not in text and "[" not in text:  # This is much faster than the regular expression.
        return text
    return _TOKEN_START.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
