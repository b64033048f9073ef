"""Anthropic's wire format for the scripted provider. It shares no code with the gateway's."""

import json
import uuid

STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def as_chat(body):
    """The request with its `messages`, `tools` and `stop` as a chat request has them."""
    messages = [{"role": "system", "content": _text(body["system"])}] if body.get("system") else []
    for message in body["messages"]:
        blocks = _blocks(message["content"])
        results = [block for block in blocks if block["type"] == "tool_result"]
        for result in results:
            content = _text(result.get("content", ""))
            messages.append(
                {"role": "tool", "tool_call_id": result["tool_use_id"], "content": content}
            )
        rest = {"role": message["role"], "content": _text(blocks)}
        if calls := [_call(block) for block in blocks if block["type"] == "tool_use"]:
            rest["tool_calls"] = calls
        if rest["content"] or not results:
            messages.append(rest)
    chat = body | {"messages": messages, "stop": body.get("stop_sequences")}
    if body.get("tools"):
        chat["tools"] = [
            {"type": "function", "function": tool | {"parameters": tool.get("input_schema")}}
            for tool in body["tools"]
        ]
    return chat


def write(body, message, usage):
    """A chat message as a `message` object. `usage` may hold Anthropic's two cache counts."""
    blocks = []
    if thought := message.get("reasoning_content"):
        blocks.append({"type": "thinking", "thinking": thought, "signature": "signed"})
    if message["content"]:
        blocks.append({"type": "text", "text": message["content"]})
    calls = message.get("tool_calls", [])
    for call in calls:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    ending = message.get("finish_reason", "tool_calls" if calls else "stop")
    cache = {name: count for name, count in usage.items() if name.startswith("cache_")}
    uncached = usage["prompt_tokens"] - sum(cache.values())
    return {
        "id": f"paid-{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": blocks,
        "stop_reason": STOP_REASONS[ending],
        "stop_sequence": None,
        "usage": {"input_tokens": uncached, "output_tokens": usage["completion_tokens"], **cache},
    }


def stream(message):
    """The events that carry a `message` object, with each block in two deltas."""
    usage = message["usage"]
    empty = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [_event("message_start", message=message | empty), _event("ping")]
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            start, content = block | {"input": {}}, json.dumps(block["input"], ensure_ascii=False)
            kind, field = "input_json_delta", "partial_json"
        else:
            field = block["type"]
            start, content, kind = block | {field: ""}, block[field], f"{field}_delta"
        events.append(_event("content_block_start", index=index, content_block=start))
        for piece in (content[:5], content[5:]):
            delta = {"type": kind, field: piece}
            events.append(_event("content_block_delta", index=index, delta=delta))
        events.append(_event("content_block_stop", index=index))
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    counts = {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    return [*events, _event("message_delta", delta=ending, usage=counts), _event("message_stop")]


def _event(kind, **fields):
    data = json.dumps({"type": kind} | fields, ensure_ascii=False)
    return f"event: {kind}\ndata: {data}\n\n".encode()


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


def _call(block):
    function = {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)}
    return {"id": block["id"], "type": "function", "function": function}
