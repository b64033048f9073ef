"""Joins the deltas of a chat stream into one message."""

from contextlib import suppress
from dataclasses import dataclass, field

from reactune_serve.base.json_values import Json, loads
from reactune_serve.protocols.plain_chat import MAX_CALLS, tool_calls_of

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content")
_NO_ID = (None, "", "null", "None")
"""What servers send as the id of a piece that has none."""


@dataclass
class _StreamedCall:
    index: int | None
    id: str | None
    name: str = ""
    argument_pieces: list[str] = field(default_factory=list)

    def looks_complete(self) -> bool:
        return bool(self.argument_pieces) and self.argument_pieces[-1].endswith("}")

    def is_summarised_by(self, function: Json) -> bool:
        # If the server gives no ids at all, the model may have made the same call twice.
        if self.id in _NO_ID or function["name"] != self.name:
            return False
        return _are_same_arguments("".join(self.argument_pieces), function.get("arguments") or "")

    def join(self) -> Json:
        pieces = self.argument_pieces
        if len(pieces) > 1 and _are_same_arguments("".join(pieces[:-1]), pieces[-1]):
            pieces = pieces[:-1]  # Some servers close a call with a summary that repeats it.
        function = {"name": self.name, "arguments": "".join(pieces)}
        return {"index": self.index, "id": self.id, "type": "function", "function": function}


class StreamedMessage:
    """A message that arrives in pieces. Call `add` with each delta, and then `join`."""

    def __init__(self) -> None:
        self._text_pieces: dict[str, list[str]] = {"content": []}
        self._calls: list[_StreamedCall] = []

    def add(self, delta: Json) -> None:
        """Take in one delta. Raises `ValueError` if there are more than `MAX_CALLS` calls."""
        for name in _TEXT_FIELDS:
            if delta.get(name):
                self._text_pieces.setdefault(name, []).append(delta[name])
        for piece in tool_calls_of(delta):
            function = piece.get("function") or {}
            call = self._continued_call(piece, function) or self._start_call(piece)
            if call.id in _NO_ID:
                call.id = piece.get("id") or call.id
            call.name = call.name or function.get("name") or ""
            if function.get("arguments"):
                call.argument_pieces.append(function["arguments"])

    def join(self) -> Json:
        """Return the message that the deltas so far make up. It has no `role`."""
        message: Json = {name: "".join(pieces) for name, pieces in self._text_pieces.items()}
        if self._calls:
            message["tool_calls"] = [call.join() for call in self._calls]
        return message

    def _continued_call(self, piece: Json, function: Json) -> _StreamedCall | None:
        """Find the call that `piece` continues. Returns None if it starts a new call.

        Some servers give calls no index, or give all of them the same one. Then a new id, or a
        name after complete arguments, shows that another call has begun.
        """
        index, call_id = piece.get("index"), piece.get("id")
        same_index = (call for call in reversed(self._calls) if index in (None, call.index))
        latest = next(same_index, None)
        if latest is None:
            return None
        if call_id not in _NO_ID:
            if latest.id in (*_NO_ID, call_id):
                return latest
            return next((call for call in self._calls if call.id == call_id), None)
        may_be_new = latest.looks_complete() and _looks_like_start(function)
        if may_be_new and not latest.is_summarised_by(function):
            return None
        return latest

    def _start_call(self, piece: Json) -> _StreamedCall:
        if len(self._calls) == MAX_CALLS:
            raise ValueError(f"the reply has more than {MAX_CALLS} tool calls")
        call = _StreamedCall(piece.get("index"), piece.get("id"))
        self._calls.append(call)
        return call


def _looks_like_start(function: Json) -> bool:
    arguments = (function.get("arguments") or "{").lstrip()
    return bool(function.get("name")) and arguments.startswith("{")


def _are_same_arguments(whole: str, summary: str) -> bool:
    """Return whether two texts hold the same object. The summary may be encoded twice."""
    with suppress(ValueError):
        repeated = loads(summary)
        if isinstance(repeated, str):
            repeated = loads(repeated)
        return isinstance(repeated, dict) and repeated == loads(whole)
    return False
