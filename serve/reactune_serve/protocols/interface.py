"""What every protocol implements, and the types that all protocols share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.reply_rules import read_openai_rules
from reactune_serve.protocols.usage import Usage, read_usage

ScoredToken = tuple[str, float]
"""The text of a token, and its log-probability."""


@dataclass(frozen=True)
class Reply:
    """A model's reply as one chat message, whichever protocol it came through."""

    message: Json
    finish_reason: str | None = None
    id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    choices: int = 1
    """How many choices the server sent. `message` is the first."""
    logprobs: tuple[ScoredToken, ...] = ()
    """Each token with its log-probability, if the request asked for them."""
    top_logprobs: tuple[tuple[ScoredToken, ...], ...] = ()
    """For each token, the likeliest other ones, if the server gave them."""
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


@dataclass(frozen=True)
class OutgoingReply:
    """A reply from a student or the cache, before it is written in the client's protocol."""

    message: Json
    """The reply as a chat message."""
    usage: Usage
    cut_off: bool = False
    """Whether the reply was stopped at its length limit."""


@dataclass(frozen=True)
class StreamEvent:
    """One server-sent event, before the gateway encodes it."""

    data: Json | str
    """An object is sent as JSON, and a string is sent as it is."""
    name: str | None = None


class WireProtocol(ABC):
    """Translates between one model API and chat messages.

    The methods that read get JSON from other programs, and need not validate it. They may raise
    `LookupError`, `TypeError`, `ValueError` or `AttributeError`, which callers take as unreadable.
    """

    path: ClassVar[str]
    """The route that clients post to. It starts with `/v1/`."""
    last_event_pattern: ClassVar[bytes]
    """A regular expression that finds the last event of a stream. `^` is the start of a line."""
    error_event_name: ClassVar[str | None] = None
    """The name of the event that reports an error inside a stream, if that event has a name."""

    @abstractmethod
    def read_messages(self, body: Json) -> list[Json]:
        """Return a request's conversation as chat messages.

        Raises `NotChatError` if it holds more than text and function calls.
        """

    def read_tools(self, body: Json) -> Iterator[Json]:
        """Yield a request's tools in OpenAI's shape. This default also reads old `functions`."""
        yield from body.get("tools") or ()
        for function in body.get("functions") or ():
            yield {"function": function}

    def read_rules(self, body: Json) -> Json:
        """Return what a request demands of its reply, in the form that `reply_rules` describes."""
        return read_openai_rules(body)

    def read_stop(self, body: Json) -> list[str] | str | None:
        """Return the texts at which the reply must stop, as a chat request's `stop` holds them."""
        return body.get("stop")

    def teacher_only_feature(self, body: Json) -> str | None:
        """Name a feature of this protocol that the request uses and no student has, if any."""
        return None

    @abstractmethod
    def read_reply(self, payload: Json) -> Reply | None:
        """Read a whole reply. Returns None if it has the shape of another protocol."""

    @abstractmethod
    def join_stream(self, events: list[Json]) -> Json | None:
        """Build the whole reply that the same request would have got without `stream`.

        Returns None if the events have the shape of another protocol.
        """

    @abstractmethod
    def write_reply(self, body: Json, reply: OutgoingReply) -> Json:
        """Write the whole reply to the request `body`. It carries the client's model name."""

    @abstractmethod
    def split_into_events(self, body: Json, payload: Json) -> Iterator[StreamEvent]:
        """Turn the result of `write_reply` into a stream, including its last event."""

    def write_error(self, status: int, code: str, message: str) -> Json:
        """Write the body of an error that has this HTTP `status`. The default is OpenAI's."""
        error_type = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": error_type, "param": None, "code": code}}


def requested_model(body: Json) -> str:
    """Return the model that a request names. Clients need a string even if it names none."""
    return str(body.get("model") or "")


def read_metadata(payload: Json) -> Json:
    """Return the `id`, `model` and `usage` of a whole reply, as arguments for `Reply`."""
    metadata = {key: payload[key] for key in ("id", "model") if isinstance(payload.get(key), str)}
    metadata["usage"] = read_usage(payload.get("usage") or {})
    return metadata


def event_metadata(event: Json) -> Json:
    """Return the fields of a stream's event that describe the whole reply."""
    return {key: event[key] for key in ("id", "model", "usage", "error") if event.get(key)}
