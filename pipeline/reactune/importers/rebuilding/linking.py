"""Finds the exchange that a request continues, with no session id to go by.

Clients grow a request in different ways: by adding messages, by extending one prompt, or by
inserting text before a closing reminder. In each, the new request is the old one with one stretch
inserted, and that stretch starts by repeating the old reply:

    old request:  head lines                           tail lines
    new request:  head lines   old reply, its result   tail lines

So a request is read as a list of lines, and is indexed under every way of splitting it into a head
and a short tail. A new request looks up its own heads and tails in that index.
"""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate, chain

from reactune.importers.rebuilding.graph import IdenticalExchanges, Link, Node, Setup
from reactune.importers.rebuilding.index import GroupIndex
from reactune.importers.rebuilding.matching import Insertion, link_best_candidate
from reactune.importers.rebuilding.records import RecordedExchange
from reactune.importers.rebuilding.sharing import SharedParts
from reactune.importers.rebuilding.storage import GraphStore
from reactune.prompts.clients import dialect_of, with_native_calls
from reactune.prompts.scratchpads import without_open_label
from reactune_serve.base.json_values import Json, dumps
from reactune_serve.protocols.plain_chat import plain_message

_DIGITS = re.compile(r"\d+")
_MAX_TAIL_LINES = 12
_MAX_MISSES = 64
"""The search stops after this many earlier requests that fit but whose replies do not."""


class _HashedRequest:
    """Holds a request as lines, with a hash of each of its possible heads and tails."""

    def __init__(self, messages: list[Json], session: str, lines: list[list[str]]) -> None:
        self._messages = messages
        self.lines = list(chain.from_iterable(lines))
        self._first_lines = list(accumulate(map(len, lines[:-1]), initial=0))
        """The number of each message's first line."""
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
        return list(map(hash, zip(self._heads[line_count::-1], tails, strict=False)))

    def cut_insertion(self, head_length: int, tail_length: int) -> Insertion:
        """Return what stands between so many first lines and so many last lines."""
        first_index, start_offset = self._locate(head_length)
        closing_index, end_offset = self._locate(len(self.lines) - tail_length)
        if end_offset is not None:  # The tail starts inside a message, which is cut in two.
            closing_index += 1
        inserted = [dict(item) for item in self._messages[first_index:closing_index]]
        closing_text = ""
        if end_offset is not None:
            text = inserted[-1]["content"]
            inserted[-1]["content"], closing_text = text[:end_offset], text[end_offset:]
        if start_offset is not None:
            inserted[0]["content"] = inserted[0]["content"][start_offset:]
        return Insertion(
            messages=[item for item in with_native_calls(inserted) if item["role"] != "system"],
            extends_message=start_offset is not None,
            closing_text=closing_text,
            closing_messages=self._messages[closing_index:],
        )

    def _locate(self, line_number: int) -> tuple[int, int | None]:
        """Return a line's message, and where it starts in that text. A mark has no such place."""
        if line_number == len(self.lines):
            return len(self._messages), None
        index = bisect_right(self._first_lines, line_number) - 1
        own_lines = self.lines[self._first_lines[index] + 1 : line_number + 1]
        if not own_lines:
            return index, None
        text = self._messages[index]["content"]
        offset = 0
        remaining = len(own_lines)
        for line in text.split("\n"):
            remaining -= _counts(line.strip())
            if not remaining:
                break
            offset += len(line) + 1
        return index, offset


class Linker:
    """The linker builds the graph of a recording, one exchange at a time."""

    def __init__(self, store: GraphStore, parts: SharedParts) -> None:
        self._index = GroupIndex(store)
        self._split = parts.cached(_split_into_lines)
        self._hash_tools = parts.cached(lambda tools: hash(dumps(tools)))

    def add(self, exchange: RecordedExchange) -> Node:
        """Return the node for an exchange, linked to the earlier reply that it continues.

        Add the exchanges in the order of their replies, so that a parent is always known.
        """
        self._index.make_room()
        chat = exchange.chat
        lines = self._split.map(chat["messages"])
        request = _HashedRequest(chat["messages"], str(exchange.record.get("session")), lines)
        system_texts = tuple(
            item["content"] for item in chat["messages"] if item["role"] == "system"
        )
        setup = _hash_setup(exchange, system_texts, self._hash_tools(chat["tools"]))
        system_key = hash(system_texts)
        request_key = hash((setup.key, system_key, request.whole_hash))
        link = self._find_link(request, setup)
        family = link.parent.family if link else hash((setup.key, request.whole_hash))
        reply = plain_message(exchange.reply.message)
        identity = hash((family, setup.key, request.whole_hash, dumps(reply)))
        group = self._index.find_twin(identity)
        if group is None:
            dialect = dialect_of([reply], exchange.chat)
            keys = request.list_keys(len(request.lines))
            group = IdenticalExchanges(exchange.number, family, setup, dialect, reply, keys)
            self._index.add(identity, group)
        group.free_members += 1
        if link:
            link.parent.free_members -= 1
        delivered = exchange.record.get("ended", "complete") == "complete"
        return Node(
            exchange.number, exchange.location, request_key, system_key, group, link, delivered
        )

    def _find_link(self, request: _HashedRequest, setup: Setup) -> Link | None:
        """Look for an earlier request inside this one, the longest first."""
        misses = 0
        index = self._index
        for line_count in reversed(range(2, len(request.lines))):
            for tail_length, key in index.filter_keys(request.list_keys(line_count)):
                if not (index.in_memory(key) or index.bring_back(key)):
                    continue
                insertion = request.cut_insertion(line_count - tail_length, tail_length)
                link = link_best_candidate(index.in_memory(key), insertion, setup)
                if not link and index.bring_back(key):
                    link = link_best_candidate(index.in_memory(key), insertion, setup)
                if link:
                    return link
                misses += 1
                if misses == _MAX_MISSES:
                    return None
        return None


def _hash_setup(exchange: RecordedExchange, system_texts: tuple[str, ...], tools_key: int) -> Setup:
    """Hash the parts of a request that its lines leave out."""
    system_key = hash(tuple(map(_hash_without_digits, system_texts)))
    setup = (exchange.api_path, str(exchange.request.get("model")), system_key, tools_key)
    return Setup(hash(setup), system_key, has_tools=bool(exchange.chat["tools"]))


@lru_cache(maxsize=16)
def _hash_without_digits(text: str) -> int:
    return hash(_DIGITS.sub("", text))


def _extend_hash(hash_so_far: int, line: str) -> int:
    return hash((hash_so_far, line))


def _split_into_lines(message: Json) -> list[str]:
    """Return a line that marks the start of the message, and then the lines of its text.

    System messages are left out, since some clients write the time into them.
    """
    if message["role"] == "system":
        return []
    # No line of text has a newline, so none can be taken for this one.
    mark = f"\n{message['role']} {message.get('tool_call_id')}"
    if "tool_calls" in message:
        mark += dumps(message["tool_calls"]).decode()
    return [mark, *filter(_counts, map(str.strip, message["content"].split("\n")))]


def _counts(line: str) -> bool:
    """Return False for a blank line, and for a label such as `Thought:` that waits for text."""
    return bool(without_open_label(line) if line.endswith((":", "：")) else line)
