"""Turns one record that holds whole runs into trajectories."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.core.json_values import as_text, fingerprint
from reactune.core.trajectory import Origin, Step, Trajectory, UserTurn
from reactune.dialects.base import Tools
from reactune.dialects.messages import (
    UNREADABLE,
    BadRecordError,
    cause_of,
    detect_dialect,
    outcome_of,
    read_messages,
)
from reactune.dialects.schemas import read_tools
from reactune.dialects.transcript import split_transcripts
from reactune.importers.forms import FORMS
from reactune.importers.hermes import without_markup
from reactune.importers.mapping import Fields, remap
from reactune.importers.rejects import Reject
from reactune.importers.shapes import text_of
from reactune.store.entries import Entry
from reactune.store.trajectories import is_trajectory
from reactune_serve.base.errors import first_problem
from reactune_serve.base.json_values import Json

OUTCOME_FIELDS = ("outcome", "success", "reward")


def convert(
    entry: Entry, path: Path, fields: Fields, tools: Tools = None
) -> list[Trajectory] | Reject:
    """With `tools`, a call that does not fit them is a malformed step."""
    line, record, problem, *_ = entry.decoded()
    try:
        if problem:
            raise BadRecordError(problem)
        return list(_runs(record, path, entry, fields, tools))
    except ValidationError as error:
        return Reject(str(path), line, first_problem(error), item=entry.item)
    except UNREADABLE as error:
        return Reject(str(path), line, cause_of(error), item=entry.item)


def _runs(
    record: Any, path: Path, entry: Entry, fields: Fields, given: Tools
) -> Iterator[Trajectory]:
    place = f"{path.name} {entry.line}" + (f".{entry.item}" if entry.item else "")
    if isinstance(record, list) and record and isinstance(record[0], dict):
        record = {"conversations" if "from" in record[0] else "messages": record}
    if not isinstance(record, dict):
        raise BadRecordError("the record is not a JSON object")
    if is_trajectory(record):
        yield Trajectory.model_validate(record)
        return
    record = remap(record, fields) if fields else record
    form = next((form for form in FORMS if form.matches(record)), None)
    if form is None:
        raise BadRecordError(f"no known form has the keys {', '.join(list(record)[:8])}")
    conversations = list(form.conversations(record))
    if not conversations:
        raise BadRecordError("the record holds no run of an agent")
    for index, listed in enumerate(conversations):
        messages, prompted = without_markup(_with_system(listed, record))
        stated = record.get("tools") or record.get("functions") or prompted
        tools = read_tools(stated) if stated else given
        messages = list(split_transcripts(messages))
        read = read_messages(messages, detect_dialect(messages), tools, lenient=given is None)
        asked = [turn for turn in read.turns if isinstance(turn, UserTurn)]
        if not asked or len(asked) == len(read.turns):
            raise BadRecordError("the record lacks a user's question or an assistant's reply")
        asked[0].text = asked[0].text or _field(record, "question", "input", "query") or ""
        label = _field(record, *OUTCOME_FIELDS)
        last = read.turns[-1]
        # A text dialect has one way to end well, whereas native calls may end in a hand-over.
        if not read.dialect.native and isinstance(last, Step) and last.answer is None:
            read.outcome = "failure" if read.outcome == "unverified" else read.outcome
        task, sample = _field(record, "task_id"), record.get("trial", record.get("sample"))
        yield Trajectory(
            # The lengths tell files of one name apart, and give away nothing that is redacted.
            id=fingerprint(f"{place} {index} {[len(m['content'] or '') for m in messages]}"),
            task_id=task,
            group=_field(record, "group") or (task and f"task {task}"),
            sample=sample if type(sample) is int else 0,
            instructions=read.instructions,
            tools=list(tools or ()),
            turns=read.turns,
            outcome=read.outcome if label is None else outcome_of(label),
            origin=Origin(
                kind="import",
                name=path.name,
                dialect=read.dialect.name,
                line=entry.line,
                id=_field(record, "id", "run_id", "trace_id", "session_id"),
            ),
        )


def _with_system(messages: list[Json], record: Json) -> list[Json]:
    system = text_of(record.get("system") or record.get("instructions"))
    has_one = messages and messages[0]["role"] == "system"
    return (
        [{"role": "system", "content": system}, *messages] if system and not has_one else messages
    )


def _field(record: Json, *names: str) -> str | None:
    return next((as_text(record[n]) for n in names if record.get(n) not in (None, "")), None)
