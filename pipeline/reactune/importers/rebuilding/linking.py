"""Finds the exchange that a request continues, with no session id to go by.

Clients grow a request in different ways: by adding messages, by extending one prompt, or by
inserting text before a closing reminder. In each, the new request is the old one with one stretch
inserted, and that stretch starts by repeating the old reply. So a request is read as a list of
lines, and is indexed under every way of cutting a few lines off its end.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice

from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects.labels import sections
from reactune.dialects.messages import ERROR, REJECTION, detect_dialect
from reactune.dialects.transcript import split_transcripts
from reactune.importers.rebuilding.records import Place, RecordedExchange
from reactune.prompts.clients import dialect_of, with_native_calls
from reactune.prompts.scratchpads import unglued, without_open_label
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.requests import CHAT, as_chat

_MAX_TAIL_LINES = 12
_MAX_CANDIDATES, _MAX_MISSES = 2000, 64
_SAME_IDS, _SAME_TEXT, _SAME_MEANING, _COMPLAINT = 4, 3, 2, 1


@dataclass(eq=False)
class IdenticalExchanges:
    """Exchanges with the same request and the same reply. Nothing can tell them apart."""

    context: int
    reply: Json
    step: Step
    members: list["Node"] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)

    @cached_property
    def said(self) -> "_Said":
        return _Said(self.reply)


@dataclass
class _Said:
    """A message in the forms in which it is compared with many others."""

    message: Json

    @cached_property
    def calls(self) -> list[str]:
        return _calls(self.message, "type")

    @cached_property
    def calls_with_ids(self) -> list[str]:
        return _calls(self.message, "id")

    @cached_property
    def squeezed(self) -> str:
        return "".join(self.message["content"].split())

    @cached_property
    def step(self) -> Step:
        return _loosely({"role": "assistant", "content": self.message["content"]})

    @cached_property
    def is_rejection(self) -> bool:
        return bool(REJECTION.match(_result_in(self.message["content"])))


@dataclass(frozen=True)
class Link:
    twins: IdenticalExchanges
    following: list[Json]
    """The messages that came after the reply: its results, or the user's next turn."""
    tail: str
    """The text that closes both requests."""
    closing: list[Json]
    """The whole messages that do."""
    ambiguous: bool = False

    @property
    def rejected(self) -> bool:
        """Whether the client could not use the reply. To observe an answer is to reject it."""
        text = self.following[0]["content"] if self.following else ""
        answered = self.twins.step.answer is not None
        return bool(REJECTION.match(text) or (answered and text.startswith("Observation")))

    def hides_a_step(self, tools: Sequence[ToolSpec]) -> bool:
        """Whether the result holds a call and its result, as when an exchange was not recorded."""
        text = unglued(self.following[0]["content"]) if self.following else ""
        parts = sections(text)
        acts = [part.start for part in parts if part.label == "action"]
        if not (acts and any(p.label == "observation" and p.start > acts[0] for p in parts)):
            return False
        calls = _loosely({"role": "assistant", "content": text[acts[0] :]}).calls
        return any(call.tool == tool.name for call in calls for tool in tools)


@dataclass(eq=False)
class Node:
    number: int
    place: Place
    request_key: int
    twins: IdenticalExchanges
    link: Link | None
    delivered: bool
    flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Line:
    text: str
    message: int
    offset: int | None
    """None for the line that stands for the start of a message."""


class Linker:
    def __init__(self) -> None:
        self._index: dict[int, list[IdenticalExchanges]] = {}
        self._twins: dict[int, IdenticalExchanges] = {}

    def add(self, seen: RecordedExchange) -> Node:
        """Exchanges come in the order of their replies, so a parent is always known."""
        messages, session = seen.chat["messages"], str(seen.record.get("session"))
        lines = list(_lines(messages))
        heads = list(accumulate(lines, _chain, initial=hash(session)))
        tails = list(accumulate(lines[: -_MAX_TAIL_LINES - 1 : -1], _chain, initial=0))
        system = [message["content"] for message in messages if message["role"] == "system"]
        context = hash(
            json.dumps([seen.path, seen.request.get("model"), system, seen.chat["tools"]])
        )
        link = self._link(messages, lines, heads, tails, context)
        (reply,) = as_chat(CHAT, {"messages": [seen.reply.message]})["messages"]
        request_key = hash((context, heads[-1]))
        key = hash((request_key, json.dumps(reply)))
        if key not in self._twins:
            step = dialect_of([reply], seen.chat).parse(reply, None)
            twins = self._twins[key] = IdenticalExchanges(context, reply, step)
            for cut, tail in enumerate(tails[: len(lines) - 1]):
                self._index.setdefault(hash((heads[-1 - cut], tail)), []).append(twins)
        delivered = seen.record.get("ended", "complete") == "complete"
        node = Node(seen.number, seen.place, request_key, self._twins[key], link, delivered)
        node.twins.members.append(node)
        if link:
            link.twins.children.append(node)
        return node

    def _link(
        self,
        messages: list[Json],
        lines: list[_Line],
        heads: list[int],
        tails: list[int],
        context: int,
    ) -> Link | None:
        misses = 0
        for length in range(len(lines) - 1, 1, -1):  # The longest earlier request comes first.
            for cut, tail in enumerate(tails[: length - 1]):
                if candidates := self._index.get(hash((heads[length - cut], tail))):
                    end = lines[-cut] if cut else _Line("", len(messages), None)
                    if link := _best(candidates, messages, lines[length - cut], end, context):
                        return link
                    if (misses := misses + 1) == _MAX_MISSES:
                        return None
        return None


def _chain(before: int, line: _Line) -> int:
    return hash((before, line.text))


def _lines(messages: list[Json]) -> Iterator[_Line]:
    """System messages are left out, since some clients write the time into them."""
    for index, message in enumerate(messages):
        if message["role"] == "system":
            continue
        marks = [message["role"], message.get("tool_calls"), message.get("tool_call_id")]
        yield _Line(f"\n{json.dumps(marks)}", index, None)
        for line in re.finditer(r"[^\n]+", message["content"]):
            if without_open_label(line[0].strip()):
                yield _Line(line[0].strip(), index, line.start())


def _best(
    candidates: list[IdenticalExchanges],
    messages: list[Json],
    start: _Line,
    end: _Line,
    context: int,
) -> Link | None:
    inserted = [dict(m) for m in messages[start.message : end.message + (end.offset is not None)]]
    tail = ""
    if end.offset is not None:
        text = inserted[-1]["content"]
        inserted[-1]["content"], tail = text[: end.offset], text[end.offset :]
    grown = start.offset is not None
    inserted[0]["content"] = inserted[0]["content"][start.offset :]
    inserted = [message for message in with_native_calls(inserted) if message["role"] != "system"]
    scored, said = [], _Said(inserted[0])
    for twins in islice(reversed(candidates), _MAX_CANDIDATES):
        if strength := _echo(twins, said, grown):
            spare = len(twins.children) < len(twins.members)
            fit = (strength, twins.context == context, len(twins.reply["content"]), spare)
            scored.append((fit, twins))
            if fit[:2] == (_SAME_IDS, True) and spare:
                break
    if not scored:
        return None
    fit, twins = max(scored, key=lambda pair: pair[0])
    if fit[0] == _COMPLAINT:
        following = inserted
    else:
        echo = inserted[0]["content"]
        appended = grown or (len(inserted) == 1 and inserted[0]["role"] == "assistant")
        following = [*(_after(twins, echo) if appended else ()), *inserted[1:]]
    rivals = {_meaning(other) for score, other in scored if score[:2] == fit[:2]}
    ambiguous = fit[0] < _SAME_TEXT and len(rivals) > 1
    closing = messages[end.message + (end.offset is not None) :]
    return Link(twins, following, tail, closing, ambiguous)


def _echo(twins: IdenticalExchanges, said: "_Said", grown: bool) -> int:
    """How surely `said` repeats the reply of `twins`; 0 if it does not."""
    reply, text = twins.said, said.message["content"]
    if said.message["role"] != "assistant" and not grown:
        complains = twins.step.malformed or ERROR.match(text) or REJECTION.match(text)
        return _COMPLAINT if complains else 0
    if reply.calls or said.calls:
        if reply.calls_with_ids == said.calls_with_ids:
            return _SAME_IDS
        if reply.calls == said.calls:
            return _SAME_MEANING
        return _COMPLAINT if grown and ERROR.match(text) else 0
    written = reply.squeezed
    if written and written in said.squeezed[: len(written) + 256]:
        return _SAME_TEXT
    if twins.step.malformed:
        return _SAME_MEANING if not written or said.is_rejection else 0
    same = said.step.answer == twins.step.answer and _made(said.step) == _made(twins.step)
    return _SAME_MEANING if same else 0


def _made(step: Step) -> list[tuple[str, object]]:
    """A client may give a bare input its parameter's name."""
    return [
        (call.tool, [*call.arguments.values()] if len(call.arguments) == 1 else call.arguments)
        for call in step.calls
    ]


def _after(twins: IdenticalExchanges, scratchpad: str) -> list[Json]:
    """The result in a stretch of text. It may hold any label, so it is found by position."""
    written = twins.reply["content"].strip()
    text = without_open_label(scratchpad)
    if written in text:
        return [{"role": "user", "content": _result_in(text[text.index(written) + len(written) :])}]
    return list(split_transcripts([{"role": "assistant", "content": text}]))[1:] or [
        {"role": "user", "content": _result_in(text)}
    ]


def _result_in(text: str) -> str:
    starts = (part.start for part in sections(text) if part.label == "observation")
    return text[next(starts, 0) :].strip()


def _loosely(message: Json) -> Step:
    return detect_dialect([message]).parse(message, None)


def _meaning(twins: IdenticalExchanges) -> str:
    return json.dumps([twins.reply["content"], twins.said.calls])


def _calls(message: Json, key: str) -> list[str]:
    found = []
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
        found.append(
            json.dumps([call.get(key), call["function"]["name"], arguments], sort_keys=True)
        )
    return sorted(found)
