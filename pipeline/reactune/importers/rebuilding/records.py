"""Reads a recording: the gateway's, or any JSONL of `request` and `response` pairs."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from reactune.core.trajectory import Outcome
from reactune.dialects.messages import MAX_MESSAGES, TOO_MANY_MESSAGES, UNREADABLE, outcome_of
from reactune.importers.rejects import Reject
from reactune.store.entries import TOO_DEEP
from reactune_serve.base.json_values import Json, loads, too_deep
from reactune_serve.base.versioned import (
    check_version,
)
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.requests import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    NotChatError,
    as_chat,
    inlined,
    input_items,
)

Place = tuple[str, int]
_PREVIOUS = re.compile(r"""previous_response_id["']\s*:\s*["']([^"']{1,512})""")
_NOT_CHAT = {
    "not_text": "the request holds an image, a sound or a file",
    "built_in_tool": "the request uses a tool that the provider runs",
    "unreadable_request": "the request has no readable messages",
}


@dataclass(frozen=True)
class RecordedExchange:
    """An exchange that got at least part of a reply."""

    number: int
    place: Place
    path: str
    request: Json
    chat: Json
    reply: Reply
    record: Json


@dataclass
class Labels:
    """The last word on each exchange and session."""

    by_exchange: dict[int, tuple[int, Outcome]] = field(default_factory=dict)
    by_session: dict[str, tuple[int, Outcome]] = field(default_factory=dict)


def is_recorded(record: Json) -> bool:
    """Whether Reactune's gateway wrote it."""
    return "version" in record and record.get("kind") in ("exchange", "feedback", "shadow")


def is_traffic(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    return is_recorded(record) or ("request" in record and "response" in record)


def chained_ids(records: Iterable[tuple[Place, Any] | Reject]) -> set[str]:
    """The responses that a later request names in place of its history."""
    kept = (item[1] for item in records if not isinstance(item, Reject) and is_traffic(item[1]))
    return {name for record in kept for name in _PREVIOUS.findall(str(record.get("request")))}


def read_traffic(
    records: Iterable[tuple[Place, Any] | Reject], labels: Labels, chained: set[str]
) -> Iterator[RecordedExchange | Reject]:
    histories: dict[str, list[Json]] = {}
    latest: dict[str | None, int] = {}  # Some servers use a response id more than once.
    for number, item in enumerate(records):
        if isinstance(item, Reject):
            yield item
            continue
        place, record = item
        if not is_traffic(record):
            yield Reject(*place, "the record is no exchange: it lacks request or response")
            continue
        if is_recorded(record):
            check_version(record["version"], f"{place[0]}:{place[1]}", "recording")
        if record.get("kind") == "feedback":
            label = number, outcome_of(record.get("outcome"))
            if not record.get("response_id"):
                labels.by_session[str(record.get("session"))] = label
            elif (labelled := latest.get(str(record["response_id"]))) is not None:
                labels.by_exchange[labelled] = label
            else:
                yield Reject(*place, "the reply that it labels is not in this log")
        elif record.get("kind") != "shadow":
            try:
                seen = _exchange(number, place, record, histories)
                if isinstance(seen, RecordedExchange):
                    latest[seen.reply.id] = number
                    if record.get("outcome") is not None:
                        labels.by_exchange[number] = number, outcome_of(record["outcome"])
                    if seen.reply.id in chained:
                        histories[seen.reply.id] = [*input_items(seen.request), *seen.reply.output]
                yield seen
            except NotChatError as error:
                yield Reject(*place, _NOT_CHAT[str(error)])
            except UNREADABLE:
                yield Reject(*place, "the request is not a JSON object of text")


def _exchange(
    number: int, place: Place, record: Json, histories: dict[str, list[Json]]
) -> RecordedExchange | Reject:
    request, response = record["request"], record.get("response")
    request = loads(request.removeprefix("\ufeff")) if isinstance(request, str) else request
    if "response_base64" in record:
        response = base64.b64decode(record["response_base64"]).decode(errors="replace")
    reply = read_reply(response) if response and record.get("ended") != "error" else None
    if reply is None:
        said = record.get("ended") in ("client_hung_up", "not_logged")
        return Reject(*place, record["ended"] if said else "upstream_error", unused=True)
    path = CHAT if "messages" in request else RESPONSES if "input" in request else COMPLETIONS
    if previous := request.get("previous_response_id"):
        if previous not in histories:
            return Reject(*place, f"its history is on the server: {previous} is not in this log")
        request = inlined(request, histories[previous])
    if too_deep([request, reply.message]):
        return Reject(*place, TOO_DEEP)
    chat = as_chat(path, request)
    if max(len(chat["messages"]), len(input_items(request)) if previous else 0) > MAX_MESSAGES:
        return Reject(*place, TOO_MANY_MESSAGES)
    as_chat(CHAT, {"messages": [reply.message]})
    # Half of a surrogate pair could not be stored.
    json.dumps([request, reply.message], ensure_ascii=False).encode()
    return RecordedExchange(number, place, path, request, chat, reply, record)
