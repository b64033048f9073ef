"""Writes each step that the teacher took in place of the student's as a preference pair."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from reactune.agent.escalation import comparison_key
from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.core.trajectory import Step, Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.formatting.batches import Formatter
from reactune.prompts.clients import client_of
from reactune.prompts.student_view import StudentView
from reactune.prompts.translation import to_terse
from reactune.redaction import Redactor
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape
from reactune_serve.model.manifest import AgentProfile
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.requests import as_chat


def write_pairs(curated: Path, output: Path, config: Config, agent: AgentProfile) -> int:
    """Write the preference pairs of the curated runs to `output`, and return their number.

    A pair is a chat example that ends with the teacher's step, plus the student's as `rejected`.
    """
    view = StudentView.of_student(agent)
    formatter = Formatter(
        curated, config.student_dialect, config.format, view, Redactor(frozenset())
    )
    rows = [row for run in read_trajectories(curated) for row in _make_pairs(run, formatter)]
    with atomic_file(output) as file:
        file.writelines(dump(row) + "\n" for row in rows)
    return len(rows)


def _make_pairs(run: Trajectory, formatter: Formatter) -> Iterator[Json]:
    recorded = formatter.dialect == RECORDED
    dialect = get_dialect(str(run.origin.dialect) if recorded else formatter.dialect)
    for index, step in enumerate(run.turns):
        if not isinstance(step, Step) or step.masked or not step.exchange:
            continue
        student_reply = (step.exchange.escalation or {}).get("student_reply")
        if not student_reply:
            continue
        if comparison_key(dialect.parse(student_reply, None)) == comparison_key(step):
            continue  # A step can be right and still be escalated.
        if not (recorded or dialect.native):  # A text dialect makes one call at a time.
            step = step.model_copy(update={"calls": step.calls[:1]})
        with suppress(UnrepresentableError):
            run_so_far = run.model_copy(update={"turns": [*run.turns[:index], step]})
            message = student_reply | {"role": "assistant"}
            (rejected,) = as_chat(CHAT, {"messages": [message]})["messages"]
            last_row, match = formatter.rows(run_so_far)[-1]
            if match and match.prompt.terse:
                (rejected,) = to_terse([rejected], client_of(match.prompt))
            yield last_row | {"rejected": escape(rejected)}
