"""Finds the exchange that a request continues, with no session id to go by.

Clients grow a request in different ways: by adding messages, by extending one prompt, or by
inserting text before a closing reminder. In each, the new request is the old one with one stretch
inserted, and that stretch starts by repeating the old reply:

    old request:  head lines                           tail lines
    new request:  head lines   old reply, its result   tail lines

So a request is read as a list of lines, and is indexed under every way of splitting it into a head
and a short tail. A new request looks up its own heads and tails in that index.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from reactune.importers.rebuilding.graph import IdenticalExchanges, Link, Node, Setup
from reactune.importers.rebuilding.matching import Insertion, link_best_candidate
from reactune.importers.rebuilding.records import RecordedExchange
from reactune.prompts.clients import dialect_of, with_native_calls
from reactune.prompts.scratchpads import without_open_label
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.requests import as_chat

_DIGITS = re.compile(r"\d+")
_MAX_TAIL_LINES = 12
_MAX_MISSES = 64
"""The search stops after this many earlier requests that fit but whose replies do not."""


@dataclass(frozen=True)
class _Line:
    text: str
    message_index: int
    offset: int | None
    """Where it starts in its message's text. None for the line that marks a message's start."""


class _HashedRequest:
    """Holds a request as lines, with a hash of each of its possible heads and tails."""

    def __init__(self, messages: list[Json], session: str) -> None:
        self._messages = messages
        self.lines = list(_split_into_lines(messages))
        self._heads = list(accumulate(self.lines, _extend_hash, initial=hash(session)))
        """Item `n` is the hash of the session and the first `n` lines."""
        last_lines = reversed(self.lines[-_MAX_TAIL_LINES:])
        self._tails = list(accumulate(last_lines, _extend_hash, initial=0))
        """Item `n` is the hash of the last `n` lines."""
        self.whole_hash = self._heads[-1]

    def list_keys(self, line_count: int) -> list[int]:
        """Return the index keys of the requests of `line_count` lines that this one may hold.

        Item `n` is for the request made of this one's last `n` lines, and of its first lines for
        the rest. A head has at least two lines: the start of a message and some of its text.
        """
        tails = self._tails[: line_count - 1]
        return [hash((self._heads[line_count - n], tail)) for n, tail in enumerate(tails)]

    def cut_insertion(self, head_length: int, tail_length: int) -> Insertion:
        """Return what stands between so many first lines and so many last lines."""
        start = self.lines[head_length]
        end_of_request = _Line("", len(self._messages), None)
        end = self.lines[-tail_length] if tail_length else end_of_request
        closing_index = end.message_index
        if end.offset is not None:  # The tail starts inside a message, which is cut in two.
            closing_index += 1
        inserted = [dict(item) for item in self._messages[start.message_index : closing_index]]
        closing_text = ""
        if end.offset is not None:
            text = inserted[-1]["content"]
            inserted[-1]["content"], closing_text = text[: end.offset], text[end.offset :]
        if start.offset is not None:
            inserted[0]["content"] = inserted[0]["content"][start.offset :]
        return Insertion(
            messages=[item for item in with_native_calls(inserted) if item["role"] != "system"],
            extends_message=start.offset is not None,
            closing_text=closing_text,
            closing_messages=self._messages[closing_index:],
        )


class Linker:
    """The linker builds the graph of a recording, one exchange at a time."""

    def __init__(self) -> None:
        self._groups: dict[int, IdenticalExchanges] = {}
        """Each group, by the hash of its request and its reply."""
        self._index: dict[int, list[IdenticalExchanges]] = {}
        """The groups, by the hash of a head and a tail that together make up their request."""

    def add(self, exchange: RecordedExchange) -> Node:
        """Return the node for an exchange, linked to the earlier reply that it continues.

        Add the exchanges in the order of their replies, so that a parent is always known.
        """
        request = _HashedRequest(exchange.chat["messages"], str(exchange.record.get("session")))
        setup = _hash_setup(exchange)
        system_key = hash(tuple(_list_system_texts(exchange.chat)))
        request_key = hash((setup.key, system_key, request.whole_hash))
        link = self._find_link(request, setup)
        (reply,) = as_chat(CHAT, {"messages": [exchange.reply.message]})["messages"]
        group_key = hash((setup.key, request.whole_hash, json.dumps(reply)))
        group = self._groups.get(group_key)
        if group is None:
            dialect = dialect_of([reply], exchange.chat)
            group = IdenticalExchanges(setup, dialect, reply, dialect.parse(reply, None))
            self._groups[group_key] = group
            for key in request.list_keys(len(request.lines)):
                self._index.setdefault(key, []).append(group)
        delivered = exchange.record.get("ended", "complete") == "complete"
        node = Node(
            exchange.number, exchange.location, request_key, system_key, group, link, delivered
        )
        group.members.append(node)
        if link:
            link.parent.children.append(node)
        return node

    def _find_link(self, request: _HashedRequest, setup: Setup) -> Link | None:
        """Look for an earlier request inside this one, the longest first."""
        misses = 0
        for line_count in reversed(range(2, len(request.lines))):
            for tail_length, key in enumerate(request.list_keys(line_count)):
                candidates = self._index.get(key)
                if not candidates:
                    continue
                insertion = request.cut_insertion(line_count - tail_length, tail_length)
                if link := link_best_candidate(candidates, insertion, setup):
                    return link
                misses += 1
                if misses == _MAX_MISSES:
                    return None
        return None


def _hash_setup(exchange: RecordedExchange) -> Setup:
    """Hash the parts of a request that its lines leave out."""
    chat = exchange.chat
    system_key = hash(tuple(_DIGITS.sub("", text) for text in _list_system_texts(chat)))
    setup = [exchange.api_path, exchange.request.get("model"), system_key, chat["tools"]]
    return Setup(hash(json.dumps(setup)), system_key, has_tools=bool(chat["tools"]))


def _list_system_texts(chat: Json) -> list[str]:
    return [message["content"] for message in chat["messages"] if message["role"] == "system"]


def _extend_hash(hash_so_far: int, line: _Line) -> int:
    return hash((hash_so_far, line.text))


def _split_into_lines(messages: list[Json]) -> Iterator[_Line]:
    """Yield a line that marks the start of each message, and then the lines of its text.

    System messages are left out, since some clients write the time into them. So are blank lines,
    and labels such as `Thought:` that wait for the model's text.
    """
    for index, message in enumerate(messages):
        if message["role"] == "system":
            continue
        header = [message["role"], message.get("tool_calls"), message.get("tool_call_id")]
        # No line of text has a newline, so none can be taken for this one.
        yield _Line(f"\n{json.dumps(header)}", index, None)
        for match in re.finditer(r"[^\n]+", message["content"]):
            text = match[0].strip()
            if without_open_label(text):
                yield _Line(text, index, match.start())
