"""What choosing among runs needs to know of each: a few hundred bytes, however long the run."""

import re
from array import array
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from rensa import RMinHash

from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory
from reactune.core.words import COMMON, terms, words
from reactune.store.tasks import question_key

PERMUTATIONS = 64

_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_NUMBER = re.compile(r"\d+")
_SHORT_ANSWER_WORDS = 8


class RunSignature(NamedTuple):
    length: tuple[int, int, int]
    """Masked steps, steps, and characters written by the model."""
    content: bytes
    """Equal for runs that say the same."""
    subject: bytes
    """Equal for runs that are about the same things."""
    signature: bytes
    """The MinHash of its pairs of words, the low 16 bits of each value."""
    task: bytes
    question: bytes
    group: bytes | None
    tools: tuple[str, ...]
    masks: tuple[str, ...]
    source: str


def card_of(run: Trajectory) -> RunSignature:
    steps, calls, asked = run.steps, run.calls, "\n".join(run.user_texts)
    arguments = dump([[call.tool, dict(sorted(call.arguments.items()))] for call in calls])
    answers = "\n".join(step.answer for step in steps if step.answer)
    thoughts = "\n".join(step.thought for step in steps)
    question = question_key(asked)
    said = words("\n".join([asked, thoughts, answers]))
    minhash = RMinHash(PERMUTATIONS, seed=1)
    minhash.update(list(map(" ".join, pairwise(["", *said, ""]))))
    results = (call.observation or "" for call in calls)
    masks = tuple(step.masked for step in steps if step.masked)
    return RunSignature(
        length=(len(masks), len(steps), len(thoughts) + len(arguments) + len(answers)),
        content=_digest(run.instructions, question, thoughts, arguments, answers, *results),
        subject=_digest(
            run.instructions, *words(arguments), *_subject(asked, answers, bool(calls))
        ),
        signature=array("H", array("I", minhash.digest()).tobytes())[::2].tobytes(),
        task=_digest(run.instructions, run.task_id or "", "" if run.task_id else question),
        question=_digest(question),
        group=_digest("group", run.group) if run.group else None,
        tools=tuple(sorted({call.tool for call in calls})),
        masks=masks,
        source=run.origin.name,
    )


def _subject(asked: str, answers: str, has_calls: bool) -> list[str]:
    """The question's names and numbers, its words that the answer takes up, and a short answer."""
    wanted, given = terms(asked), terms(answers)
    opening = next((word for word in words(asked[:200]) if word not in COMMON), "")
    named = {name.lower() for name in _NAME.findall(asked)} - COMMON - {opening}
    named.update(_NUMBER.findall(asked))
    if len(given) <= _SHORT_ANSWER_WORDS:
        # With no call and a short answer, nothing shows which of the words is the entity.
        return sorted(named | given | (set() if has_calls else wanted))
    return sorted(named | (wanted & given))


def _digest(*parts: str) -> bytes:
    return blake2b("\0".join(parts).encode(), digest_size=10).digest()
