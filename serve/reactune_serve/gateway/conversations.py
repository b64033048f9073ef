"""Gives all requests of a conversation one key, without any help from the client.

A request repeats the reply before it. So each reply is remembered with its conversation's key, and
the next request finds the key from its own history. Only hashes are kept.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.recent import RecentTable
from reactune_serve.protocols.plain_chat import NotChatError, plain_message
from reactune_serve.protocols.requests import as_chat
from reactune_serve.protocols.table import PROTOCOLS

_MAX_REPLIES = 50_000
_MAX_TWINS = 1024
_DIGEST_BYTES = 16


@dataclass
class _Twins:
    """The keys of conversations that are identical so far. They may get each other's key."""

    last_taken: str
    waiting: list[str] = field(default_factory=list)

    def add(self, key: str) -> None:
        self.waiting = [*self.waiting[-_MAX_TWINS:], key]

    def take(self) -> str:
        """Return the key that has waited longest. A repeated request gets the last key again."""
        if self.waiting:
            self.last_taken = self.waiting.pop(0)
        return self.last_taken


@dataclass(frozen=True)
class Position:
    """Where a request stands in its conversation."""

    key: str
    """The conversation's key."""
    history: bytes | None = None
    """A hash of the request's messages. It is None if the conversation is not followed."""


class Conversations:
    """Follows the recent conversations. The oldest replies are forgotten first."""

    def __init__(self) -> None:
        self._by_history: RecentTable[_Twins] = RecentTable(2 * _MAX_REPLIES)
        self._by_reply: RecentTable[str] = RecentTable(_MAX_REPLIES)
        self._openings: RecentTable[int] = RecentTable(_MAX_REPLIES)

    def locate(self, path: str, body: Json, run_key: str) -> Position:
        """Find a request's conversation. One that is not known gets a key made from `run_key`."""
        messages = _followed_messages(path, body)
        if not messages:
            return Position(run_key)
        history = _digest(*map(_content, messages))
        return Position(self._find(messages) or self._open(run_key, history), history)

    def remember(self, position: Position, reply: Json) -> None:
        """Note the message that answered a request, so that the next request finds the key."""
        if position.history is None:
            return
        try:
            message = plain_message(reply)
        except (NotChatError, LookupError, TypeError, AttributeError):
            return
        for mark in _marks(position.history, message):
            twins = self._by_history.get(mark) or _Twins(position.key)
            twins.add(position.key)
            self._by_history.put(mark, twins)
        self._by_reply.put(_reply_digest(message), position.key)

    def _find(self, messages: Sequence[Json]) -> str | None:
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        if not replies:
            return None
        earlier, reply = messages[: replies[-1]], messages[replies[-1]]
        for mark in _marks(_digest(*map(_content, earlier)), reply):
            if twins := self._by_history.get(mark):
                return twins.take()
        # Some clients shorten or rewrite the earlier messages.
        return self._by_reply.get(_reply_digest(reply))

    def _open(self, run_key: str, history: bytes) -> str:
        """Return a key for a new conversation. Each repeat of an opening gets another key."""
        opening = (run_key, history)
        repeats = self._openings.get(opening) or 0
        self._openings.put(opening, repeats + 1)
        if run_key and not repeats:
            return run_key
        return _digest(run_key, history.hex(), repeats).hex()


def _followed_messages(path: str, body: Json) -> list[Json]:
    """Return the messages by which a request is followed, or none if it cannot be followed.

    System messages are left out, because they may change from step to step.
    """
    try:
        chat = as_chat(path, body)
    except NotChatError:
        return []
    # A text agent may add each step to its one prompt, and then it repeats no message.
    if "prompt" in body or (PROTOCOLS[path].read_stop(body) and not chat["tools"]):
        return []
    return [message for message in chat["messages"] if message["role"] != "system"]


def _content(message: Json) -> object:
    """Return what a client keeps of a message. It may drop a thought, or respace JSON."""
    if calls := message.get("tool_calls"):
        return [call["function"]["name"] for call in calls]
    return "".join(message["content"].split())


def _reply_digest(reply: Json) -> bytes:
    return _digest(_content(reply), [call["id"] for call in reply.get("tool_calls", ())])


def _marks(history: bytes, reply: Json) -> list[bytes]:
    """Hash a request with its reply. The last hash has no call ids, which a client may change."""
    if not reply.get("tool_calls"):
        return [_digest(history, _content(reply))]
    return [_digest(history, _reply_digest(reply)), _digest(history, _content(reply))]


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=_DIGEST_BYTES).digest()
