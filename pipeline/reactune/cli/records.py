"""Finds the record that `reactune show` asks for, and renders it according to its kind.

A record is a run, a run that `curate` dropped, a log record that `import` skipped, or a training
example.
"""

from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from reactune.cli.showing import example_text, heading_text, plain_text, run_text
from reactune.config.data import LogSettings, RedactSettings
from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.importers.sources import find_sources
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.records import bounded_lines, read_records
from reactune.store.text import open_text
from reactune.store.trajectories import decode_run, is_trajectory
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import VERSION, check_version
from reactune_train.settings import TrainSettings

_MAX_EXCERPT_CHARS = 20_000


class StoredRecord(NamedTuple):
    """One record of a file, and where it is."""

    path: Path
    position: int
    """Its position among all the records of the file, counted from 0."""
    line: int
    value: Json


class Rendering(NamedTuple):
    """A record as text for the terminal, and as the object that `--json` prints."""

    text: Text
    fields: Json


def find_record(path: Path, index: int, reason: str | None, run_id: str | None) -> StoredRecord:
    """Return record number `index`, counted from 1, among those with `reason` and `run_id`."""
    matches = 0
    for position, (line, value) in enumerate(read_records(path)):
        if _matches(value, reason, run_id):
            matches += 1
            if matches == index:
                check_version(value.get("version", VERSION), f"{path}:{line}")
                return StoredRecord(path, position, line, value)
    noun = "such records" if reason or run_id else "records"
    if index == 1:
        raise InputError(f"{path} has no {noun}.")
    raise InputError(f"{path} has fewer than {index} {noun}. Give a lower --index.")


def render_record(record: StoredRecord, config: Config) -> Rendering:
    """Render a record of any kind. Its fields show which kind it is."""
    value = record.value
    if isinstance(value.get("line"), int) and "cause" in value and "file" in value:
        return _render_import_reject(value, config.logs, config.redact)
    stored_run = value.get("run", value)
    if not is_trajectory(stored_run):
        return _render_example(record, config.train)
    run = decode_run(Entry(record.line, stored_run), record.path)
    if "reason" in value:
        heading = heading_text(f"Dropped as {value['reason']}: {run.id}")
        return Rendering(heading + run_text(run), value)
    return Rendering(run_text(run), run.model_dump(mode="json"))


def _matches(value: object, reason: str | None, run_id: str | None) -> bool:
    if not isinstance(value, dict):
        return False
    if run_id and run_id not in (value.get("id"), _id_in_log(value)):
        return False
    return not reason or _has_reason(value, reason)


def _id_in_log(value: Json) -> object:
    """Return the id that an imported run, kept or dropped, had in the user's own log."""
    match value.get("run", value):
        case {"origin": {"id": logged_id}}:
            return logged_id
    return None


def _has_reason(value: Json, reason: str) -> bool:
    """Return whether the record was dropped or skipped, or has a step masked, for `reason`."""
    if value.get("reason") == reason or reason in str(value.get("cause", "")):
        return True
    turns = value.get("turns")
    if not isinstance(turns, list):
        return False
    return any(isinstance(turn, dict) and turn.get("masked") == reason for turn in turns)


def _render_import_reject(
    reject: Json, log_settings: LogSettings, redact_settings: RedactSettings
) -> Rendering:
    """Render a record that `import` skipped. The reject has only its place, so the log is read."""
    path = Path(reject["file"])
    line = reject["line"]
    try:
        excerpt = _read_log_record(path, line, reject.get("item", 0), log_settings)
    except InputError as error:
        excerpt = str(error)
    # Encoding and decoding replaces lone surrogates, which cannot be printed.
    excerpt = excerpt[:_MAX_EXCERPT_CHARS].encode(errors="replace").decode()
    excerpt = Redactor.from_settings(redact_settings).redact_text(excerpt)
    heading = heading_text(f"{path}:{line}: {reject['cause']}")
    return Rendering(heading + plain_text(excerpt), reject | {"record": excerpt})


def _read_log_record(path: Path, line: int, item: int, settings: LogSettings) -> str:
    """Return the text of a log's record, or its raw line if the record cannot be parsed."""
    (source,) = find_sources([path])
    entries = (entry for _, entry in source.read_entries(settings))
    from_place = (entry for entry in entries if (entry.line, entry.item) >= (line, item))
    entry = next(from_place, Entry(line))
    if not entry.problem:
        return entry.raw_json or dump(entry.value)
    with open_text(path) as file:
        from_line = islice(bounded_lines(file, _MAX_EXCERPT_CHARS), line - 1, None)
        _, text = next(from_line, (0, ""))
    return text or ""


def _render_example(record: StoredRecord, settings: TrainSettings) -> Rendering:
    """Render a training example with the chat template and the tokenizer that training uses."""
    require_extra("train", "transformers", "datasets")
    from reactune_train.data import load_tokenizer
    from reactune_train.examples import read_examples
    from reactune_train.template import check_template

    example = next(islice(read_examples(record.path), record.position, None))
    tokenizer = load_tokenizer(settings)
    check_template(tokenizer.tokenizer, [example])
    text = Text()
    sequences = []
    for sequence in tokenizer.sequences(example):
        spans = []
        weighted_tokens = zip(sequence.tokens, sequence.weights, strict=True)
        for weight, group in groupby(weighted_tokens, key=lambda pair: pair[1]):
            span_text = tokenizer.tokenizer.decode([token for token, _ in group])
            spans.append({"text": span_text, "weight": weight})
        sequences.append(spans)
        trained_tokens = sum(1 for weight in sequence.weights if weight)
        text.append_text(example_text(spans, trained_tokens, len(sequence.tokens)))
    for reason in tokenizer.counts:
        text.append(f"-- not trained on in full: {reason}\n", "red")
    fields = {"id": example.id, "sequences": sequences, "dropped": dict(tokenizer.counts)}
    return Rendering(text, fields)
