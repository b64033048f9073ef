"""Writes out what a request of the Responses API only names by its id.

A client may leave its whole history on the server, with `previous_response_id`, or refer to single
items of earlier replies. The earlier exchanges of the log hold both.
"""

from typing import Any

from reactune_serve.base.json_values import Json, loads
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.responses import input_items, referenced_id, with_history

_FIELDS = ("previous_response_id", "input")


def list_referenced_ids(request: Any) -> list[str]:
    """Return the ids that a request, or the JSON text of one, refers to. A broken one has none."""
    try:
        if isinstance(request, str):
            if not any(f'"{name}"' in request for name in _FIELDS):
                return []  # This saves parsing the requests of other protocols.
            request = loads(request.removeprefix("\ufeff"))
        ids = [request.get("previous_response_id"), *map(referenced_id, input_items(request))]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return []
    return [each for each in ids if isinstance(each, str)]


class ServerState:
    """Stands in for the provider's store. It keeps only what `referenced_ids` names."""

    def __init__(self, referenced_ids: set[str]) -> None:
        self._referenced_ids = referenced_ids
        self._histories: dict[str, list[Json]] = {}
        self._items: dict[str | None, Json] = {}

    def add(self, request: Json, reply: Reply) -> None:
        """Keep the parts of an exchange that a later request refers to."""
        if reply.id in self._referenced_ids:
            self._histories[reply.id] = [*input_items(request), *reply.output]
        for item in reply.output:
            if item.get("id") in self._referenced_ids:
                self._items[item["id"]] = item

    def has_response(self, response_id: str) -> bool:
        """Return whether the history up to a response is known."""
        return response_id in self._histories

    def write_out(self, request: Json) -> Json:
        """Return the request with its history, and with each known item in place of its id."""
        if previous_id := request.get("previous_response_id"):
            request = with_history(request, self._histories[previous_id])
        if not self._items or not isinstance(request.get("input"), list):
            return request
        items = []
        written_ids = set()
        for item in request["input"]:
            item_id = referenced_id(item)
            if item_id not in self._items:
                items.append(item)
            elif (
                item_id not in written_ids
            ):  # A client may name an item once for each of its parts.
                written_ids.add(item_id)
                items.append(self._items[item_id])
        return request | {"input": items}
