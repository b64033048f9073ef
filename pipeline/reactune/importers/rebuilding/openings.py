"""Tells a run's question from its client's prompt, with all the runs of a recording as evidence."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.core.trajectory import Framing, ToolSpec
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.rebuilding.linking import Link, Node
from reactune.prompts.prompt import find_head, leading_system
from reactune_serve.base.json_values import Json

_MAX_ENDINGS = 64


@dataclass
class _Evidence:
    questions: set[int] = field(default_factory=set)
    endings: dict[int, Link] = field(default_factory=dict)
    guesser: SchemaGuesser = field(default_factory=SchemaGuesser)


@dataclass(frozen=True)
class _Reading:
    messages: int
    head: int
    labelled: bool
    evidence: _Evidence


class Openings:
    def __init__(self) -> None:
        self._evidence: dict[int, _Evidence] = defaultdict(_Evidence)
        self._readings: dict[Node, list[_Reading]] = {}

    def add(self, root: Node, chat: Json) -> None:
        messages = chat["messages"]
        counts = [leading_system(messages)]
        if [message["role"] for message in messages[-2:]] == ["assistant", "user"]:
            counts.append(len(messages) - 1)  # Earlier turns are examples if other runs have them.
        self._readings[root] = []
        for count in counts:
            text = messages[count]["content"]
            head, labelled = find_head(messages[:count], text)
            key = hash(json.dumps([messages[:count], text[:head], chat["tools"]]))
            self._evidence[key].questions.add(hash(text))
            self._readings[root].append(_Reading(count, head, labelled, self._evidence[key]))

    def learn(self, run: Sequence[Node]) -> None:
        evidence = self._reading(run[0]).evidence
        for node in run[1:]:
            assert node.link
            if len(evidence.endings) < _MAX_ENDINGS:
                evidence.endings[hash(json.dumps([node.link.tail, node.link.closing]))] = node.link
            if not node.link.rejected:
                evidence.guesser.add(node.link.twins.step.calls)

    def framing(self, root: Node, chat: Json, link: Link | None) -> tuple[Framing, bool]:
        """Also whether the question's start is certain. `link` leads to the run's second step."""
        reading, messages = self._reading(root), chat["messages"]
        framing = Framing(messages=reading.messages, head=reading.head)
        for known in [link] if link else reading.evidence.endings.values():
            end = len(messages) - len(known.closing)
            fits = end > reading.messages and messages[end:] == known.closing
            if (
                fits
                and (known.tail or known.closing)
                and messages[end - 1]["content"].endswith(known.tail)
            ):
                framing.tail, framing.closing = known.tail, len(known.closing)
        return framing, reading.labelled or len(reading.evidence.questions) > 1

    def called_tools(self, root: Node) -> list[ToolSpec]:
        """The tools that runs with this prompt got a result from, with schemas to fit the calls."""
        return self._reading(root).evidence.guesser.tools()

    def _reading(self, root: Node) -> _Reading:
        plain, *with_examples = self._readings[root]
        return next((r for r in with_examples if len(r.evidence.questions) > 1), plain)
