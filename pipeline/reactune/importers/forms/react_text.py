"""Reads plain ReAct text: a question, then thoughts, actions and observations, numbered or not."""

import re
from collections.abc import Iterator

from reactune.dialects.labels import sections
from reactune.importers.outcome_fields import find_outcome
from reactune.importers.text_logs import QUESTION_LABEL, STEP_LABEL, split_text, strip_colours
from reactune_serve.base.json_values import Json

NAME = "ReAct text"

# After a run, the program that tested the agent may print the right answer, or a banner.
_HARNESS_OUTPUT = re.compile(r"^(?:Correct answer:|[#=*]{10}|-{5,200} ?[A-Z]|-{20})", re.MULTILINE)
_STEP_SECTIONS = ("thought", "action", "finalanswer")
_RUN_START_LENGTH = 200


def matches(record: Json) -> bool:
    """Return whether a text in the record has an `Action:` or a `Final Answer:` line."""
    return bool(_find_log_text(record))


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield each run in the text as a question and one assistant message with all its steps."""
    text = _find_log_text(record)
    runs = list(split_text(text, is_langchain=False))
    prompt = ""
    if len(runs) > 1 and _is_about_one_run(record, runs[-1]):
        prompt = text[: text.rfind(runs[-1].strip()[:_RUN_START_LENGTH])].strip()
        runs = runs[-1:]
    for run in runs or [text]:
        question, steps = _split_question_from_steps(run)
        messages = [{"role": "system", "content": prompt}] if prompt else []
        messages.append({"role": "user", "content": question})
        if steps:
            messages.append({"role": "assistant", "content": steps})
        yield messages


def _is_about_one_run(record: Json, last_run: str) -> bool:
    """Return whether the earlier runs in the text are a prompt's examples.

    They are if the record names the last run's question, or gives one outcome.
    """
    question, _ = _split_question_from_steps(last_run)
    names_question = any(isinstance(v, str) and v.strip() == question for v in record.values())
    return names_question or find_outcome(record).outcome is not None


def _find_log_text(record: Json) -> str:
    for value in record.values():
        if isinstance(value, str):
            text = strip_colours(value).replace("\r\n", "\n")
            if STEP_LABEL.search(text):
                return text
    return ""


def _split_question_from_steps(run: str) -> tuple[str, str]:
    parts = sections(run)
    steps_start = next((part.start for part in parts if part.label in _STEP_SECTIONS), len(run))
    steps_end = len(run)
    if harness_output := _HARNESS_OUTPUT.search(run, max(parts[-1].start, steps_start)):
        steps_end = harness_output.start()
    question = run[:steps_start].lstrip()
    if label := QUESTION_LABEL.match(run.lstrip()):
        question = question[label.end() :]
    return question.strip(), run[steps_start:steps_end].strip()
