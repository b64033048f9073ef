"""Finds the credentials in a request, and hides them in an error that quotes the request."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl

from reactune_serve.base.json_values import loads

KEY_HEADERS = ("authorization", "api-key", "x-api-key")
"""The headers in which a client may send its API key."""

Fields = Iterable[tuple[str, str]]
"""The names and values of headers or of query parameters."""

_HIDDEN = b"[key]"
_CREDENTIAL_NAME = re.compile(
    r"(?<!idempotency-)key$|authorization|token$|secret|password|credential|signature|^sig$|^code$",
    re.IGNORECASE,
)
_MAX_CREDENTIALS = 32
"""Each one costs a pass over the record. In an error, any number of them is hidden."""
_SCHEME = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)
_PLACEHOLDER_KEY = re.compile(r"(?!sk-)[A-Za-z_-]{0,15}")
_PUBLIC_NAME = re.compile(
    r"host|connection|user-agent|accept.*|content-.*|x-stainless-.*|x-reactune-.*"
    r"|(?:api|anthropic)-version|(?:anthropic-|openai-)?beta"
)
# An error may quote a value in JSON, in a URL or in HTML. Each escapes punctuation in its own way,
# so values are compared word by word, and an escape is matched only to step over it.
_ESCAPE_OR_WORD = re.compile(rb"%(?:25)*[0-9A-Fa-f]{2}|\\+u[0-9A-Fa-f]{4}|\\+[nrt]?|[\w-]+")
_SHORTEST_WORD = 6
_SIGN_OF_ERROR = re.compile(rb'"error"\s*:\s*[{"\[]|"type"\s*:\s*"error"|event: ?error')
_LINE = re.compile(rb"[^\r\n]+")


def without_scheme(value: str) -> str:
    """Return the key in a header's value, without a word such as `Bearer` before it."""
    return _SCHEME.sub("", value.strip())


def request_fields(headers: Fields, query: str) -> list[tuple[str, str]]:
    """Return a request's headers, followed by the parameters of its query."""
    return [*headers, *parse_qsl(query)]


def find_keys(fields: Fields) -> list[str]:
    """Return the values whose names say that they are keys. No stored text may hold them.

    A placeholder such as "anything" is left out, because hiding it would damage ordinary text.
    """
    values = (without_scheme(value) for name, value in fields if _CREDENTIAL_NAME.search(name))
    return [value for value in values if not _PLACEHOLDER_KEY.fullmatch(value)][:_MAX_CREDENTIALS]


def private_values(fields: Fields) -> list[str]:
    """Return every value that may be a credential: all but those of a few well-known names."""
    return [without_scheme(value) for name, value in fields if not _PUBLIC_NAME.fullmatch(name)]


def hide_in_error(reply: bytes, secrets: Iterable[str], *, failed: bool) -> bytes:
    """Hide `secrets` in all of a reply that `failed`, and otherwise in any error that it holds."""
    start = 0 if failed else _find_error(reply)
    if start is None:
        return reply
    words = _ESCAPE_OR_WORD.findall(" ".join(secrets).encode())
    secret_words = {word for word in words if len(word) >= _SHORTEST_WORD}

    def hide(word: re.Match[bytes]) -> bytes:
        return _HIDDEN if word[0] in secret_words else word[0]

    return reply[:start] + _ESCAPE_OR_WORD.sub(hide, reply[start:])


def _find_error(reply: bytes) -> int | None:
    """Return where the error starts in a whole reply or in a stream, or None if there is none."""
    if not _SIGN_OF_ERROR.search(reply):
        return None
    if reply.lstrip().startswith(b"{"):
        return 0 if _is_error(reply) else None
    for line in _LINE.finditer(reply):
        if _SIGN_OF_ERROR.search(line[0]) and _is_error(line[0].removeprefix(b"data:")):
            return line.start()
    return None


def _is_error(data: bytes) -> bool:
    """Tell an error from a reply whose tools or calls have a field named `error`.

    What cannot be read counts as an error, because that is the safe side.
    """
    try:
        payload = loads(data)
        parts = [payload, payload.get("response") or {}, *(payload.get("choices") or ())]
        return any(part.get("error") or part.get("type") == "error" for part in parts)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return True
