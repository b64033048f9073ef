"""Remembers replies of the Responses API, so that a client can refer to them by id.

A client may send `previous_response_id` in place of the conversation so far, or an `item_reference`
in place of one item. A student has no store, and the teacher has never seen a student's ids.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

import orjson

from reactune_serve.base.ids import is_own_id
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.recent import RecentTable
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.protocols.responses import input_items, referenced_id, with_history

_MAX_BYTES = 64 * 2**20
_BYTES_PER_ENTRY = 256
"""What the table itself needs for an entry."""


class ResponseHistory:
    """The recent conversations and items, by id. The oldest ones are forgotten first.

    Its methods take requests of the Responses API.
    """

    def __init__(self) -> None:
        self._conversations: RecentTable[bytes] = RecentTable(_MAX_BYTES, _size)
        self._items: RecentTable[bytes] = RecentTable(_MAX_BYTES, _size)

    def remember(self, body: Json, response_id: str | None, output: Iterable[Json]) -> None:
        """Keep a reply's items. Keep its request too, if the gateway wrote the reply."""
        if body.get("store") is False:
            return
        items = list(output)
        with suppress(TypeError):  # A number may be too large to write.
            for item in items:
                if isinstance(item.get("id"), str):
                    self._items.put(item["id"], orjson.dumps(item))
            if is_own_id(response_id):
                self._conversations.put(response_id, orjson.dumps(input_items(body) + items))

    def with_items(self, body: Json) -> Json:
        """Return the request with each remembered item in place of the reference to it."""
        return self._expand(body, lambda _: True)

    def for_teacher(self, body: Json) -> Json:
        """Return the request without any id that the gateway made. The teacher's own ids stay.

        Raises `RefusalError` if it refers to a reply of the gateway that is forgotten.
        """
        if not isinstance(body.get("input"), str | list | None):
            return body
        body = self._expand(body, is_own_id)
        if is_own_id(response_id := body.get("previous_response_id")):
            earlier = self._conversations.get(response_id)
            if earlier is None:
                raise _forgotten("previous_response_not_found", str(response_id))
            body = with_history(body, orjson.loads(earlier))
        if not isinstance(body.get("input"), list):
            return body
        return body | {"input": [_without_own_id(item) for item in body["input"]]}

    def _expand(self, body: Json, is_wanted: Callable[[str], bool]) -> Json:
        if not isinstance(body.get("input"), list):
            return body
        items, expanded = [], set()
        for item in body["input"]:
            item_id = referenced_id(item)
            stored = self._items.get(item_id) if item_id and is_wanted(item_id) else None
            if stored is None:
                items.append(item)
            elif item_id not in expanded:  # Repeats could make a small request huge.
                expanded.add(item_id)
                items.append(orjson.loads(stored))
        if not expanded:
            return body
        return body | {"input": items}


def _size(stored: bytes) -> int:
    return len(stored) + _BYTES_PER_ENTRY


def _without_own_id(item: object) -> object:
    if not isinstance(item, dict) or not is_own_id(item.get("id")):
        return item
    if referenced_id(item):
        raise _forgotten("item_not_found", item["id"])
    return {key: value for key, value in item.items() if key != "id"}


def _forgotten(code: str, own_id: str) -> RefusalError:
    problem = f"{own_id} came from a student or the cache, and this gateway does not remember it."
    return RefusalError(400, code, f"{problem} Send the whole conversation, without references.")
