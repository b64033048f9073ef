"""A run, a reject or a training example as coloured text."""

import re
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.importers.sources import find_sources
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.records import bounded_lines, read_records
from reactune.store.text import open_text
from reactune.store.trajectories import decode_run, is_trajectory
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import (
    VERSION,
    check_version,
)

# A log must not be able to send commands to the terminal that shows it.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_EXCERPT = 20_000


def show_record(
    path: Path, index: int, config: Config, reason: str | None = None, run_id: str | None = None
) -> tuple[Text, Json]:
    """The text and the JSON form of the `index`th record that fits, counted from 1."""
    records = enumerate(read_records(path), start=1)
    fitting = ((n, *record) for n, record in records if _fits(record[1], reason, run_id))
    found = next(islice(fitting, index - 1, None), None)
    if found is None:
        such = "such " if reason or run_id else ""
        if index == 1:
            raise InputError(f"{path} has no {such}records.")
        raise InputError(f"{path} has fewer than {index} {such}records. Give a lower --index.")
    number, line, record = found
    check_version(record.get("version", VERSION), f"{path}:{line}")
    if isinstance(record.get("line"), int) and {"cause", "file"} <= record.keys():
        return _unread(record, config)
    if is_trajectory(record.get("run", record)):
        run = decode_run(Entry(line, record.get("run", record)), path)
        if "reason" not in record:
            return run_text(run), run.model_dump(mode="json")
        head = Text(_safe(f"Dropped as {record['reason']}: {run.id}\n"), "bold red")
        return head + run_text(run), record
    return _example(path, number, config)


def _fits(record: Any, reason: str | None, run_id: str | None) -> bool:
    if not isinstance(record, dict) or (run_id and record.get("id") != run_id):
        return False
    turns = record["turns"] if isinstance(record.get("turns"), list) else []
    masks = [turn.get("masked") for turn in turns if isinstance(turn, dict)]
    return (
        not reason
        or reason in (record.get("reason"), *masks)
        or reason in str(record.get("cause", ""))
    )


def _unread(reject: Json, config: Config) -> tuple[Text, Json]:
    """A record that `import` skipped, read again from its log."""
    path, line = Path(reject["file"]), reject["line"]
    try:
        (source,) = find_sources([path])
        place, entries = (line, reject.get("item", 0)), source.entries(config.logs)
        found = next((e for _, e in entries if (e.line, e.item) >= place), Entry(line))
        text = found.source or dump(found.value)
        if found.problem:
            with open_text(path) as file:
                text = next(islice(bounded_lines(file, _EXCERPT), line - 1, None), (0, ""))[1] or ""
    except InputError as error:
        text = str(error)
    text = Redactor.of(config.redact).text(text[:_EXCERPT].encode(errors="replace").decode())
    head = Text(_safe(f"{path}:{line}: {reject['cause']}\n"), "bold red")
    return head + Text(_safe(text)), reject | {"record": text}


def run_text(run: Trajectory) -> Text:
    lines: list[tuple[str, str | None, str]] = []
    for turn in run.turns:
        if isinstance(turn, UserTurn):
            lines.append(("User", turn.text, "bold"))
            continue
        lines.append(("Masked", turn.masked, "yellow"))
        lines.append(("Thought", turn.thought or None, "dim"))
        for call in turn.calls:
            lines.append(("Call", f"{call.tool} {dump(call.arguments)}", "cyan"))
            lines.append(("Result", call.observation, "red" if call.failed else ""))
        if turn.malformed:
            lines.append((f"Malformed ({turn.malformed.cause})", turn.malformed.text, "red"))
        lines.append(("Answer", turn.answer, "green"))
    lines.append(("Stopped", None if run.stopped == "answer" else run.stopped, "yellow"))
    lines += [("Error", run.error, "red"), ("Outcome", run.outcome, "dim")]
    lines.append(("Judged by", run.judge, "dim"))
    return _labelled(lines)


def event_text(event: Json) -> Text:
    """One event of a run that is under way."""
    kind, get = event["type"], event.get
    lines: list[tuple[str, str | None, str]] = []
    if kind == "step":
        lines += [("Cached", get("cached"), "dim"), ("Thought", get("thought") or None, "dim")]
        lines += [("Call", f"{c['tool']} {dump(c['arguments'])}", "cyan") for c in event["calls"]]
        lines += [("Malformed", get("malformed"), "red"), ("Answer", get("answer"), "green")]
    lines.append(("Result", get("observation"), "red" if get("failed") else ""))
    lines += [("Warning", get("text"), "yellow"), ("The agent asks", get("asks"), "bold")]
    if kind == "stopped":
        lines += [("Stopped", event["stopped"], "yellow"), ("Error", event["error"], "red")]
    return _labelled(lines)


def passages_text(passages: list[Json]) -> Text:
    return _labelled([(f"{p['source']}, {p['title']}", p["text"] + "\n", "") for p in passages])


def _labelled(lines: list[tuple[str, str | None, str]]) -> Text:
    shown = (
        Text(_safe(f"{label}: {text}"), style) for label, text, style in lines if text is not None
    )
    return Text("\n").join(shown)


def print_text(text: Text, *, stderr: bool = False) -> None:
    Console(highlight=False, stderr=stderr).print(text, soft_wrap=True)


def _example(path: Path, index: int, config: Config) -> tuple[Text, Json]:
    require_extra("train", "transformers", "datasets")
    from reactune_train.data import load_tokenizer
    from reactune_train.examples import read_examples
    from reactune_train.template import check_template

    example = next(islice(read_examples(path), index - 1, None))
    tokenizer = load_tokenizer(config.train)
    check_template(tokenizer.tokenizer, [example])
    text, sequences = Text(), []
    for sequence in tokenizer.sequences(example):
        pairs = zip(sequence.tokens, sequence.weights, strict=True)
        spans = [
            {"text": tokenizer.tokenizer.decode([token for token, _ in span]), "weight": weight}
            for weight, span in groupby(pairs, key=lambda pair: pair[1])
        ]
        sequences.append(spans)
        for span in spans:
            # The brackets keep the mask visible where there is no colour.
            shown = f"⟦{span['text']}⟧" if span["weight"] else span["text"]
            text.append(_safe(shown), "green" if span["weight"] else "dim")
        trained = sum(map(bool, sequence.weights))
        text.append(f"\n-- {trained} of {len(sequence.tokens)} tokens are ⟦trained⟧\n", "bold")
    for reason in tokenizer.counts:
        text.append(f"-- not trained on in full: {reason}\n", "red")
    return text, {"id": example.id, "sequences": sequences, "dropped": dict(tokenizer.counts)}


def _safe(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
