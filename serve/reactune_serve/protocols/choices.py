"""What Chat Completions and the older Completions API share: replies that list `choices`."""

import time
from collections.abc import Iterator

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.interface import (
    OutgoingReply,
    Reply,
    ScoredToken,
    StreamEvent,
    WireProtocol,
    event_metadata,
    read_metadata,
    requested_model,
)
from reactune_serve.protocols.streamed_message import StreamedMessage

DONE = "[DONE]"
"""The data of a stream's last event."""


class ChoicesProtocol(WireProtocol):
    """The base of both protocols. Either one reads the replies of both."""

    last_event_pattern = rb"^data: ?\[DONE\]"

    def read_reply(self, payload: Json) -> Reply | None:
        """Read the first choice, which holds either a `message` or a `text`."""
        if "choices" not in payload:
            return None
        choice = payload["choices"][0]
        message = choice.get("message") or {"content": choice["text"]}
        scores = (choice.get("logprobs") or {}).get("content") or ()
        return Reply(
            {"role": "assistant"} | message,
            choice.get("finish_reason"),
            choices=len(payload["choices"]),
            logprobs=tuple((score["token"], score["logprob"]) for score in scores),
            top_logprobs=tuple(map(_other_tokens, scores)),
            **read_metadata(payload),
        )

    def join_stream(self, events: list[Json]) -> Json | None:
        """Join the pieces of each choice into a message."""
        metadata: Json = {}
        messages: dict[int, StreamedMessage] = {}
        finish_reasons: dict[int, str] = {}
        for event in events:
            metadata |= event_metadata(event)
            for piece in event.get("choices") or ():
                index = piece.get("index") or 0
                if index not in messages:
                    messages[index] = StreamedMessage()
                messages[index].add(piece.get("delta") or {"content": piece.get("text")})
                if piece.get("finish_reason"):
                    finish_reasons[index] = piece["finish_reason"]
        if not messages:
            return None
        choices = [
            {"message": messages[index].join(), "finish_reason": finish_reasons.get(index)}
            for index in sorted(messages)
        ]
        return metadata | {"choices": choices}


def write_one_choice(
    body: Json, reply: OutgoingReply, content: Json, *, id_prefix: str, object_type: str
) -> Json:
    """Write a whole reply with one choice. `content` is that choice's `message` or `text` field."""
    choice = {"index": 0, **content, "logprobs": None, "finish_reason": _finish_reason(reply)}
    return {
        "id": new_id(id_prefix),
        "object": object_type,
        "created": int(time.time()),
        "model": requested_model(body),
        "choices": [choice],
        "usage": {
            "prompt_tokens": reply.usage.prompt_tokens,
            "completion_tokens": reply.usage.completion_tokens,
            "total_tokens": reply.usage.total_tokens,
        },
    }


def chunk_events(body: Json, payload: Json, pieces: list[Json]) -> Iterator[StreamEvent]:
    """Yield an event for each piece of a choice, then the usage if it is wanted, then the end."""
    metadata = {key: payload[key] for key in ("id", "object", "created", "model")}
    for piece in pieces:
        yield StreamEvent(metadata | {"choices": [piece]})
    if (body.get("stream_options") or {}).get("include_usage"):
        yield StreamEvent(metadata | {"choices": [], "usage": payload["usage"]})
    yield StreamEvent(DONE)


def _finish_reason(reply: OutgoingReply) -> str:
    if reply.cut_off:
        return "length"
    if reply.message.get("tool_calls"):
        return "tool_calls"
    return "stop"


def _other_tokens(score: Json) -> tuple[ScoredToken, ...]:
    others = (each for each in score.get("top_logprobs") or () if each["token"] != score["token"])
    return tuple((other["token"], other["logprob"]) for other in others)
