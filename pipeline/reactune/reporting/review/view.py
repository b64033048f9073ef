"""Describes conversations as JSON for the review page.

It leaves out who wrote a reply, and what the judge or feedback said. Each would sway the person.
"""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress

from reactune.core.json_values import dump
from reactune.core.trajectory import Step, Trajectory, UserTurn, with_history
from reactune.store.labels import Label, LabelFile, reply_keys
from reactune_serve.base.json_values import Json

_MAX_FOLDED_CHARACTERS = 20_000
_MAX_TITLE_CHARACTERS = 120


def conversation(subject: str, runs: Sequence[Trajectory], labels: LabelFile) -> Json:
    """Return the runs of a conversation, with the person's labels on them."""
    label, on_replies = labels.latest("conversation").get(subject), labels.latest("reply")
    described = []
    for run in runs:
        keys = {id(step): key for step, key in zip(run.steps, reply_keys(run), strict=True)}
        turns = []
        for turn in with_history(run.turns):
            turns.append(_describe_turn(turn))
            if key := keys.get(id(turn)):
                turns[-1] |= {"reply": key, **_describe_label(on_replies.get(key))}
        described.append({"instructions": _shorten(run.instructions), "turns": turns})
    return {"subject": subject, "runs": described, "mark": label.mark if label else None}


def pair(subject: str, run: Trajectory, replies: Sequence[Step], choice: str | None) -> Json:
    """Return a run up to its last step, and two `replies` that could be that step."""
    turns = [_describe_turn(turn) for turn in with_history(run.turns[:-1])]
    return {
        "subject": subject,
        "runs": [{"instructions": _shorten(run.instructions), "turns": turns}],
        # A student may write no thought, so a thought would give the teacher away.
        "replies": [_describe_turn(step) | {"thought": ""} for step in replies],
        "choice": choice,
    }


def title(runs: Sequence[Trajectory]) -> str:
    """Return the start of what the user said."""
    said = " / ".join(runs[0].user_texts) if runs else ""
    return said[:_MAX_TITLE_CHARACTERS]


def searchable(text: str) -> str:
    """Return a text without the differences that a search ignores: case, width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_of(runs: Sequence[Trajectory]) -> str:
    """Return all that was said and called in some runs, in the form that a search compares."""
    return searchable("\n".join(text for run in runs for text in _texts(run)))


def _texts(run: Trajectory) -> Iterator[str]:
    for turn in with_history(run.turns):
        if isinstance(turn, UserTurn):
            yield turn.text
            continue
        yield _readable(turn.answer or "")
        for call in turn.calls:
            yield from (call.tool, dump(call.arguments), _readable(call.observation or ""))


def _describe_turn(turn: UserTurn | Step) -> Json:
    if isinstance(turn, UserTurn):
        return {"user": turn.text, "context": _shorten(turn.context)}
    calls = [
        {
            "tool": call.tool,
            "arguments": dump(call.arguments),
            "result": call.observation and _shorten(_readable(call.observation)),
            "failed": call.failed,
        }
        for call in turn.calls
    ]
    return {
        "thought": _shorten(turn.thought),
        "calls": calls,
        "answer": turn.answer and _readable(turn.answer),
        "malformed": turn.malformed.text if turn.malformed else None,
    }


def _describe_label(label: Label | None) -> Json:
    if label is None or label.correction is None:
        return {"mark": label.mark if label else None, "correction": None}
    step = Step(answer=label.correction.answer, calls=label.correction.calls)
    return {"mark": label.mark, "correction": _describe_turn(step)}


def _readable(text: str) -> str:
    """Write JSON with even spacing, and with Chinese as it reads instead of as escapes."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            rewritten = dump(json.loads(text))
            rewritten.encode()  # An escape may be half of a surrogate pair.
            return rewritten
    return text


def _shorten(text: str) -> str:
    if len(text) <= _MAX_FOLDED_CHARACTERS:
        return text
    return f"{text[:_MAX_FOLDED_CHARACTERS]} [… +{len(text) - _MAX_FOLDED_CHARACTERS:,}]"
