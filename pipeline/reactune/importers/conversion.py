"""Turns one record that holds whole runs into trajectories."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.core.json_values import as_text, fingerprint
from reactune.core.trajectory import Origin, Outcome, Step, Trajectory, UserTurn
from reactune.dialects.base import Tools
from reactune.dialects.messages import (
    RECORD_ERRORS,
    BadRecordError,
    Transcript,
    describe_error,
    detect_dialect,
    outcome_of,
    read_messages,
)
from reactune.dialects.schemas import read_tools
from reactune.dialects.transcript import split_transcripts
from reactune.importers.forms import find_form, with_usual_keys
from reactune.importers.hermes import strip_hermes_markup
from reactune.importers.mapping import FieldPaths, apply_field_paths, list_keys
from reactune.importers.rejects import Reject
from reactune.importers.shapes import extract_text
from reactune.store.entries import Entry
from reactune.store.trajectories import is_trajectory
from reactune_serve.base.errors import first_problem
from reactune_serve.base.json_values import Json


def convert_record(
    entry: Entry, path: Path, fields: FieldPaths, tools: Tools = None
) -> list[Trajectory] | Reject:
    """Return the runs in one record of `path`, or a reject that says why it cannot be read.

    `fields` is the user's `logs.fields`. `tools` is for a record that lists none of its own. If it
    is given, a call that does not fit the tools becomes a malformed step.
    """
    decoded = entry.decoded()
    if decoded.problem:
        return Reject(str(path), entry.line, decoded.problem, item=entry.item)
    try:
        return list(_read_runs(decoded.value, path, entry, fields, tools))
    except ValidationError as error:
        return Reject(str(path), entry.line, first_problem(error), item=entry.item)
    except RECORD_ERRORS as error:
        return Reject(str(path), entry.line, describe_error(error), item=entry.item)


def _read_runs(
    value: Any, path: Path, entry: Entry, fields: FieldPaths, default_tools: Tools
) -> Iterator[Trajectory]:
    record = _as_object(value)
    if is_trajectory(record):
        yield Trajectory.model_validate(record)
        return
    if fields:
        record = apply_field_paths(record, fields)
    form = find_form(record)
    if form is None:
        raise BadRecordError(f"no known form has the keys {list_keys(record)}")
    conversations = list(form.read_conversations(record))
    if not conversations:
        raise BadRecordError("the record holds no run of an agent")
    record = with_usual_keys(record, form)
    for index, conversation in enumerate(conversations):
        messages, prompt_tools = strip_hermes_markup(_add_system_prompt(conversation, record))
        tools = default_tools
        if schemas := record.get("tools") or record.get("functions") or prompt_tools:
            tools = read_tools(schemas)
        messages = list(split_transcripts(messages))
        dialect = detect_dialect(messages)
        transcript = read_messages(messages, dialect, tools, lenient=default_tools is None)
        first_turn = _find_first_user_turn(transcript)
        if not first_turn.text:
            first_turn.text = _read_field(record, "question", "input", "query") or ""
        yield Trajectory(
            id=_make_run_id(path, entry, index, messages),
            task_id=_read_field(record, "task_id"),
            group=_read_group(record),
            sample=_read_sample(record),
            instructions=transcript.instructions,
            tools=list(tools or ()),
            turns=transcript.turns,
            outcome=_read_outcome(record, transcript),
            origin=Origin(
                kind="import",
                name=path.name,
                dialect=transcript.dialect.name,
                line=entry.line,
                id=_read_field(record, "id", "run_id", "trace_id", "session_id"),
            ),
        )


def _as_object(value: Any) -> Json:
    """Return the record as an object. A bare list of messages gets the key of its form."""
    if isinstance(value, dict):
        return value
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        raise BadRecordError("the record is not a JSON object")
    if "from" in value[0]:
        return {"conversations": value}
    return {"messages": value}


def _add_system_prompt(messages: list[Json], record: Json) -> list[Json]:
    """Put the record's system prompt first, unless the messages start with one."""
    system = extract_text(record.get("system") or record.get("instructions"))
    has_system = bool(messages) and messages[0]["role"] == "system"
    if has_system or not system:
        return messages
    return [{"role": "system", "content": system}, *messages]


def _find_first_user_turn(transcript: Transcript) -> UserTurn:
    """Return the user's first turn, and refuse a transcript in which only one side speaks."""
    user_turns = [turn for turn in transcript.turns if isinstance(turn, UserTurn)]
    if not user_turns or len(user_turns) == len(transcript.turns):
        raise BadRecordError("the record lacks a user's question or an assistant's reply")
    return user_turns[0]


def _make_run_id(path: Path, entry: Entry, index: int, messages: list[Json]) -> str:
    position = f"{path.name} {entry.line}"
    if entry.item:
        position += f".{entry.item}"
    # The lengths tell files of one name apart, and give away nothing that is redacted.
    lengths = [len(message["content"] or "") for message in messages]
    return fingerprint(f"{position} {index} {lengths}")


def _read_outcome(record: Json, transcript: Transcript) -> Outcome:
    """Return the record's own label or, without one, the outcome that the transcript shows."""
    label = _read_field(record, "outcome", "success", "reward")
    if label is not None:
        return outcome_of(label)
    last_turn = transcript.turns[-1]
    lacks_answer = isinstance(last_turn, Step) and last_turn.answer is None
    # A text dialect ends well only with an answer. Native calls may also end in a hand-over.
    if transcript.outcome == "unverified" and lacks_answer and not transcript.dialect.native:
        return "failure"
    return transcript.outcome


def _read_group(record: Json) -> str | None:
    if group := _read_field(record, "group"):
        return group
    if task_id := _read_field(record, "task_id"):
        return f"task {task_id}"
    return None


def _read_sample(record: Json) -> int:
    sample = record.get("trial", record.get("sample"))
    if type(sample) is int:  # isinstance would accept a bool.
        return sample
    return 0


def _read_field(record: Json, *names: str) -> str | None:
    """Return, as text, the first of the named fields that has a value."""
    for name in names:
        if record.get(name) not in (None, ""):
            return as_text(record[name])
    return None
