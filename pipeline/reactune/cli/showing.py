"""Runs, events, passages and training examples as coloured text for the terminal.

Control characters are escaped, so that a log cannot send commands to the terminal that shows it.
"""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from reactune.core.json_values import dump
from reactune.core.trajectory import Step, Trajectory, UserTurn, with_history
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.json_values import Json

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RUNS_TO_CHOOSE_FROM = 20
_MAX_SAMPLE_LINES = 14
_MAX_SAMPLE_WIDTH = 100


class _Line(NamedTuple):
    """A line that is shown as `label: text`. It is left out if its text is None."""

    label: str
    text: str | None
    style: str = ""


def print_text(text: Text, *, stderr: bool = False) -> None:
    """Print coloured text, and leave the wrapping of long lines to the terminal."""
    Console(highlight=False, stderr=stderr).print(text, soft_wrap=True)


def plain_text(text: str, style: str = "") -> Text:
    """Return a string as text that is safe to print."""
    return Text(_escape(text), style)


def heading_text(heading: str) -> Text:
    """Return the red line that says why a record was rejected."""
    return plain_text(f"{heading}\n", "bold red")


def run_text(run: Trajectory) -> Text:
    """Return a stored run: each of its turns, and then how it ended."""
    return _join_lines(_run_lines(run))


def _run_lines(run: Trajectory) -> list[_Line]:
    lines = []
    for turn in with_history(run.turns):
        if isinstance(turn, UserTurn):
            lines.append(_Line("User", turn.text, "bold"))
        else:
            lines += _step_lines(turn)
    if run.stopped != "answer":
        lines.append(_Line("Stopped", run.stopped, "yellow"))
    lines.append(_Line("Error", run.error, "red"))
    lines.append(_Line("Warnings", "; ".join(run.warnings) or None, "yellow"))
    lines.append(_Line("Outcome", run.outcome, "dim"))
    lines.append(_Line("Judged by", run.judge, "dim"))
    lines.append(_Line("Id in the log", run.origin.id, "dim"))
    return lines


def print_sample(runs_file: Path) -> None:
    """Print one short view of a run to stderr, so that the user sees how the log was understood."""
    runs = list(islice(read_trajectories(runs_file), _RUNS_TO_CHOOSE_FROM))
    number, run = max(enumerate(runs, start=1), key=lambda pair: bool(pair[1].calls))
    lines = [line._replace(text=_shorten(line.text)) for line in _run_lines(run) if line.text]
    half = _MAX_SAMPLE_LINES // 2
    if len(lines) > _MAX_SAMPLE_LINES + 1:
        lines[half:-half] = [_Line("Not shown", f"{len(lines) - 2 * half} lines", "dim")]
    heading = plain_text(f"Run {number}, as it was understood:\n", "bold")
    print_text(heading + _join_lines(lines) + Text("\n"), stderr=True)


def _shorten(text: str | None) -> str:
    line = " ".join((text or "")[: 4 * _MAX_SAMPLE_WIDTH].split())
    return line if len(line) <= _MAX_SAMPLE_WIDTH else f"{line[:_MAX_SAMPLE_WIDTH]}…"


def event_text(event: Json) -> Text:
    """Return one event of a run that is in progress. It is empty if there is nothing to show."""
    lines = []
    if event["type"] == "step":
        lines.append(_Line("Cached", event.get("cached"), "dim"))
        lines.append(_Line("Thought", event.get("thought") or None, "dim"))
        lines += [_call_line(call["tool"], call["arguments"]) for call in event["calls"]]
        lines.append(_Line("Malformed", event.get("malformed"), "red"))
        lines.append(_Line("Answer", event.get("answer"), "green"))
    lines.append(_result_line(event.get("observation"), bool(event.get("failed"))))
    lines.append(_Line("Warning", event.get("text"), "yellow"))
    lines.append(_Line("The agent asks", event.get("asks"), "bold"))
    if event["type"] == "stopped":
        lines.append(_Line("Stopped", event["stopped"], "yellow"))
        lines.append(_Line("Error", event["error"], "red"))
    return _join_lines(lines)


def passages_text(passages: list[Json]) -> Text:
    """Return the results of a knowledge search, each after its source and title."""
    return _join_lines(
        _Line(f"{passage['source']}, {passage['title']}", passage["text"] + "\n")
        for passage in passages
    )


def example_text(spans: list[Json], trained_tokens: int, total_tokens: int) -> Text:
    """Return one sequence of a training example. Each span has `text` and `weight`."""
    text = Text()
    for span in spans:
        if span["weight"]:
            # The brackets show what is trained on even where there is no colour.
            text.append(_escape(f"⟦{span['text']}⟧"), "green")
        else:
            text.append(_escape(span["text"]), "dim")
    text.append(f"\n-- {trained_tokens} of {total_tokens} tokens are ⟦trained⟧\n", "bold")
    return text


def _step_lines(step: Step) -> list[_Line]:
    lines = [_Line("Masked", step.masked, "yellow"), _Line("Thought", step.thought or None, "dim")]
    for call in step.calls:
        lines.append(_call_line(call.tool, call.arguments))
        lines.append(_result_line(call.observation, call.failed))
    if step.malformed:
        lines.append(_Line(f"Malformed ({step.malformed.cause})", step.malformed.text, "red"))
    lines.append(_Line("Answer", step.answer, "green"))
    return lines


def _call_line(tool: str, arguments: Json) -> _Line:
    return _Line("Call", f"{tool} {dump(arguments)}", "cyan")


def _result_line(observation: str | None, failed: bool) -> _Line:
    return _Line("Result", observation, "red" if failed else "")


def _join_lines(lines: Iterable[_Line]) -> Text:
    return Text("\n").join(
        plain_text(f"{line.label}: {line.text}", line.style)
        for line in lines
        if line.text is not None
    )


def _escape(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
