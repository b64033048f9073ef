"""Writes a student's message as the reply that the client asked for, whole or as a stream."""

import time
import uuid
from collections.abc import Iterator

import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.requests import CHAT, RESPONSES
from reactune_serve.protocols.usage import Usage


def whole_answer(path: str, body: Json, message: Json, cut_off: bool, usage: Usage) -> Json:
    """It carries the client's model name."""
    if path == RESPONSES:
        return _response(body, message, cut_off, usage)
    ending = "length" if cut_off else "tool_calls" if message.get("tool_calls") else "stop"
    said = {"message": message} if path == CHAT else {"text": message["content"] or ""}
    return {
        "id": _new_id("chatcmpl-" if path == CHAT else "cmpl-"),
        "object": "chat.completion" if path == CHAT else "text_completion",
        "created": int(time.time()),
        "model": body.get("model"),
        "choices": [{"index": 0, **said, "logprobs": None, "finish_reason": ending}],
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        },
    }


def as_stream(path: str, body: Json, answer: Json) -> bytes:
    if path == RESPONSES:
        return b"".join(
            b"event: %s\n%s" % (kind.encode(), _data({"type": kind, "sequence_number": n} | event))
            for n, (kind, event) in enumerate(_response_events(answer))
        )
    return b"".join(map(_data, _chunks(path, body, answer))) + b"data: [DONE]\n\n"


def _chunks(path: str, body: Json, answer: Json) -> Iterator[Json]:
    head = {key: answer[key] for key in ("id", "object", "created", "model")}
    (choice,) = answer["choices"]
    first, last = choice | {"finish_reason": None}, choice | {"text": ""}
    if path == CHAT:
        head["object"] = "chat.completion.chunk"
        delta = dict(first.pop("message"))
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": i} | call for i, call in enumerate(calls)]
        last = first | {"delta": {}, "finish_reason": choice["finish_reason"]}
        first["delta"] = delta
    yield head | {"choices": [first]}
    yield head | {"choices": [last]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield head | {"choices": [], "usage": answer["usage"]}


def _response(body: Json, message: Json, cut_off: bool, usage: Usage) -> Json:
    output: list[Json] = []
    if message["content"] or not message.get("tool_calls"):
        part: Json = {"type": "output_text", "text": message["content"] or "", "annotations": []}
        output += [
            {"type": "message", "id": _new_id("msg_"), "role": "assistant", "content": [part]}
        ]
    for call in message.get("tool_calls") or ():
        ids = {"id": _new_id("fc_"), "call_id": call["id"]}
        output.append({"type": "function_call", **ids, **call["function"]})
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body.get("model"),
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "error": None,
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _response_events(answer: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = {"response": answer | {"status": "in_progress", "output": [], "usage": None}}
    yield "response.created", begun
    yield "response.in_progress", begun
    for index, item in enumerate(answer["output"]):
        at: Json = {"output_index": index, "item_id": item["id"]}
        blank: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        opened = item | blank | {"status": "in_progress"}
        yield "response.output_item.added", {"output_index": index, "item": opened}
        if item["type"] == "message":
            (part,), at = item["content"], at | {"content_index": 0}
            yield "response.content_part.added", at | {"part": part | {"text": ""}}
            yield "response.output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "response.output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "response.content_part.done", at | {"part": part}
        else:
            done = {"name": item["name"], "arguments": item["arguments"]}
            yield "response.function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "response.function_call_arguments.done", at | done
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{answer['status']}", {"response": answer}


def _data(event: Json) -> bytes:
    return b"data: " + orjson.dumps(event) + b"\n\n"


def _new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex
