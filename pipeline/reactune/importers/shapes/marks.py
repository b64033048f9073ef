"""Reads the marks with which a log says that a turn is not to be learnt, or is an example."""

import re

from reactune.importers.shapes.keys import plain_fields
from reactune_serve.base.json_values import Json

# `mask` alone is left out, because datasets use it in both senses.
_SAYS_TO_LEARN = re.compile(
    r"weight|(?:step)?loss(?:mask|scale|weight)?|train(?:able|ing|on)?|learn"
)
_SAYS_TO_SKIP = re.compile(r"masked|ignore")
_SAYS_EXAMPLE = ("is_demo", "example", "is_example")


def is_not_to_be_learnt(message: Json) -> bool:
    """Return whether a message has such a mark, at its top level or in its `metadata`."""
    fields = plain_fields(message)
    if isinstance(fields.get("metadata"), dict):
        fields = plain_fields(fields["metadata"]) | fields
    for name, value in fields.items():
        if value in (0, "0", "false", "False") and _SAYS_TO_LEARN.fullmatch(name):
            return True
        if value is True and _SAYS_TO_SKIP.fullmatch(name):
            return True
    return False


def is_example(message: Json) -> bool:
    """Return whether a message belongs to a prompt's worked example, and so to no run."""
    inner = message.get("kwargs") or message.get("data")  # LangChain keeps its fields there.
    fields = message | inner if isinstance(inner, dict) else message
    is_marked = any(fields.get(key) is True for key in _SAYS_EXAMPLE)
    return is_marked or fields.get("name") in ("example_user", "example_assistant")
