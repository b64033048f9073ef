"""Finds the fixed text with which every reply of a grammar starts.

Such an opening can go into the prompt. A CPU reads a token several times as fast as it writes one,
and a second try finds the tokens of the first try in the cache.
"""

import re
import string

from reactune_serve.base.json_values import Json

_UP_TO_LAST_WORD = re.compile(rf".*[^\W_](?=[\s{re.escape(string.punctuation)}])", re.DOTALL)
"""A token never spans the end of a word, so the model goes on as if it had written the opening."""


def split_opening(reply_format: Json) -> tuple[str, Json]:
    """Return the opening of a format, which may be empty, and the format of what follows it."""
    parts = _flatten(reply_format)
    fixed = ""
    while parts and parts[0]["type"] == "const_string":
        fixed += parts.pop(0)["value"]
    opening = _UP_TO_LAST_WORD.match(fixed)
    if not opening:
        return "", reply_format
    rest_of_fixed = {"type": "const_string", "value": fixed[opening.end() :]}
    return opening[0], {"type": "sequence", "elements": [rest_of_fixed, *parts]}


def _flatten(part: Json) -> list[Json]:
    if part["type"] != "sequence":
        return [part]
    return [inner for element in part["elements"] for inner in _flatten(element)]
