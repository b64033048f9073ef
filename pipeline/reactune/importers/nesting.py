"""Finds the runs that a record keeps below its top level, such as a whole file of results does."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from reactune.dialects.messages import BadRecordError
from reactune.importers.forms import TEXT_FORMS, chat, find_form
from reactune.importers.shapes import decode_if_json, is_message
from reactune_serve.base.json_values import Json

_MAX_DEPTH = 6
_SHARED_KEYS = ("system", "tools", "functions")
"""What an outer record says once for all of its runs."""


def find_run_records(record: Json) -> list[Json]:
    """Return one record for each run: the record itself, or the nearest objects in it with one."""
    if _holds_run(record):
        return [record]
    # Under a key such as `examples` are a prompt's, unless the record has no other runs.
    owners = _find_nearest(record, with_examples=False) or _find_nearest(record, with_examples=True)
    outer = {key: value for key, value in record.items() if not isinstance(value, dict | list)}
    if len(owners) == 1:  # The facts about the one run may stand at any level.
        hidden = {key: value for key, value in outer.items() if key in owners[0]}
        return [record | owners[0] | {"outer_evaluation": hidden}]
    shared = {key: record[key] for key in _SHARED_KEYS if key in record}
    return [shared | {"outer": outer} | owner for owner in owners] or [record]


def _find_nearest(record: Json, with_examples: bool) -> list[Json]:
    level = [record]
    for _ in range(_MAX_DEPTH):
        level = [child for owner in level for child in _list_children(owner, with_examples)]
        if owners := [item for item in level if _holds_run(item)]:
            return _without_earlier_versions(owners)
    return []


def _holds_run(record: Json) -> bool:
    form = find_form(record)
    return form is not None and form not in TEXT_FORMS


def _list_children(owner: Json, with_examples: bool) -> Iterator[Json]:
    """Yield the objects that are values of `owner`, or items of its lists."""
    for key, stored in owner.items():
        if not with_examples and chat.EXAMPLES_KEY.search(key):
            continue
        value = decode_if_json(stored)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield item
            elif _is_conversation(item):
                yield {"messages": item}


def _is_conversation(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(map(is_message, item))


def _without_earlier_versions(owners: list[Json]) -> list[Json]:
    """Leave out each object whose messages the next one continues, as an output does an input."""
    earlier = {id(first) for first, second in pairwise(owners) if _is_continued(first, second)}
    return [owner for owner in owners if id(owner) not in earlier]


def _is_continued(first: Json, second: Json) -> bool:
    with suppress(BadRecordError):
        if chat.matches(first) and chat.matches(second):
            (_, before), (_, after) = chat.choose_messages(first), chat.choose_messages(second)
            return len(before) < len(after) and chat.starts_with(after, before)
    return False
