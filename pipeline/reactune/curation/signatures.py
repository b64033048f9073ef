"""A small summary of a run, by which runs are compared with each other.

A signature takes a few hundred bytes however long the run is, so those of a large log fit in
memory.
"""

import re
from array import array
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from rensa import RMinHash

from reactune.core.conversations import contained_keys, question_key
from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory
from reactune.core.words import CJK, COMMON, terms, words

_PERMUTATIONS = 64
_HASH_BYTES = 10
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_NUMBER = re.compile(r"\d+")
_PROMPT_VALUE = re.compile(
    r"\d{1,4}(?:[-/.:年月T]\d{1,4}){2,6}|\d{1,2}:\d\d"  # A date or a time.
    r"|(?:\d{1,2} )?(?<=[a-z\d,:] )[A-Z]\w+(?: [A-Z]\w+){0,3}(?: \d{1,2}\b)?"  # A name or a day.
    r"|\d{4,}"  # A year or an id.
    rf"|(?<=：)[{CJK}]{{2,4}}(?![{CJK}])"  # A Chinese name after its label.
)
_SHORT_ANSWER_TERMS = 8
_OPENING_CHARS = 200


class RunSignature(NamedTuple):
    """What deduplication, balancing and splitting need to know about one run."""

    length: tuple[int, int, int]
    """The masked steps, all steps, and the characters that the model wrote. Lower is better."""
    content_hash: bytes
    """Equal for runs with the same user turns, thoughts, calls, results and answers, and with
    instructions that differ only in names, dates and ids which the model did not repeat."""
    subject_hash: bytes
    """Equal for runs about the same things: the same arguments, names and numbers."""
    minhash: bytes
    """The MinHash of the run's pairs of words, with the low 16 bits of each value."""
    task_hash: bytes
    """Equal for runs of one task. Without a task id, the conversation identifies the task."""
    conversation_hash: bytes
    contained_hashes: tuple[bytes, ...]
    """The `conversation_hash` of each shorter conversation that this one contains."""
    group_hash: bytes | None
    tools: tuple[str, ...]
    """The names of the tools that the run calls."""
    mask_reasons: tuple[str, ...]
    """One reason for each masked step."""
    first_is_target: bool
    """Whether the student is trained on the run's first step."""
    origin_name: str
    """The model or the file that the run came from."""


Signatures = dict[int, RunSignature]
"""Signatures by run number, which is the position of the run in the input, counted from 0."""


def signature_of(run: Trajectory) -> RunSignature:
    """Compute the signature of a run that has passed the filters."""
    steps = run.steps
    calls = run.calls
    user_text = "\n".join(run.user_texts)
    question = question_key(user_text)
    thoughts = "\n".join(step.thought for step in steps)
    arguments = dump([[call.tool, dict(sorted(call.arguments.items()))] for call in calls])
    results = [call.observation or "" for call in calls]
    answers = "\n".join(step.answer for step in steps if step.answer)
    mask_reasons = tuple(step.masked for step in steps if step.masked)
    subject = _subject_terms(user_text, answers, has_calls=bool(calls))
    prompt = _prompt_identity(run.instructions, f"{thoughts}\n{arguments}\n{answers}")
    key = run.conversation_key
    if run.task_id:
        task_hash = _hash(run.instructions, run.task_id, "")
    else:
        task_hash = _hash(run.instructions, "", key)
    return RunSignature(
        length=(len(mask_reasons), len(steps), len(thoughts) + len(arguments) + len(answers)),
        content_hash=_hash(prompt, question, thoughts, arguments, answers, *results),
        subject_hash=_hash(prompt, *words(arguments), *sorted(subject)),
        minhash=_minhash("\n".join([user_text, thoughts, answers])),
        task_hash=task_hash,
        conversation_hash=_hash(key),
        contained_hashes=tuple(map(_hash, contained_keys(run.user_texts) - {key})),
        group_hash=_hash("group", run.group) if run.group else None,
        tools=tuple(sorted({call.tool for call in calls})),
        mask_reasons=mask_reasons,
        first_is_target=not steps[0].masked,
        origin_name=run.origin.name,
    )


def with_first_step_masked(signature: RunSignature, reason: str) -> RunSignature:
    """Return the signature that a run has once its first step is masked."""
    masked, steps, characters = signature.length
    return signature._replace(
        length=(masked + 1, steps, characters),
        mask_reasons=(reason, *signature.mask_reasons),
        first_is_target=False,
    )


def minhash_similarity(first: bytes, second: bytes) -> float:
    """Estimate the share of word pairs that two runs have in common, from their MinHashes."""
    pairs = zip(memoryview(first).cast("H"), memoryview(second).cast("H"), strict=True)
    return sum(a == b for a, b in pairs) / _PERMUTATIONS


def _prompt_identity(instructions: str, written: str) -> str:
    """Return the instructions without their names, dates and ids, except those in `written`.

    A value that the model repeated makes the run a different example: it teaches to read the value.
    """
    fixed_text, value_words = _split_off_values(instructions)
    if not value_words:
        return fixed_text
    return " ".join([fixed_text, *sorted(value_words.intersection(words(written)))])


@lru_cache(maxsize=64)
def _split_off_values(instructions: str) -> tuple[str, frozenset[str]]:
    values = " ".join(_PROMPT_VALUE.findall(instructions))
    return _PROMPT_VALUE.sub("_", instructions), frozenset(words(values))


def _minhash(text: str) -> bytes:
    minhash = RMinHash(_PERMUTATIONS, seed=1)
    word_pairs = pairwise(["", *words(text), ""])
    minhash.update(list(map(" ".join, word_pairs)))
    # Read each 32-bit value as two halves of 16 bits, and keep the low half.
    halves = array("H", array("I", minhash.digest()).tobytes())
    return halves[::2].tobytes()


def _subject_terms(user_text: str, answers: str, has_calls: bool) -> set[str]:
    """Return the words that show what a run is about.

    These are the names and numbers in the question, and either the whole of a short answer or the
    words that a long answer shares with the question.
    """
    question_terms = terms(user_text)
    answer_terms = terms(answers)
    # The first real word may have a capital only because it starts the request.
    opening = words(user_text[:_OPENING_CHARS])
    first_word = next((word for word in opening if word not in COMMON), "")
    subject = {name.lower() for name in _NAME.findall(user_text)} - COMMON - {first_word}
    subject.update(_NUMBER.findall(user_text))
    if len(answer_terms) > _SHORT_ANSWER_TERMS:
        return subject | (question_terms & answer_terms)
    if has_calls:
        return subject | answer_terms
    # With no call and a short answer, nothing shows which word of the question is the entity.
    return subject | answer_terms | question_terms


def _hash(*parts: str) -> bytes:
    return blake2b("\0".join(parts).encode(), digest_size=_HASH_BYTES).digest()
