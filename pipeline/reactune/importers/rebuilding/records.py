"""Reads the records of a recording: the gateway's, or any with a `request` and a `response`."""

import base64
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from reactune.core.trajectory import Outcome
from reactune.dialects.messages import (
    MAX_MESSAGES,
    RECORD_ERRORS,
    TOO_MANY_MESSAGES,
    BadRecordError,
    outcome_of,
)
from reactune.importers.rebuilding.growing import GrowingRequests
from reactune.importers.rebuilding.references import ServerState, list_referenced_ids
from reactune.importers.rebuilding.sharing import SharedParts
from reactune.importers.rejects import UNMATCHED_REPLY, UNMATCHED_SESSION, Reject
from reactune_serve.base.json_values import Json, dumps, loads
from reactune_serve.base.versioned import check_version
from reactune_serve.gateway.recording import FORGOTTEN
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.completions import COMPLETIONS
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.requests import as_chat
from reactune_serve.protocols.responses import RESPONSES, input_items
from reactune_serve.protocols.table import PROTOCOLS

Location = tuple[str, int]
"""The file and the line of a record."""
LocatedRecord = tuple[Location, Any]

_BODY_FIELDS = ("request", "response", "response_base64")
_NOT_CHAT_CAUSES = {
    "not_text": "the request holds an image, a sound or a file",
    "built_in_tool": "the request uses a tool that the provider runs",
    "item_reference": "the request refers to an item that is not in this log",
    "unreadable_request": "the request has no readable messages",
}


@dataclass(frozen=True)
class RecordedExchange:
    """A recorded exchange is a request that got at least part of a reply."""

    number: int
    """The position of its record in the recording, which is the same on every reading."""
    location: Location
    api_path: str
    """The route that was called, as a key of `PROTOCOLS`."""
    request: Json
    """The request as it was sent, with any history that it left on the server written out."""
    reply: Reply
    record: Json
    """The other fields of its record."""
    size: int = 0
    """About how many characters the request has."""
    known_chat: Json | None = None

    @cached_property
    def chat(self) -> Json:
        """Return the same request as chat `messages` and `tools`."""
        return self.known_chat or as_chat(self.api_path, self.request)


class Label(NamedTuple):
    """A label is an outcome that a record reports. A later record's label compares as greater."""

    record_number: int
    outcome: Outcome


@dataclass
class Labels:
    """This holds the latest labels. Exchanges are named by their number."""

    by_exchange: dict[int, Label] = field(default_factory=dict)
    """The outcome of a whole run that a log gives with one of its exchanges."""
    by_session: dict[str, Label] = field(default_factory=dict)
    votes: dict[int, Label] = field(default_factory=dict)
    """Feedback on the reply of one exchange."""

    def of_run(self, numbers: list[int], session: str) -> "Labels":
        """Return only the labels of some exchanges and of one session."""
        return Labels(
            {number: self.by_exchange[number] for number in numbers if number in self.by_exchange},
            {session: self.by_session[session]} if session in self.by_session else {},
            {number: self.votes[number] for number in numbers if number in self.votes},
        )


def is_gateway_record(record: Json) -> bool:
    """Return whether Reactune's own gateway wrote the record."""
    return "version" in record and record.get("kind") in (
        "exchange",
        "feedback",
        "shadow",
        FORGOTTEN,
    )


def is_traffic_record(record: Any) -> bool:
    """Return whether the record is the gateway's, or another program's request and response."""
    if not isinstance(record, dict):
        return False
    return is_gateway_record(record) or ("request" in record and "response" in record)


def find_referenced_ids(records: Iterable[LocatedRecord | Reject]) -> set[str]:
    """Return the ids of the responses and items that some request names in place of their text."""
    ids: set[str] = set()
    for item in records:
        if isinstance(item, Reject):
            continue
        _, record = item
        if is_traffic_record(record):
            ids.update(list_referenced_ids(record.get("request")))
    return ids


class ExchangeReader:
    """The reader makes one pass over a recording. It yields the exchanges and keeps the labels.

    `find_ids` gives the result of `find_referenced_ids`. Only what they name is kept in memory.
    """

    def __init__(self, find_ids: Callable[[], set[str]], parts: SharedParts) -> None:
        self.labels = Labels()
        self._find_ids = find_ids
        self._parts = parts
        self._growing = GrowingRequests(parts)
        self._latest_number_by_id: dict[int, int] = {}
        """By the id's hash. Some servers use an id more than once. Feedback is for its last use."""
        self._sessions: set[str] = set()
        self._session_labels: list[tuple[str, Location]] = []

    @cached_property
    def _server_state(self) -> ServerState:
        return ServerState(self._find_ids())

    def read(
        self, records: Iterable[LocatedRecord | Reject]
    ) -> Iterator[RecordedExchange | Reject]:
        """Yield each exchange in order, and a reject for each record that cannot be used."""
        for number, item in enumerate(records):
            if isinstance(item, Reject):
                yield item
            elif result := self._read_record(number, *item):
                yield result
        for session, location in self._session_labels:
            if session not in self._sessions:
                yield Reject(*location, UNMATCHED_SESSION)

    def _read_record(
        self, number: int, location: Location, record: Any
    ) -> RecordedExchange | Reject | None:
        if not is_traffic_record(record):
            return Reject(*location, "the record is no exchange: it lacks request or response")
        if is_gateway_record(record):
            file, line = location
            check_version(record["version"], f"{file}:{line}", "recording")
        if record.get("kind") == "feedback":
            return self._read_feedback(number, location, record)
        if record.get("kind") in ("shadow", FORGOTTEN):
            return None
        try:
            result = self._read_exchange(number, location, record)
            if isinstance(result, RecordedExchange):
                self._remember(result)
        except NotChatError as error:
            return Reject(*location, _NOT_CHAT_CAUSES[str(error)])
        except BadRecordError as error:
            return Reject(*location, str(error))
        except RECORD_ERRORS:
            return Reject(*location, "the request is not a JSON object of text")
        return result

    def _read_feedback(self, number: int, location: Location, record: Json) -> Reject | None:
        label = Label(number, outcome_of(record.get("outcome")))
        if not record.get("response_id"):
            session = str(record.get("session"))
            self.labels.by_session[session] = label
            self._session_labels.append((session, location))
            return None
        exchange_number = self._latest_number_by_id.get(hash(str(record["response_id"])))
        if exchange_number is None:
            return Reject(*location, UNMATCHED_REPLY)
        self.labels.votes[exchange_number] = label
        return None

    def _read_exchange(
        self, number: int, location: Location, record: Json
    ) -> RecordedExchange | Reject:
        request = text = record["request"]
        size = len(text if isinstance(text, str) else dumps(request))
        grown = None
        if isinstance(text, str):
            grown = self._growing.parse(text)
            request = grown or loads(text.removeprefix("\ufeff"))
        reply = _read_recorded_reply(record)
        if reply is None:
            return Reject(*location, _explain_missing_reply(record), unused=True)
        api_path = _find_api_path(record, request)
        previous_id = request.get("previous_response_id")
        if previous_id and not self._server_state.has_response(previous_id):
            return Reject(
                *location, f"its history is on the server: {previous_id} is not in this log"
            )
        if previous_id or api_path == RESPONSES:
            request = self._parts.share(self._server_state.write_out(request))
        elif not grown:
            request = self._parts.share(request)
            if isinstance(text, str):
                self._growing.add(text, request)
        self._parts.check(reply.message)
        as_chat(CHAT, {"messages": [reply.message]})  # It raises if the reply is no chat message.
        fields = {key: value for key, value in record.items() if key not in _BODY_FIELDS}
        chat = self._parts.as_chat(api_path, request, size)
        message_count = len(chat["messages"])
        if previous_id:
            message_count = max(message_count, len(input_items(request)))
        if message_count > MAX_MESSAGES:
            return Reject(*location, TOO_MANY_MESSAGES)
        return RecordedExchange(number, location, api_path, request, reply, fields, size, chat)

    def _remember(self, exchange: RecordedExchange) -> None:
        """Keep an exchange's own label, and what later records may refer to."""
        number, reply = exchange.number, exchange.reply
        self._latest_number_by_id[hash(reply.id)] = number
        if session := exchange.record.get("session"):
            self._sessions.add(str(session))
        if exchange.record.get("outcome") is not None:
            self.labels.by_exchange[number] = Label(number, outcome_of(exchange.record["outcome"]))
        if exchange.api_path == RESPONSES or reply.output:
            self._server_state.add(exchange.request, reply)


def _read_recorded_reply(record: Json) -> Reply | None:
    response = record.get("response")
    if "response_base64" in record:
        response = base64.b64decode(record["response_base64"]).decode(errors="replace")
    if not response or record.get("ended") == "error":
        return None
    return read_reply(response)


def _explain_missing_reply(record: Json) -> str:
    if record.get("ended") in ("client_hung_up", "not_logged"):
        return str(record["ended"])
    return "upstream_error"


def _find_api_path(record: Json, request: Json) -> str:
    """Return the route that the record names, or else the one that the request's fields suggest."""
    path = record.get("path")
    if isinstance(path, str) and path in PROTOCOLS:
        return path
    if "messages" in request:
        return CHAT
    if "input" in request:
        return RESPONSES
    return COMPLETIONS
