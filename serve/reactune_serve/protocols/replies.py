"""Reads a reply of any of the three APIs, whole or streamed, as one chat message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from reactune_serve.base.json_values import Json, loads
from reactune_serve.protocols.requests import MAX_CALLS, NotChatError, messages_of_items
from reactune_serve.protocols.usage import Usage, read_usage

_EVENT_END = re.compile(r"\r?\n\r?\n")
_STREAMED = ("content", "reasoning", "reasoning_content")


@dataclass(frozen=True)
class Reply:
    """A model's reply as one chat message, whichever API it came through."""

    message: Json
    finish_reason: str | None = None
    id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    choices: int = 1
    """How many choices the server sent. `message` is the first."""
    logprobs: tuple[tuple[str, float], ...] = ()
    """Each token with its log-probability, if the request asked for them."""
    top_logprobs: tuple[tuple[str, float] | None, ...] = ()
    """For each token, the likeliest other one, if the server gave it."""
    output: tuple[Json, ...] = ()
    """The items of a Responses reply."""
    request: Json = field(default_factory=dict)
    """The body that our client sent for it, after any parameters were dropped or renamed."""
    cached: str | None = None
    """How the cache matched, if the reply came from there: `exact` or `vector`."""

    @property
    def cut_off(self) -> bool:
        """Whether the server stopped the reply at its length limit."""
        return self.finish_reason == "length"


def read_reply(body: str | Json) -> Reply | None:
    """None if the body is an error or no reply at all."""
    try:
        if isinstance(body, str) and not body.lstrip().startswith("{"):
            return _whole(_assemble(list(_events(body))))
        return _whole(loads(body) if isinstance(body, str) else body)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, NotChatError):
        return None


def _whole(payload: Json) -> Reply | None:
    if payload.get("error"):
        return None
    head: Json = {key: payload[key] for key in ("id", "model") if isinstance(payload.get(key), str)}
    head["usage"] = read_usage(payload.get("usage") or {})
    if "output" in payload:
        return Reply(*_responses_message(payload), output=tuple(payload["output"]), **head)
    choice = payload["choices"][0]
    message = choice.get("message") or {"content": choice["text"]}
    scores = (choice.get("logprobs") or {}).get("content") or ()
    return Reply(
        {"role": "assistant"} | message,
        choice.get("finish_reason"),
        choices=len(payload["choices"]),
        logprobs=tuple((score["token"], score["logprob"]) for score in scores),
        top_logprobs=tuple(map(_rival, scores)),
        **head,
    )


def _rival(score: Json) -> tuple[str, float] | None:
    others = (top for top in score.get("top_logprobs") or () if top["token"] != score["token"])
    return next(((top["token"], top["logprob"]) for top in others), None)


def _responses_message(payload: Json) -> tuple[Json, str]:
    said = [item for item in payload["output"] if item["type"] in ("message", "function_call")]
    parts = messages_of_items(said)
    message: Json = {"role": "assistant", "content": "\n".join(p["content"] for p in parts)}
    if calls := [call for part in parts for call in part.get("tool_calls", ())]:
        message["tool_calls"] = calls
    ending = "tool_calls" if calls else "stop"
    return message, "length" if payload.get("status") == "incomplete" else ending


def _events(stream: str) -> Iterator[Any]:
    for event in _EVENT_END.split(stream)[: None if stream.endswith("\n") else -1]:
        data = "\n".join(line[5:] for line in event.split("\n") if line.startswith("data:")).strip()
        if data and data != "[DONE]":
            yield loads(data)


def _assemble(events: list[Json]) -> Json:
    """The reply that the same request would have got without `stream`."""
    whole: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        if "response" in event:
            whole = event["response"]
            continue
        whole |= {key: event[key] for key in ("id", "model", "usage", "error") if event.get(key)}
        for part in event.get("choices") or ():
            choice = choices.setdefault(part.get("index") or 0, {"message": {"content": []}})
            _extend(choice["message"], part.get("delta") or {"content": part.get("text")})
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
    for choice in choices.values():
        message = choice["message"]
        message |= {key: "".join(message[key]) for key in _STREAMED if key in message}
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = "".join(call["function"]["arguments"])
    return whole | {"choices": [choices[index] for index in sorted(choices)]}


def _extend(message: Json, delta: Json) -> None:
    """Each text is held as the list of its pieces."""
    for key in _STREAMED:
        if delta.get(key):
            message.setdefault(key, []).append(delta[key])
    legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
    for part in delta.get("tool_calls") or legacy:
        calls, more = message.setdefault("tool_calls", []), part.get("function") or {}
        index, call_id = part.get("index"), part.get("id")
        call = next((call for call in reversed(calls) if index in (None, call["index"])), None)
        # Some servers number no call, or give them all one index. A new id or name then tells.
        if call and call_id and call["id"] not in (None, "", call_id):
            call = next((call for call in calls if call["id"] == call_id), None)
        if (
            call
            and more.get("name")
            and not call_id
            and call["function"]["arguments"][-1][-1:] == "}"
        ):
            call = None
        if call is None:
            if len(calls) == MAX_CALLS:
                raise ValueError
            empty = {"name": "", "arguments": [""]}
            calls.append(
                call := {"index": index, "id": call_id, "type": "function", "function": empty}
            )
        call["function"]["name"] = call["function"]["name"] or more.get("name") or ""
        call["function"]["arguments"] += filter(None, [more.get("arguments")])
