"""Plain ReAct text: `Question:`, then thoughts, actions and observations, numbered or not."""

import re
from collections.abc import Iterator

from reactune.dialects.labels import sections
from reactune.importers.text_logs import QUESTION, STEP, runs_in, uncoloured
from reactune_serve.base.json_values import Json

NAME = "ReAct text"

# What follows is the harness's: the right answer, or a banner.
_AFTER_THE_RUN = re.compile(r"^(?:Correct answer:|[#=*]{10}|-{5,200} ?[A-Z]|-{20})", re.MULTILINE)
_STEP_LABELS = ("thought", "action", "finalanswer")


def matches(record: Json) -> bool:
    return _text(record) is not None


def conversations(record: Json) -> Iterator[list[Json]]:
    text = _text(record) or ""
    for run in list(runs_in(text, verbose=False)) or [text]:
        parts = sections(run)
        start = next((part.start for part in parts if part.label in _STEP_LABELS), len(run))
        label = QUESTION.match(run.lstrip())
        question = run[:start].lstrip()[label.end() if label else 0 :].strip()
        after = _AFTER_THE_RUN.search(run, max(parts[-1].start, start))
        steps = run[start : after.start() if after else None].strip()
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": steps}]
        yield messages if steps else messages[:1]


def _text(record: Json) -> str | None:
    texts = (uncoloured(value) for value in record.values() if isinstance(value, str))
    return next((text for text in texts if STEP.search(text)), None)
