"""A run or a training example as coloured text."""

import re
from itertools import groupby, islice
from pathlib import Path

from rich.console import Console
from rich.text import Text

from reactune.config.schema import Config
from reactune.dialects.base import dump
from reactune.store.records import read_records
from reactune.store.trajectories import is_trajectory, read_trajectories
from reactune.trajectory import Json, Trajectory, UserTurn
from reactune_serve.errors import InputError, require_extra

# A log must not be able to send commands to the terminal that shows it.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show_record(path: Path, index: int, config: Config) -> tuple[Text, Json]:
    """The text and the JSON form of the file's `index`th record, counted from 1."""
    found = next(islice(read_records(path), index - 1, None), None)
    if found is None:
        raise InputError(f"{path} has fewer than {index} records. Give a lower --index.")
    if is_trajectory(found[1]):
        run = next(islice(read_trajectories(path), index - 1, None))
        return run_text(run), run.model_dump(mode="json")
    return _example(path, index, config)


def run_text(run: Trajectory) -> Text:
    lines: list[tuple[str, str | None, str]] = []
    for turn in run.turns:
        if isinstance(turn, UserTurn):
            lines.append(("User", turn.text, "bold"))
            continue
        lines.append(("Thought", turn.thought or None, "dim"))
        for call in turn.calls:
            lines.append(("Call", f"{call.tool} {dump(call.arguments)}", "cyan"))
            lines.append(("Result", call.observation, "red" if call.failed else ""))
        if turn.malformed:
            lines.append((f"Malformed ({turn.malformed.cause})", turn.malformed.text, "red"))
        lines.append(("Answer", turn.answer, "green"))
    lines.append(("Stopped", None if run.stopped == "answer" else run.stopped, "yellow"))
    lines += [("Error", run.error, "red"), ("Outcome", run.outcome, "dim")]
    shown = (
        Text(_safe(f"{label}: {text}"), style) for label, text, style in lines if text is not None
    )
    return Text("\n").join(shown)


def print_text(text: Text) -> None:
    Console(highlight=False).print(text, soft_wrap=True)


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
