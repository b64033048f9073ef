"""Joins the events of Anthropic's streams into a message, and splits a message into events."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from reactune_serve.base.json_values import Json, loads

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


@dataclass
class _StreamedBlock:
    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)

    def add(self, delta: Json) -> None:
        if name := _DELTA_FIELDS.get(delta["type"]):
            self.pieces.setdefault(name, []).append(delta[name])

    def join(self) -> Json:
        block = dict(self.start)
        for name, pieces in self.pieces.items():
            block[name] = (block.get(name) or "") + "".join(pieces)
        if arguments := block.pop("partial_json", None):
            block["input"] = arguments
            with suppress(ValueError):  # The reply may have been cut off inside the call.
                block["input"] = loads(arguments)
        return block


def join_events(events: list[Json]) -> Json | None:
    """Return the `message` object that `events` make up, or None if they are not Anthropic's."""
    starts = [event["message"] for event in events if event.get("type") == "message_start"]
    if not starts:
        return None
    # The first event's usage lacks the output, so a stream that breaks off has no known usage.
    message: Json = starts[0] | {"usage": None}
    usage = dict(starts[0].get("usage") or {})
    blocks = dict(enumerate(map(_StreamedBlock, message.get("content") or ())))
    for event in events:
        kind = event.get("type")
        if kind == "content_block_start":
            blocks[event["index"]] = _StreamedBlock(event["content_block"])
        elif kind == "content_block_delta":
            blocks[event["index"]].add(event["delta"])
        elif kind == "message_delta":  # Its counts are totals, and null means unchanged.
            counts = event.get("usage") or {}
            usage |= {name: count for name, count in counts.items() if count}
            message |= event["delta"] | {"usage": usage}
        elif event.get("error"):
            message["error"] = event["error"]
    return message | {"role": "assistant", "content": [block.join() for block in blocks.values()]}


def split_message(message: Json) -> Iterator[Json]:
    """Yield the events of a stream that carries a whole `message` object."""
    usage = message["usage"]
    empty: Json = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | empty}
    for index, block in enumerate(message["content"]):
        start, delta = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split_block(block: Json) -> tuple[Json, Json]:
    """Return the block without its content, and the delta that holds the content."""
    if block["type"] == "text":
        return block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    arguments = json.dumps(block["input"], ensure_ascii=False)
    return block | {"input": {}}, {"type": "input_json_delta", "partial_json": arguments}
