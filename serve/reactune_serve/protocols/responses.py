"""OpenAI's Responses API."""

import time
from collections.abc import Iterator

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.interface import (
    OutgoingReply,
    Reply,
    StreamEvent,
    WireProtocol,
    event_metadata,
    read_metadata,
    requested_model,
)
from reactune_serve.protocols.plain_chat import (
    BUILT_IN_TOOL,
    ITEM_REFERENCE,
    NotChatError,
    plain_text,
)

RESPONSES = "/v1/responses"

_REASONING_ID_PREFIX = "rs_"

_Event = tuple[str, Json]
"""The type of an event, and its other fields."""


class ResponsesProtocol(WireProtocol):
    """Requests and replies hold items: messages, function calls and the results of calls."""

    path = RESPONSES
    last_event_pattern = rb'"type":\s*"response\.(?:completed|incomplete|failed)"'
    error_event_name = "error"

    def read_messages(self, body: Json) -> list[Json]:
        """Return the `instructions` as a system message, followed by the `input`."""
        messages = _items_as_messages(input_items(body))
        if instructions := body.get("instructions"):
            return [{"role": "system", "content": instructions}, *messages]
        return messages

    def teacher_only_feature(self, body: Json) -> str | None:
        """Report a `prompt` field, which names a prompt that is stored at the provider."""
        if body.get("prompt"):
            return "stored_prompt"
        return None

    def read_reply(self, payload: Json) -> Reply | None:
        """Merge the text and the function calls in `output` into one message."""
        if "output" not in payload:
            return None
        message = _output_as_message(payload["output"])
        if payload.get("status") == "incomplete":
            finish_reason = "length"
        elif "tool_calls" in message:
            finish_reason = "tool_calls"
        else:
            finish_reason = "stop"
        output = tuple(payload["output"])
        return Reply(message, finish_reason, output=output, **read_metadata(payload))

    def join_stream(self, events: list[Json]) -> Json | None:
        """Take the last `response` object. It is whole, so the deltas are not needed."""
        if not any("response" in event for event in events):
            return None
        payload: Json = {}
        for event in events:
            if "response" in event:
                payload = event["response"]
            else:
                payload |= event_metadata(event)
        return payload

    def write_reply(self, body: Json, reply: OutgoingReply) -> Json:
        """Write a `response` object."""
        status, incomplete_details = "completed", None
        if reply.cut_off:
            status, incomplete_details = "incomplete", {"reason": "max_output_tokens"}
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": requested_model(body),
            "status": status,
            "incomplete_details": incomplete_details,
            "error": None,
            "output": _message_as_output(reply.message),
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "usage": {
                "input_tokens": reply.usage.prompt_tokens,
                "output_tokens": reply.usage.completion_tokens,
                "total_tokens": reply.usage.total_tokens,
                "input_tokens_details": {
                    "cached_tokens": reply.usage.cached_tokens,
                    "cache_write_tokens": reply.usage.cache_write_tokens,
                },
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def split_into_events(self, body: Json, payload: Json) -> Iterator[StreamEvent]:
        """Send named and numbered events, with the content of each item in one delta."""
        for number, (kind, fields) in enumerate(_response_events(payload)):
            yield StreamEvent({"type": kind, "sequence_number": number} | fields, name=kind)


def input_items(body: Json) -> list[Json]:
    """Return the `input` of a request as a list of items. A string is one user message."""
    items = body.get("input") or []
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    return list(items)


def with_history(body: Json, earlier: list[Json]) -> Json:
    """Return the request with `earlier` items in place of its `previous_response_id`."""
    request = {key: value for key, value in body.items() if key != "previous_response_id"}
    return request | {"input": earlier + input_items(body)}


def referenced_id(item: object) -> str | None:
    """Return the id that an item refers to, if it is a reference. A reference needs no `type`."""
    if not isinstance(item, dict) or not isinstance(item.get("id"), str):
        return None
    kind = item.get("type")
    if kind == "item_reference" or (kind is None and "role" not in item):
        return str(item["id"])
    return None


def refers_to_reasoning(item: Json) -> bool:
    """Return whether an item is a reference to reasoning, which a conversation can do without."""
    return (referenced_id(item) or "").startswith(_REASONING_ID_PREFIX)


def _items_as_messages(items: list[Json]) -> list[Json]:
    """Convert items to chat messages. A call joins the assistant message just before it."""
    messages: list[Json] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "reasoning" or refers_to_reasoning(item):
            continue
        if referenced_id(item):
            raise NotChatError(ITEM_REFERENCE)
        if kind == "message":
            messages.append({"role": item["role"], "content": plain_text(item.get("content"))})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": item["name"], "arguments": item.get("arguments")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
            messages.append({"role": "tool"} | result)
        else:
            raise NotChatError(BUILT_IN_TOOL)
    return messages


def _output_as_message(output: list[Json]) -> Json:
    items = [item for item in output if item["type"] in ("message", "function_call")]
    parts = _items_as_messages(items)
    message: Json = {"role": "assistant", "content": "\n".join(part["content"] for part in parts)}
    calls = [call for part in parts for call in part.get("tool_calls", ())]
    if calls:
        message["tool_calls"] = calls
    return message


def _message_as_output(message: Json) -> list[Json]:
    items: list[Json] = []
    calls = message.get("tool_calls") or ()
    if message["content"] or not calls:
        part: Json = {"type": "output_text", "text": message["content"] or "", "annotations": []}
        item_id = new_id("msg_")
        items.append({"type": "message", "id": item_id, "role": "assistant", "content": [part]})
    for call in calls:
        ids = {"id": new_id("fc_"), "call_id": call["id"]}
        items.append({"type": "function_call", **ids, **call["function"]})
    return [item | {"status": "completed"} for item in items]


def _response_events(payload: Json) -> Iterator[_Event]:
    empty_response: Json = payload | {"status": "in_progress", "output": [], "usage": None}
    yield "response.created", {"response": empty_response}
    yield "response.in_progress", {"response": empty_response}
    for index, item in enumerate(payload["output"]):
        if item["type"] == "message":
            yield from _message_events(index, item)
        else:
            yield from _call_events(index, item)
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{payload['status']}", {"response": payload}


def _message_events(index: int, item: Json) -> Iterator[_Event]:
    (part,) = item["content"]
    empty_item = item | {"content": [], "status": "in_progress"}
    position: Json = {"output_index": index, "item_id": item["id"], "content_index": 0}
    yield "response.output_item.added", {"output_index": index, "item": empty_item}
    yield "response.content_part.added", position | {"part": part | {"text": ""}}
    yield "response.output_text.delta", position | {"delta": part["text"], "logprobs": []}
    yield "response.output_text.done", position | {"text": part["text"], "logprobs": []}
    yield "response.content_part.done", position | {"part": part}


def _call_events(index: int, item: Json) -> Iterator[_Event]:
    empty_item = item | {"arguments": "", "status": "in_progress"}
    position: Json = {"output_index": index, "item_id": item["id"]}
    function = {"name": item["name"], "arguments": item["arguments"]}
    yield "response.output_item.added", {"output_index": index, "item": empty_item}
    yield "response.function_call_arguments.delta", position | {"delta": item["arguments"]}
    yield "response.function_call_arguments.done", position | function
