"""The shop's agent: an ordinary tool-calling loop, the tools that it runs, and its HTTP client."""

import json
import os
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http.client import HTTPException
from random import Random
from urllib.parse import urljoin

from reactune.examples.shop.customers import Conversation, answer_line, describe_write
from reactune.examples.shop.prompts import (
    PASSAGES,
    REPLY_STATUSES,
    TITLE_PROMPT,
    WRITE_TOOLS,
    Json,
    tools_for,
)

_MODEL = "gpt-4o"
_MAX_STEPS_A_TURN = 6
_TIMEOUT_S = 600

Model = Callable[[str, Json], Json]
"""Takes the kind of call, `agent` or `title`, and a request. Returns the chat completion."""


class SetupError(Exception):
    """The command cannot run. The message says what to change."""


class ConversationError(Exception):
    """The model did something that ends the conversation."""


@dataclass
class Result:
    """How a conversation ended."""

    answer: str = ""
    """The `answer_line`, or why the conversation failed."""
    title: str | None = None
    last_reply_id: str | None = None
    writes: list[str] = field(default_factory=list)


def play(conversation: Conversation, model: Model) -> Result:
    """Hold one conversation with its customer, then ask the model for a title."""
    result = Result()
    request = conversation.first_request()
    request["messages"].pop()  # The loop adds every turn of the customer, also the first.
    reply = {"message": "", "status": ""}
    try:
        for number, turn in enumerate(conversation.turns, start=1):
            if not all(words.lower() in reply["message"].lower() for words in turn.after):
                raise ConversationError(f"the customer left before turn {number}")
            request["messages"].append({"role": "user", "content": turn.text})
            reply = _answer_turn(conversation, number, request, model, result)
        result.answer = answer_line(reply["message"], reply["status"], result.writes)
    except ConversationError as error:
        result.answer = answer_line(f"Failed: {error}.", "failed", result.writes)
    result.title = _ask_for_title(request["messages"], model)
    return result


def _answer_turn(
    conversation: Conversation, turn: int, request: Json, model: Model, result: Result
) -> Json:
    """Run the model's tool calls until it replies to the customer, and return that reply."""
    messages = request["messages"]
    for _ in range(_MAX_STEPS_A_TURN):
        completion = model("agent", request)
        try:
            result.last_reply_id = completion["id"]
            message = completion["choices"][0]["message"]
            messages.append(message)
            if not message.get("tool_calls"):
                return _read_reply(message["content"])
            calls = [_read_call(call, conversation.tier) for call in message["tool_calls"]]
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            raise ConversationError("a reply could not be read") from None
        for call_id, tool, arguments in calls:
            if tool in WRITE_TOOLS:
                result.writes.append(describe_write(turn, tool, arguments))
            content = json.dumps(_run_tool(conversation, tool, arguments))
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
    raise ConversationError(f"no reply after {_MAX_STEPS_A_TURN} steps")


def _read_reply(content: str) -> Json:
    reply: Json = json.loads(content)
    has_fields = set(reply) == {"message", "status"} and isinstance(reply["message"], str)
    if not has_fields or reply["status"] not in REPLY_STATUSES:
        raise ConversationError("a reply broke the schema")
    return reply


def _read_call(call: Json, tier: str) -> tuple[str, str, Json]:
    """Return a call's id, tool and arguments, if they fit a tool that was offered."""
    tool, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    offered = {entry["function"]["name"]: entry["function"] for entry in tools_for(tier)}
    if tool not in offered:
        raise ConversationError("a tool was called that is not offered")
    schemas = offered[tool]["parameters"]["properties"]
    fits = set(arguments) == set(schemas) and all(
        isinstance(value, str) and value in schemas[name].get("enum", [value])
        for name, value in arguments.items()
    )
    if not fits:
        raise ConversationError(f"the arguments of {tool} broke its schema")
    return call["id"], tool, arguments


def _run_tool(conversation: Conversation, tool: str, arguments: Json) -> Json:
    """Return a tool's result. A tool sees only the records of this customer."""
    order = conversation.order
    known = {
        "order_id": [order["order_id"]],
        "customer_id": [conversation.customer_id],
        "parcel_id": [order["delivery"]["parcel_id"]],
        "sku": [item["sku"] for item in order["items"]],
    }
    for name, value in arguments.items():
        if name in known and value not in known[name]:
            return {"error": f"Unknown {name}: {value}"}
    if tool in WRITE_TOOLS:
        return {"accepted": True, "case": conversation.case}
    if tool == "search_help":
        words = set(arguments["words"].lower().split())
        passages = [passage for group in PASSAGES.values() for passage in group]
        return {"passages": [text for text in passages if words & set(text.lower().split())]}
    if tool == "check_stock":
        return {"units": Random(arguments["sku"]).randint(0, 60)}
    records = {
        "get_order": order,
        "list_orders": {"orders": [{key: order[key] for key in ("order_id", "placed", "status")}]},
        "track_parcel": conversation.parcel,
        "get_points": conversation.loyalty,
    }
    return records[tool]


def _ask_for_title(messages: list[Json], model: Model) -> str | None:
    """Return a title, or None if the call failed. The customer does not see it."""
    said = "\n".join(message["content"] for message in messages if _is_from_customer(message))
    prompt = [{"role": "system", "content": TITLE_PROMPT}, {"role": "user", "content": said}]
    try:
        return str(model("title", {"messages": prompt})["choices"][0]["message"]["content"])
    except (ConversationError, LookupError, TypeError):
        return None


def _is_from_customer(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") == "user"


class Client:
    """Calls the endpoint at `$OPENAI_BASE_URL`, and counts what its replies say of themselves."""

    def __init__(self) -> None:
        self._base_url = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
        if not self._base_url.startswith(("http://", "https://")):
            raise SetupError("Set OPENAI_BASE_URL to a URL such as http://127.0.0.1:8080/v1.")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.requests: Counter[tuple[str, str, str]] = Counter()
        """The requests by kind of call, who served them, and why."""
        self.prompt_tokens: Counter[tuple[str, str, str]] = Counter()
        """The prompt tokens that the replies reported, by the same keys."""

    def complete(self, kind: str, request: Json) -> Json:
        """Return the chat completion for a request. This method is a `Model`."""
        url = f"{self._base_url}/chat/completions"
        status, headers, reply = self._post(url, {"model": _MODEL, **request})
        reason = headers.get("x-reactune-escalation", "")
        if status != 200:
            self.requests[kind, f"HTTP {status}", reason] += 1
            raise ConversationError(f"the endpoint answered HTTP {status}")
        key = (kind, headers.get("x-reactune-served-by", "endpoint"), reason)
        self.requests[key] += 1
        self.prompt_tokens[key] += (reply.get("usage") or {}).get("prompt_tokens") or 0
        return reply

    def vote(self, reply_id: str, right: bool) -> bool:
        """Send a thumbs-up or a thumbs-down for a reply. Return whether it was recorded."""
        feedback = {"response_id": reply_id, "success": right}
        _, _, reply = self._post(urljoin(self._base_url, "/feedback"), feedback)
        return bool(reply.get("recorded"))

    def _post(self, url: str, body: Json) -> tuple[int, dict[str, str], Json]:
        """Return the status, the headers and the body, which is empty unless it is an object."""
        try:
            request = urllib.request.Request(url, json.dumps(body).encode())
            request.add_header("content-type", "application/json")
            if key := os.environ.get("OPENAI_API_KEY", "").strip():
                request.add_unredirected_header("authorization", f"Bearer {key}")
            try:
                response = self._opener.open(request, timeout=_TIMEOUT_S)
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                content = response.read()
        except (OSError, ValueError, HTTPException) as error:
            cause = getattr(error, "reason", type(error).__name__)
            raise SetupError(
                f"Nothing answers at OPENAI_BASE_URL ({cause}). Check the URL and start its server."
            ) from None
        headers = {name.lower(): value for name, value in response.headers.items()}
        try:
            return response.status, headers, dict(json.loads(content))
        except (ValueError, TypeError):
            return response.status, headers, {}
