"""A scripted teacher: a program, not a model, behind OpenAI's chat completions API.

It reads nothing but the request. It calls itself gpt-4o so that this model's prices apply.
Its usage is an estimate: one token for every four characters of compact JSON. The prompt is the
request's messages, tools and response format, and the completion is the reply's message.
"""

import json
import re
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from reactune.examples.shop.prompts import CLOSINGS, TITLE_PROMPT, Json

_MODEL = "gpt-4o"
_OWNER = "scripted-teacher"
_CHARACTERS_PER_TOKEN = 4
_MAX_REQUEST_BYTES = 1 << 24
_TOPIC_PATTERNS = {
    "return": r"return|send back|money back",
    "cancel": r"cancel|stop the order",
    "address": r"moved to|deliver to|wrong address",
    "express": r"faster|express",
    "points": r"points|loyalty",
    "track": r"shipped|arrive|waiting|track",
}
_REASON_PATTERNS = {"damaged": r"broken|cracked", "wrong_size": r"not fit|too small"}
_TITLES = {
    "return": "Item return",
    "cancel": "Cancellation",
    "address": "Address change",
    "express": "Express shipping",
    "points": "Points balance",
    "track": "Parcel tracking",
}
_ORDER_ID = re.compile(r"PP-\d{6}")
_ADDRESS = re.compile(r"\d{1,4} [A-Z][a-z]+ [A-Z][a-z]+, [A-Z][a-z]+(?: Sample)?")
_AGREEMENT = re.compile(r"yes|sure|ok|that's right", re.IGNORECASE)
_CONFIRMATION = "Do you want me to"
_CANNOT_HELP = "Sorry, I cannot do that here. Please write to support@pedalpannier.example."


def complete(request: Json) -> Json:
    """Return the chat completion for a request."""
    try:
        message = _next_message(request)
    except LookupError:  # The conversation lacks something that the script needs.
        message = _say(_CANNOT_HELP)
    prompt = [request.get(key) for key in ("messages", "tools", "response_format")]
    usage = {"prompt_tokens": _count_tokens(prompt), "completion_tokens": _count_tokens(message)}
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": _MODEL,
        "system_fingerprint": _OWNER,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage | {"total_tokens": sum(usage.values())},
    }


def _next_message(request: Json) -> Json:
    messages = request["messages"]
    system = messages[0]["content"]
    said = "\n".join(message["content"] for message in messages if message["role"] == "user")
    topic = _first_match(_TOPIC_PATTERNS, said)
    order_ids = _ORDER_ID.findall(said)
    if system == TITLE_PROMPT:
        title = " ".join([_TITLES.get(topic, "General question"), *order_ids[:1]])
        return {"role": "assistant", "content": title}

    offered = {tool["function"]["name"] for tool in request.get("tools") or []}
    results = _latest_results(messages)
    if not topic:
        name = re.findall(r"talking to (\w+)", system)[0]
        return _say(f"Hello {name}! What can I do for you?", "waiting")
    if topic == "points":
        if "get_points" not in offered:
            return _close("no_points")
        if "get_points" not in results:
            return _call("get_points", {"customer_id": re.findall(r"CU-\d+", system)[0]})
        return _close("points", **results["get_points"])
    if topic == "express" and "upgrade_shipping" not in offered:
        return _close("gold_only")
    if not order_ids:
        return _say("Could you give me your order number?", "waiting")
    order = results.get("get_order", {})
    if "get_order" not in results:
        return _call("get_order", {"order_id": order_ids[-1]})
    if topic == "track":
        return _track(order, results)
    if order["status"] == "shipped":
        return _close("too_late", **order)
    return _change(messages, results, *_plan_change(topic, order, said))


def _track(order: Json, results: dict[str, Json]) -> Json:
    if order["status"] == "processing":
        return _close("not_shipped", **order)
    if "track_parcel" not in results:
        return _call("track_parcel", {"parcel_id": order["delivery"]["parcel_id"]})
    return _close("in_transit", **results["track_parcel"])


def _plan_change(topic: str, order: Json, said: str) -> tuple[str, Json, str]:
    """Return the change that the customer asks for: its tool, its arguments and its wording."""
    order_id = order["order_id"]
    arguments = {"order_id": order_id}
    if topic == "cancel":
        return "cancel_order", arguments, f"cancel order {order_id} and refund ${order['total']}"
    if topic == "express":
        return "upgrade_shipping", arguments, f"send order {order_id} by express"
    if topic == "address":
        arguments["address"] = _ADDRESS.findall(said)[0]
        return "change_address", arguments, f"send order {order_id} to {arguments['address']}"
    items = {item["name"]: item for item in order["items"]}
    item = items[_first_match({name: rf"\b{re.escape(name)}\b" for name in items}, said)]
    arguments["sku"] = item["sku"]
    arguments["reason"] = _first_match(_REASON_PATTERNS, said) or "not_needed"
    words = f"take back the {item['name']} from order {order_id} and refund ${item['price']}"
    return "start_return", arguments, words


def _change(
    messages: list[Json], results: dict[str, Json], tool: str, arguments: Json, words: str
) -> Json:
    """Ask whether to make a change, make it, or report it."""
    if tool in results:
        return _close(tool, **arguments, case=results[tool]["case"])
    if _CONFIRMATION not in (messages[-2].get("content") or ""):
        return _say(f"{_CONFIRMATION} {words}?", "waiting")
    if _AGREEMENT.match(messages[-1]["content"]):
        return _call(tool, arguments)
    return _close("declined", **arguments)


def _first_match(patterns: dict[str, str], text: str) -> str:
    """Return the name of the first pattern that is in the text, or an empty string."""
    names = (name for name, pattern in patterns.items() if re.search(pattern, text, re.IGNORECASE))
    return next(names, "")


def _latest_results(messages: list[Json]) -> dict[str, Json]:
    """Return each tool's latest result. Errors are left out, unless one is the last message."""
    tool_names, results = {}, {}
    for message in messages:
        for call in message.get("tool_calls") or []:
            tool_names[call["id"]] = call["function"]["name"]
        if message["role"] == "tool":
            result = json.loads(message["content"])
            if "error" not in result or message is messages[-1]:
                results[tool_names[message["tool_call_id"]]] = result
    return results


def _say(text: str, status: str = "done") -> Json:
    return {"role": "assistant", "content": json.dumps({"message": text, "status": status})}


def _close(closing: str, /, **facts: object) -> Json:
    return _say(CLOSINGS[closing].format(**facts))


def _call(tool: str, arguments: Json) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _count_tokens(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"))) // _CHARACTERS_PER_TOKEN


def _as_event_stream(completion: Json) -> str:
    """Return a completion as a stream of one chunk."""
    choice = completion["choices"][0]
    choice["delta"] = choice.pop("message")
    for index, call in enumerate(choice["delta"].get("tool_calls", [])):
        call["index"] = index
    chunk = completion | {"object": "chat.completion.chunk"}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/v1/models":
            return self._refuse(404, "It has only /v1/models and /v1/chat/completions.")
        model = {"id": _MODEL, "object": "model", "created": 0, "owned_by": _OWNER}
        self._send(200, json.dumps({"object": "list", "data": [model]}))

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > _MAX_REQUEST_BYTES:
            return self._refuse(400, "Send a Content-Length of at most 16 MB.")
        body = self.rfile.read(int(length))
        if self.path != "/v1/chat/completions":
            return self._refuse(404, "Post to /v1/chat/completions.")
        try:
            request = json.loads(body)
            completion = complete(request)
        except (ValueError, TypeError, AttributeError, RecursionError):
            return self._refuse(400, "Send a chat request of the shop's agent.")
        if request.get("stream"):
            return self._send(200, _as_event_stream(completion), "text/event-stream")
        self._send(200, json.dumps(completion))

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing for a request."""

    def _refuse(self, status: int, fix: str) -> None:
        error = {"message": f"This is the shop's scripted teacher. {fix}"}
        self._send(status, json.dumps({"error": error}))

    def _send(self, status: int, text: str, content_type: str = "application/json") -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class TeacherServer(ThreadingHTTPServer):
    """Serves the scripted teacher on loopback. Port 0 takes a free port."""

    request_queue_size = 256

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
