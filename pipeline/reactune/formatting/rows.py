"""Writes each run as one row of chat messages, in the student's dialect."""

from reactune.config.data import FormatSettings
from reactune.core.trajectory import Step, Trajectory, UserTurn, breaks_schema
from reactune.curation.filters.basics import incomplete
from reactune.dialects import Dialect, UnrepresentableError
from reactune.dialects.base import Tools
from reactune.dialects.conversation import write_turns
from reactune.dialects.thoughts import shorten_thought
from reactune_serve.base.json_values import Json


def to_row(run: Trajectory, dialect: Dialect, settings: FormatSettings, opening: Json) -> Json:
    """Return a run as one row, which ends with the last step that the student is trained on.

    `opening` is the run's preamble as the student sees it. The caller builds it, because many runs
    share one. A run that cannot be written raises `UnrepresentableError`.
    """
    if reason := incomplete(run):
        raise UnrepresentableError(reason)
    turns = [
        shorten_thought(turn, settings.thoughts) for turn in run.turns if not _was_retried(turn)
    ]
    messages = list(opening["messages"])
    thoughts: list[str] = []
    kept_messages = kept_thoughts = 0
    for rendered in write_turns(dialect, turns, run.tools):
        step = rendered.step
        if step is None:
            messages.append(rendered.message)
            continue
        is_target = _is_training_target(step, rendered.message, dialect, run.tools)
        messages.append(rendered.message | {"weight": int(is_target)})
        if dialect.native and not step.calls:
            thoughts.append("")  # A native answer has no place for a thought.
        else:
            thoughts.append(dialect.written_thought(step.thought))
        if is_target:
            kept_messages, kept_thoughts = len(messages), len(thoughts)
    if not kept_messages:
        raise UnrepresentableError("no_target")
    return opening | {"messages": messages[:kept_messages], "thoughts": thoughts[:kept_thoughts]}


def _was_retried(turn: UserTurn | Step) -> bool:
    """Return whether a turn is a malformed reply whose request was repeated, with no feedback."""
    return isinstance(turn, Step) and turn.malformed is not None and turn.malformed.feedback is None


def _is_training_target(step: Step, message: Json, dialect: Dialect, tools: Tools) -> bool:
    """Return whether to train on a step. One that breaks its tool's schema is context only."""
    if step.malformed or step.masked:
        return False
    if dialect.reads_back(message, step, tools):
        return True
    if breaks_schema(dialect.parse(message, tools)):
        return False
    raise UnrepresentableError("does_not_read_back")
