"""Turns one record that holds whole runs into trajectories."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from reactune.config.data import LogSettings
from reactune.core.json_values import as_text, fingerprint
from reactune.core.trajectory import Origin, Outcome, Step, ToolSpec, Trajectory, UserTurn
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
from reactune.importers.forms import TEXT_FORMS, find_form, with_usual_keys
from reactune.importers.hermes import strip_hermes_markup
from reactune.importers.mapping import apply_field_paths, apply_roles, builds_messages, list_keys
from reactune.importers.misreads import refuse_misread
from reactune.importers.nesting import find_run_records
from reactune.importers.outcome_fields import GRADES, FoundOutcome, find_outcome
from reactune.importers.rejects import Reject
from reactune.importers.relabelling import with_usual_labels
from reactune.importers.shapes import decode_if_json, extract_text
from reactune.importers.shapes.keys import pick, plain_fields, plain_name
from reactune.importers.text_calls import read_text_calls
from reactune.importers.tidying import join_split_replies, mark_results, separate_prompt
from reactune.store.entries import Entry
from reactune.store.trajectories import is_trajectory
from reactune_serve.base.errors import first_problem
from reactune_serve.base.json_values import Json

_FINISHING_TOOL = re.compile(r"finish|finalanswer|submitanswer|attemptcompletion")
_ANSWER_KEYS = ("finalanswer", "answer", "result", "message", "response", "summary", "input")
_ANSWER_DETAILS = ("returntype", "taskcompleted", "success", "status", "command", "thought")
_TOOLS_KEYS = ("tooldefinitions", "availabletools", "toolschemas", "function", "tools")


class ConvertedRun(NamedTuple):
    """A run, and how its record gave the outcome."""

    run: Trajectory
    found: FoundOutcome


def convert_record(
    entry: Entry, path: Path, settings: LogSettings, tools: Tools = None
) -> Iterator[ConvertedRun | Reject]:
    """Yield the runs in one record of `path`, and a reject for each that cannot be read.

    `tools` is for a record that lists none of its own. If it is given, a call that does not fit the
    tools becomes a malformed step.
    """
    decoded = entry.decoded()
    if decoded.problem:
        yield Reject(str(path), entry.line, decoded.problem, item=entry.item)
        return
    reader = _RecordReader(entry, path, settings, tools)
    try:
        records = _split_record(decoded.value, settings)
    except RECORD_ERRORS as error:
        yield reader.reject(error)
        return
    for number, record in enumerate(records, start=1):
        try:
            yield from list(reader.read_runs(record))
        except RECORD_ERRORS as error:
            yield reader.reject(error, f"in its run {number}, " if len(records) > 1 else "")


def _split_record(value: Any, settings: LogSettings) -> list[Json]:
    record = _as_object(value)
    if is_trajectory(record) or builds_messages(settings.fields):
        return [record]
    return find_run_records(record)


@dataclass
class _RecordReader:
    """Reads the runs of one entry of a log."""

    entry: Entry
    path: Path
    settings: LogSettings
    default_tools: Tools
    _run_count: int = 0

    def reject(self, error: Exception, place: str = "") -> Reject:
        cause = describe_error(error)
        if isinstance(error, ValidationError):
            cause = first_problem(error)
        return Reject(str(self.path), self.entry.line, place + cause, item=self.entry.item)

    def read_runs(self, record: Json) -> Iterator[ConvertedRun]:
        if is_trajectory(record):
            yield ConvertedRun(Trajectory.model_validate(record), FoundOutcome())
            return
        if self.settings.fields:
            record = apply_field_paths(record, self.settings.fields)
        if self.settings.roles:
            record = apply_roles(record, self.settings.roles)
        form = find_form(record)
        if form is None:
            raise BadRecordError(f"no known form has the keys {list_keys(record)}")
        conversations = list(form.read_conversations(record))
        if not conversations:
            raise BadRecordError("the record holds no run of an agent")
        record = with_usual_keys(record, form)
        found = self._find_outcome(record)
        for conversation in conversations:
            run = self._read_run(record, conversation, answer_is_due=form in TEXT_FORMS)
            run.outcome = found.outcome or run.outcome
            yield ConvertedRun(run, found)

    def _find_outcome(self, record: Json) -> FoundOutcome:
        if "outcome" not in self.settings.fields:
            return find_outcome(record)
        label = _read_field(record, "outcome")
        return FoundOutcome(None if label is None else outcome_of(GRADES.get(label, label)))

    def _read_run(self, record: Json, conversation: list[Json], answer_is_due: bool) -> Trajectory:
        conversation = _apply_loss_mask(conversation, record)
        messages, prompt_tools = strip_hermes_markup(_add_system_prompt(conversation, record))
        tools = _read_tools(record, prompt_tools) or self.default_tools
        messages = list(split_transcripts(with_usual_labels(messages)))
        run_id = _make_run_id(self.path, self.entry, self._run_count, messages)
        self._run_count += 1
        messages = separate_prompt(join_split_replies(messages))
        declared = [tool.name for tool in tools or ()]
        messages = mark_results(read_text_calls(messages, self.settings.text_calls, declared))
        lenient = self.default_tools is None
        transcript = read_messages(messages, detect_dialect(messages), tools, lenient=lenient)
        first_turn = _find_first_user_turn(transcript)
        if not first_turn.text:
            first_turn.text = _read_field(record, "question", "input", "query") or ""
        run = Trajectory(
            id=run_id,
            task_id=_read_field(record, "task_id"),
            group=_read_group(record),
            sample=_read_sample(record),
            instructions=transcript.instructions,
            tools=list(tools or ()),
            turns=transcript.turns,
            outcome=_outcome_in(transcript, answer_is_due),
            origin=Origin(
                kind="import",
                name=self.path.name,
                dialect=transcript.dialect.name,
                line=self.entry.line,
                id=_read_field(record, "id", "run_id", "trace_id", "session_id"),
            ),
        )
        if self.settings.text_calls == "auto":
            refuse_misread(run)
        if lenient:
            if _gives_up(run):
                run.outcome = "failure"
            _end_with_answer(run)
        return run


def _read_tools(record: Json, prompt_tools: list[Any]) -> list[ToolSpec]:
    """Return the tools that the record or its prompt lists. Names alone are no schemas."""
    listed = decode_if_json(record.get("tools") or record.get("functions") or prompt_tools)
    if listed and not (isinstance(listed, list) and all(isinstance(item, str) for item in listed)):
        return read_tools(listed)
    return find_nested_tools(record)


def find_nested_tools(record: Json) -> list[ToolSpec]:
    """Return the tools under a less usual key, or one level down, if they can be read."""
    for owner in (record, *(value for value in record.values() if isinstance(value, dict))):
        listed = decode_if_json(pick(plain_fields(owner), _TOOLS_KEYS))
        if isinstance(listed, list):
            with suppress(BadRecordError):
                return read_tools(listed)
    return []


def _gives_up(run: Trajectory) -> bool:
    """Return whether the last call is a finishing one which says that the task was not done."""
    calls = run.steps[-1].calls
    if not (calls and _FINISHING_TOOL.fullmatch(plain_name(calls[-1].tool))):
        return False
    fields = plain_fields(calls[-1].arguments)
    is_undone = outcome_of(pick(fields, ("taskcompleted", "success"))) == "failure"
    return is_undone or plain_name(fields.get("returntype")).startswith("giveup")


def _end_with_answer(run: Trajectory) -> None:
    """Make an answer of a last call that only delivers one, and remove its tool."""
    step = run.turns[-1]
    if not (isinstance(step, Step) and len(step.calls) == 1):
        return
    (call,) = step.calls
    fields = plain_fields(call.arguments)
    answer = pick(fields, _ANSWER_KEYS)
    only_answers = fields.keys() <= {*_ANSWER_KEYS, *_ANSWER_DETAILS} and not call.failed
    if (
        answer not in (None, "")
        and only_answers
        and _FINISHING_TOOL.fullmatch(plain_name(call.tool))
    ):
        step.calls, step.answer = [], as_text(answer)
        if all(other.tool != call.tool for other in run.calls):
            run.tools = [tool for tool in run.tools if tool.name != call.tool]


def _as_object(value: Any) -> Json:
    """Return the record as an object. A bare list of messages gets the key of its form."""
    if isinstance(value, dict):
        return value
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        raise BadRecordError("the record is not a JSON object")
    if "from" in value[0] and "value" in value[0]:
        return {"conversations": value}
    return {"messages": value}


def _apply_loss_mask(messages: list[Json], record: Json) -> list[Json]:
    """Mark the replies that have a 0 in the record's list of one weight for each message."""
    weights = pick(plain_fields(record), ("lossmask", "lossmasks", "weights"))
    if not isinstance(weights, list) or len(weights) != len(messages):
        return messages
    pairs = zip(messages, weights, strict=True)
    return [message | {"weight": 0} if weight == 0 else message for message, weight in pairs]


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


def _outcome_in(transcript: Transcript, answer_is_due: bool) -> Outcome:
    """Return the outcome that the conversation itself shows.

    A run may well end with a call, such as one that buys something. It cannot end well with a reply
    that its text dialect does not read. In a printed log, a result with nothing after it shows that
    the agent was stopped.
    """
    last_turn = transcript.turns[-1]
    if transcript.outcome != "unverified" or transcript.dialect.native:
        return transcript.outcome
    if isinstance(last_turn, Step):
        has_result = any(call.observation is not None for call in last_turn.calls)
        if last_turn.malformed or (answer_is_due and has_result):
            return "failure"
    return "unverified"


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
