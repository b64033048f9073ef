"""Detects the form of each record in a log and turns it into a trajectory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.dialects.base import Tools, as_text, dump
from reactune.importers import alpaca, chat
from reactune.importers.messages import BadRecordError, detect_dialect, outcome_of, read_messages
from reactune.importers.recordings import files_of, holds_exchanges, read_exchanges
from reactune.importers.rejects import Reject
from reactune.importers.schemas import SchemaGuesser, read_tools
from reactune.importers.transcript import split_transcripts
from reactune.store.manifest import fingerprint, produce
from reactune.store.records import first_problem, read_entries
from reactune.store.trajectories import is_trajectory
from reactune.traffic.rebuild import rebuild
from reactune.trajectory import Json, Origin, Trajectory
from reactune_serve.atomic import atomic_file
from reactune_serve.errors import InputError
from reactune_serve.progress import counting, note

FORMS = (chat, alpaca)
_OUTCOME_FIELDS = ("outcome", "success", "reward")


def import_logs(files: Sequence[str | Path], output: str | Path) -> Json:
    """Write the runs in logs or recordings to `output`, and return the counts.

    A record that cannot be read is listed in `OUTPUT.rejects.jsonl` while the rest import.
    """
    paths, output = [Path(file) for file in files], Path(output)
    rejects_path = output.with_name(f"{output.name}.rejects.jsonl")

    def make() -> Json:
        counts = Counter(trajectories=0, calls=0, successful=0, skipped=0)
        with atomic_file(output) as runs, atomic_file(rejects_path) as rejects:
            for item in counting("import", (item for path in paths for item in read_log(path))):
                if isinstance(item, Reject):
                    if not (item.unused or counts["skipped"]):
                        note(
                            f"{item.file}:{item.line}: {item.cause}. Skipped; fix it and import "
                            f"again. Every skipped record is listed in {rejects_path}."
                        )
                    counts["unused_replies" if item.unused else "skipped"] += 1
                    rejects.write(dump({"version": 1, **asdict(item)}) + "\n")
                else:
                    successful = int(item.outcome == "success")
                    counts.update(trajectories=1, calls=len(item.calls), successful=successful)
                    counts.update(["ambiguous"] if item.ambiguous else [])
                    runs.write(item.to_line() + "\n")
        if not (counts["skipped"] or counts["unused_replies"]):
            rejects_path.unlink()
        return dict(counts)

    return produce(
        output, [file for path in paths for file in files_of(path)], {"stage": "import"}, make
    )


def read_log(path: Path, tools: Tools = None) -> Iterator[Trajectory | Reject]:
    """Yield each record of a log. Without `tools`, a first pass infers missing schemas."""
    if holds_exchanges(path):
        yield from _read_recording(path)
        return
    guesser, first_reject, readable = SchemaGuesser(), None, False
    for item in _read(path, tools):
        if isinstance(item, Reject):
            first_reject = first_reject or item
        else:
            readable = True
            guesser.add(() if item.tools else item.calls)
    if not readable:
        seen = (
            f"{path}:{first_reject.line}: {first_reject.cause}"
            if first_reject
            else f"{path} is empty"
        )
        forms = ", ".join(form.NAME for form in FORMS)
        raise InputError(
            f"{seen}. Nothing in it is a run; Reactune reads {forms} logs, and recorded exchanges."
        )
    inferred = guesser.tools()
    for item in _read(path, tools):
        if isinstance(item, Trajectory) and not item.tools:
            item.tools = inferred
        yield item


def _read_recording(path: Path) -> Iterator[Trajectory | Reject]:
    files, first_reject, readable = files_of(path), None, False
    for item in rebuild(lambda: read_exchanges(files)):
        first_reject = first_reject or (item if isinstance(item, Reject) else None)
        readable = readable or isinstance(item, Trajectory)
        yield item
    if not readable:
        first = first_reject and f" ({first_reject.file}:{first_reject.line}: {first_reject.cause})"
        raise InputError(f"{path} holds no exchange that got a reply{first or ''}. Record more.")


def _read(path: Path, tools: Tools) -> Iterator[Trajectory | Reject]:
    for entry in read_entries(path):
        try:
            if entry.problem:
                raise BadRecordError(entry.problem)
            yield _trajectory(entry.value, path, entry.line, tools)
        except BadRecordError as error:
            yield Reject(str(path), entry.line, str(error))
        except ValidationError as error:
            yield Reject(str(path), entry.line, first_problem(error))


def _trajectory(record: Any, path: Path, line: int, tools: Tools) -> Trajectory:
    if not isinstance(record, dict):
        raise BadRecordError("the record is not a JSON object")
    if is_trajectory(record):
        return Trajectory.model_validate(record)
    form = next((form for form in FORMS if form.matches(record)), None)
    if form is None:
        raise BadRecordError(f"no known form has the keys {', '.join(list(record)[:8])}")
    messages = list(split_transcripts(form.messages(record)))
    if stated := record.get("tools") or record.get("functions"):
        tools = read_tools(stated)
    transcript = read_messages(messages, detect_dialect(messages), tools)
    label = next((record[key] for key in _OUTCOME_FIELDS if record.get(key) is not None), None)
    run = Trajectory(
        id=fingerprint([path.name, line, messages]),
        group=as_text(record["group"]) if record.get("group") is not None else None,
        instructions=transcript.instructions,
        tools=list(tools or ()),
        turns=transcript.turns,
        outcome=transcript.outcome if label is None else outcome_of(label),
        origin=Origin(kind="import", name=path.name, line=line, dialect=transcript.dialect.name),
    )
    if not run.steps or not run.question.strip():
        raise BadRecordError("the record lacks a user's question or an assistant's reply")
    return run
