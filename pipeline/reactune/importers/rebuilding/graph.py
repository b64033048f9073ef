"""Defines the graph of a recording: a node for each exchange, linked to what it continues.

The graph holds replies and results, but no requests. A request repeats the whole run before it, so
the requests of a large recording would not fit in memory. Nor would the whole graph: a *family* is
the part of it that starts with one first request, and only one family is loaded at a time.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects import Dialect
from reactune.dialects.labels import sections
from reactune.dialects.messages import (
    REJECTION,
    asks_to_retry,
    calls_finishing_tool,
    detect_dialect,
    rejects_answer,
)
from reactune.importers.rebuilding.records import Location
from reactune.prompts.scratchpads import break_after_empty_thought
from reactune_serve.base.json_values import Json


@dataclass
class ComparableMessage:
    """This wraps a message that is compared with many others, and computes each view of it once."""

    message: Json

    @cached_property
    def calls(self) -> list[str]:
        """Return the native calls as sorted JSON texts, without their ids."""
        return _serialise_calls(self.message, "type")

    @cached_property
    def calls_with_ids(self) -> list[str]:
        """Return the native calls as sorted JSON texts, with their ids."""
        return _serialise_calls(self.message, "id")

    @cached_property
    def compact_text(self) -> str:
        """Return the text without any white space."""
        return "".join(self.message["content"].split())

    @cached_property
    def step(self) -> Step:
        """Return the text parsed as a reply, in whichever dialect it seems to be."""
        return _parse_in_any_dialect(self.message["content"])

    @cached_property
    def is_rejection(self) -> bool:
        """Return whether the result in the text says that the client could not use a reply."""
        return bool(REJECTION.match(extract_result(self.message["content"])))


class Setup(NamedTuple):
    """The setup of a request is its API path, model, system messages and tools."""

    key: int
    """A hash without the digits of the system messages, where some clients write the time."""
    system_key: int
    """A hash of the system messages alone, without their digits."""
    has_tools: bool


@dataclass(eq=False)
class IdenticalExchanges:
    """This groups the exchanges with the same request and reply, but for digits in the prompt.

    Nothing can tell them apart, so a later request is linked to the group and not to one of them.
    """

    id: int
    """The number of its first exchange."""
    family: int
    setup: Setup
    dialect: Dialect
    reply: Json
    keys: list[int] = field(default_factory=list)
    """While linking: the keys under which later requests find it."""
    free_members: int = 0
    """While linking: how many more clients got the reply than have continued it."""
    members: list["Node"] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)
    """The exchanges whose requests continue this reply."""

    @property
    def calls_natively(self) -> bool:
        """Return whether the reply calls a tool of the request. This needs no parsing."""
        return self.setup.has_tools and self.dialect.native and bool(self.reply.get("tool_calls"))

    @cached_property
    def step(self) -> Step:
        """Return the reply, parsed."""
        return self.dialect.parse(self.reply, None)

    @cached_property
    def comparable_reply(self) -> ComparableMessage:
        """Return the reply, ready to be compared with the text of later requests."""
        return ComparableMessage(self.reply)


@dataclass(frozen=True)
class Link:
    """A link says which reply a request continues, and what the request added after it."""

    parent: IdenticalExchanges
    following: list[Json]
    """The messages that came after the reply: its results, or the user's next turn."""
    closing_text: str
    """The end of a message that closes both the earlier request and this one."""
    closing_messages: list[Json]
    """The whole messages that close both requests."""
    ambiguous: bool = False
    """True if a different reply fits the request equally well."""
    known_rejection: bool | None = None
    """`is_rejection`, if it has been worked out before."""

    @cached_property
    def is_rejection(self) -> bool:
        """Return whether the client could not use the parent's reply.

        An observation after an answer counts too: the client did not take it for an answer.
        """
        if self.known_rejection is not None:
            return self.known_rejection
        if (
            self.following
            and not self.parent.calls_natively
            and self.parent.step.answer is not None
        ):
            return rejects_answer(self.following[0], self.parent.dialect)
        text = self._get_following_text()
        if asks_to_retry(text) and calls_finishing_tool(self.parent.step):
            return True
        return bool(REJECTION.match(text))

    def hides_a_step(self, tools: Sequence[ToolSpec]) -> bool:
        """Return whether the result holds a call of one of `tools` and that call's result.

        This happens when an exchange between the two linked ones was not recorded.
        """
        if "action" not in self._get_following_text().lower():
            return False
        text = break_after_empty_thought(self._get_following_text())
        parts = sections(text)
        action_start = next((part.start for part in parts if part.label == "action"), None)
        if action_start is None:
            return False
        if not any(part.label == "observation" and part.start > action_start for part in parts):
            return False
        tool_names = {tool.name for tool in tools}
        return any(
            call.tool in tool_names for call in _parse_in_any_dialect(text[action_start:]).calls
        )

    def _get_following_text(self) -> str:
        if not self.following:
            return ""
        text: str = self.following[0]["content"]
        return text


@dataclass(eq=False)
class Node:
    """A node stands for one exchange, and has the number and the location of its record."""

    number: int
    location: Location
    request_key: int
    """A hash of the request. A retry has the same key as the request that it repeats."""
    system_key: int
    """A hash of the system messages, with their digits."""
    group: IdenticalExchanges
    link: Link | None
    """None if the request continues no earlier reply, and so starts a run."""
    delivered: bool
    """True if the whole reply reached the client."""
    flags: list[str] = field(default_factory=list)
    """What is uncertain about the exchange. These go into its run's `ambiguous` field."""
    is_shared: bool = False
    """True if different requests continue its reply, so that several runs may have it."""


def extract_result(text: str) -> str:
    """Return the text from its first `Observation` label on, or all of it if it has none."""
    for part in sections(text):
        if part.label == "observation":
            return text[part.start :].strip()
    return text.strip()


def _parse_in_any_dialect(text: str) -> Step:
    message = {"role": "assistant", "content": text}
    return detect_dialect([message]).parse(message, None)


def _serialise_calls(message: Json, extra_key: str) -> list[str]:
    """Return each call's `extra_key`, name and arguments as JSON, so that equal calls are equal."""
    texts = []
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
        parts = [call.get(extra_key), call["function"]["name"], arguments]
        texts.append(json.dumps(parts, sort_keys=True))
    return sorted(texts)
