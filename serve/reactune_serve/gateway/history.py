"""Remembers the Responses API replies that the gateway wrote, so that a client can continue one.

A client may send `previous_response_id` in place of the conversation so far. The teacher has never
seen the id of a student's reply, so the gateway must send it the conversation instead.
"""

from collections import OrderedDict

import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.responses import RESPONSES, input_items, with_history

_MAX_RESPONSES = 4096
_MAX_BYTES = 64 * 2**20


class ResponseHistory:
    """The conversation behind each recent response id. The oldest ones are forgotten first."""

    def __init__(self) -> None:
        self._items_by_id: OrderedDict[str, bytes] = OrderedDict()
        self._total_bytes = 0

    def remember(self, path: str, body: Json, payload: Json) -> None:
        """Keep a request with its reply, if it used the Responses API and allows storing."""
        if path != RESPONSES or body.get("store") is False:
            return
        items = input_items(body) + payload["output"]
        items_json = orjson.dumps([_without_id(item) for item in items])
        self._items_by_id[payload["id"]] = items_json
        self._total_bytes += len(items_json)
        while len(self._items_by_id) > _MAX_RESPONSES or self._total_bytes > _MAX_BYTES:
            _, oldest = self._items_by_id.popitem(last=False)
            self._total_bytes -= len(oldest)

    def expand(self, body: Json) -> Json | None:
        """Return the request with its whole conversation, if it continues a remembered reply."""
        response_id = body.get("previous_response_id")
        if not isinstance(response_id, str) or response_id not in self._items_by_id:
            return None
        return with_history(body, orjson.loads(self._items_by_id[response_id]))


def _without_id(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "id"}
