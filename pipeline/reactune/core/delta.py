"""Stores a JSON value as its difference from an earlier value.

Each request of a run repeats the whole history, so whole requests would take space quadratic in
the run's length. A delta is one of:

    {"set": value}
    {"head": n, "text": s, "tail": m}      a string that keeps n leading and m trailing characters
    {"head": n, "items": [delta, ...]}     a list that keeps n leading items
    {"keys": {key: delta, ...}}            an object with the same keys in the same order
"""

import json
from typing import Any


def make_delta(old: Any, new: Any) -> dict[str, Any]:
    """Return the delta that turns `old` into `new`."""
    if isinstance(old, str) and isinstance(new, str):
        head = _count_common(old, new)
        tail = _count_common(old[head:][::-1], new[head:][::-1])
        return {"head": head, "text": new[head : len(new) - tail], "tail": tail}
    if isinstance(old, list) and isinstance(new, list):
        head = 0
        for old_item, new_item in zip(old, new, strict=False):
            if old_item is not new_item and not _identical(old_item, new_item):
                break
            head += 1
        items = [make_delta(_item_or_none(old, i), new[i]) for i in range(head, len(new))]
        return {"head": head, "items": items}
    if isinstance(old, dict) and isinstance(new, dict) and list(old) == list(new):
        changed_keys = [key for key in new if not _identical(old[key], new[key])]
        return {"keys": {key: make_delta(old[key], new[key]) for key in changed_keys}}
    return {"set": new}


def apply_delta(old: Any, delta: dict[str, Any]) -> Any:
    """Return the value that `delta` makes of `old`, which is not modified."""
    if "set" in delta:
        return delta["set"]
    if "keys" in delta:
        return old | {key: apply_delta(old[key], change) for key, change in delta["keys"].items()}
    head = delta["head"]
    if "text" in delta:
        return old[:head] + delta["text"] + old[len(old) - delta["tail"] :]
    changes = enumerate(delta["items"], start=head)
    return old[:head] + [apply_delta(_item_or_none(old, i), change) for i, change in changes]


def new_content(value: Any, delta: dict[str, Any]) -> Any:
    """Return what a delta has put into `value`. A changed text is given in whole lines."""
    if "set" in delta:
        return value
    if "keys" in delta:
        return {key: new_content(value[key], change) for key, change in delta["keys"].items()}
    head = delta["head"]
    if "text" in delta:
        end = value.find("\n", head + len(delta["text"]))
        return value[value.rfind("\n", 0, head) + 1 : end if end >= 0 else None]
    return [new_content(value[i], change) for i, change in enumerate(delta["items"], start=head)]


def _count_common(a: str, b: str) -> int:
    """Return how many characters two texts start with alike. Halving keeps the loop short."""
    equal, different = 0, min(len(a), len(b)) + 1
    while different - equal > 1:
        middle = (equal + different) // 2
        if a.startswith(b[equal:middle], equal):
            equal = middle
        else:
            different = middle
    return equal


def _item_or_none(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else None


def _identical(a: Any, b: Any) -> bool:
    # `==` would equate 1, 1.0 and True, and ignore the order of keys.
    if a is b:
        return True
    if isinstance(a, list) and isinstance(b, list) and len(a) != len(b):
        return False
    return a == b if isinstance(a, str) else json.dumps(a) == json.dumps(b)
