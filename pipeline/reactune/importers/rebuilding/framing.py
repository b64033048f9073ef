"""Tells a run's question from its client's fixed prompt, with all the runs as evidence.

A run's `Framing` says which parts of its first request are that prompt.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reactune.core.trajectory import Framing, ToolSpec
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.rebuilding.graph import Link, Node
from reactune.prompts.prompt import count_leading_system, find_question_start
from reactune_serve.base.json_values import Json, dumps

_MAX_CLOSINGS = 64


class _Closing(NamedTuple):
    """The part of a prompt that follows the history, as a link shows it."""

    closing_text: str
    closing_messages: list[Json]


@dataclass(slots=True)
class _PromptEvidence:
    """What all the runs that start with one prompt show about it."""

    question_hashes: set[int] = field(default_factory=set)
    starts_without_turns: bool = False
    """True if a run with this prompt starts with no earlier reply, and so with no examples."""
    closings: dict[int, _Closing] = field(default_factory=dict)
    """Each different way in which the requests end."""
    guesser: SchemaGuesser = field(default_factory=SchemaGuesser)

    @property
    def has_several_questions(self) -> bool:
        return len(self.question_hashes) > 1


@dataclass(frozen=True, slots=True)
class PromptSplit:
    """One possible place where the prompt of a first request ends and its question starts."""

    message_count: int
    """How many whole messages the prompt has."""
    head_length: int
    """How many characters of the next message it has."""
    is_labelled: bool
    """True if a label such as `Question:` marks the place."""
    evidence: _PromptEvidence

    def find_framing(self, chat: Json, link: Link | None) -> Framing:
        """Return the parts of a run's first request, `chat`, that are its client's prompt.

        `link` leads to the run's second step, and shows how the prompt ends. A run of one step has
        none, so the other runs with the same prompt are used.
        """
        framing = Framing(messages=self.message_count, head=self.head_length)
        links: Sequence[Link | _Closing] = [link] if link else list(self.evidence.closings.values())
        for candidate in links:
            if _ends_with_closing(chat["messages"], candidate, self.message_count):
                framing.tail = candidate.closing_text
                framing.closing = len(candidate.closing_messages)
        return framing

    def is_question_certain(self) -> bool:
        """Return whether a label, or another run with this prompt, shows the question's start."""
        return self.is_labelled or self.evidence.has_several_questions

    def infer_tools(self) -> list[ToolSpec]:
        """Return the tools that answered runs with this prompt, with schemas to fit the calls."""
        return self.evidence.guesser.tools()


class FramingFinder:
    """The finder gathers evidence about the prompts of a recording, and then frames each run.

    Call `add_first_request` for every request that starts a run, then `add_run` for every run, and
    only then `choose_split`. A run is named by its *root*, the node of its first exchange.
    """

    def __init__(self) -> None:
        self._evidence: dict[int, _PromptEvidence] = defaultdict(_PromptEvidence)
        self._splits: dict[int, list[PromptSplit]] = {}

    def add_first_request(self, root: Node, chat: Json) -> None:
        """Note the places where the prompt of a run's first request may end."""
        messages = chat["messages"]
        splits = [self._add_split(chat, count_leading_system(messages))]
        if all(message["role"] != "assistant" for message in messages):
            splits[0].evidence.starts_without_turns = True
        if [message["role"] for message in messages[-2:]] == ["assistant", "user"]:
            # The earlier turns are examples, and part of the prompt, if other runs have them too.
            splits.append(self._add_split(chat, len(messages) - 1))
        self._splits[root.number] = splits

    def add_run(self, run: Sequence[Node]) -> None:
        """Note how the requests of a run end, and which calls its client accepted."""
        evidence = self.choose_split(run[0].number).evidence
        for node in run[1:]:
            link = node.link
            assert link
            closing = _Closing(link.closing_text, link.closing_messages)
            if any(closing) and len(evidence.closings) < _MAX_CLOSINGS:
                evidence.closings[hash(json.dumps(closing))] = closing
            if not (link.is_rejection or link.parent.calls_natively):  # That tool has a schema.
                evidence.guesser.add(link.parent.step.calls)

    def _add_split(self, chat: Json, message_count: int) -> PromptSplit:
        prompt_messages = chat["messages"][:message_count]
        text = chat["messages"][message_count]["content"]
        head_length, is_labelled = find_question_start(prompt_messages, text)
        prompt_key = hash(dumps([prompt_messages, text[:head_length], chat["tools"]]))
        evidence = self._evidence[prompt_key]
        if not evidence.has_several_questions:
            evidence.question_hashes.add(hash(text))
        return PromptSplit(message_count, head_length, is_labelled, evidence)

    def choose_split(self, root_number: int) -> PromptSplit:
        """Return where the prompt of a run's first request ends."""
        without_examples, *with_examples = self._splits[root_number]
        if without_examples.evidence.starts_without_turns:
            return without_examples
        for split in with_examples:
            if split.evidence.has_several_questions:
                return split
        return without_examples


def _ends_with_closing(messages: list[Json], link: Link | _Closing, question_index: int) -> bool:
    """Return whether the link has a closing, and the messages have it after their question."""
    if not (link.closing_text or link.closing_messages):
        return False
    closing_index = len(messages) - len(link.closing_messages)
    if closing_index <= question_index or messages[closing_index:] != link.closing_messages:
        return False
    last_text: str = messages[closing_index - 1]["content"]
    return last_text.endswith(link.closing_text)
