"""Remembers the students' Responses replies, for a client that names one as its previous."""

from collections import OrderedDict

import orjson

from reactune_serve.base.json_values import Json

_KEPT_RESPONSES = 4096
_KEPT_RESPONSE_BYTES = 64 << 20


class StudentResponses:
    """The teacher has never seen a student's response id, so its history is sent in its place."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    def keep(self, response_id: str, items: list[Json]) -> None:
        own = [{key: value for key, value in item.items() if key != "id"} for item in items]
        self._kept[response_id] = orjson.dumps(own)
        self._size += len(self._kept[response_id])
        while len(self._kept) > _KEPT_RESPONSES or self._size > _KEPT_RESPONSE_BYTES:
            self._size -= len(self._kept.popitem(last=False)[1])

    def items(self, response_id: object) -> list[Json] | None:
        kept = self._kept.get(response_id) if isinstance(response_id, str) else None
        return orjson.loads(kept) if kept else None
