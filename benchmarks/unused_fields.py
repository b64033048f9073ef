"""Measures what `format.results=used` removes from real logs, and how often a step needed it.

The fields are learnt on half of a log's tasks and measured on the other half, in both directions.
`all_bulk` is a control: it removes every bulky field, whether the agent used it or not.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import reactune
from reactune import Trajectory
from reactune.prompts.quotable import values_in_text
from reactune.prompts.unused_fields import find_unused_fields, trim_result, values_written

DATA = Path(__file__).parents[2] / "shared" / "data"
LOGS = ("logs/tau-bench/gpt-4o-airline.json", "calendar/gpt-4-runs.jsonl")

Unused = dict[str, list[list[str]]]


def count_losses(run: Trajectory, unused: Unused) -> Counter[str]:
    """Count a run's steps and characters, and the steps that hold a value that was removed."""
    counts: Counter[str] = Counter()
    visible, removed = values_in_text(run.instructions), set()
    for turn in run.turns:
        if turn.kind == "user":
            visible |= values_in_text(turn.text)
            continue
        written = values_written(turn)
        counts.update(steps=1, steps_that_lost=bool((written - visible) & removed))
        visible |= written
        for call in turn.calls:
            whole = call.observation or ""
            trimmed = trim_result(whole, unused.get(call.tool, []))
            counts.update(characters=len(whole), removed=len(whole) - len(trimmed))
            visible |= values_in_text(trimmed)
            removed |= values_in_text(whole) - values_in_text(trimmed)
    return counts


def without_replies(run: Trajectory) -> Trajectory:
    """Return a run in which the model wrote nothing, so that all its bulk looks unused."""
    silent = run.model_copy(deep=True)
    for step in silent.steps:
        step.thought, step.answer, step.reasoning, step.malformed = "", None, None, None
    for call in silent.calls:
        call.arguments = {}
    return silent


def measure(learnt: list[Trajectory], held_out: list[Trajectory]) -> dict[str, object]:
    """Learn the unused fields from some runs, and return what the others lose."""
    unused = find_unused_fields(learnt)
    counts = sum((count_losses(run, unused) for run in held_out), Counter())
    return {
        "fields": unused,
        "removed_share": round(counts["removed"] / counts["characters"], 4),
        "steps_that_lost_a_value": [counts["steps_that_lost"], counts["steps"]],
    }


def halves(runs: list[Trajectory]) -> list[list[Trajectory]]:
    """Deal the tasks into two halves. All runs of a task are in the same half."""
    tasks = sorted({run.task_id or run.id for run in runs})
    half_of = {task: number % 2 for number, task in enumerate(tasks)}
    return [[run for run in runs if half_of[run.task_id or run.id] == half] for half in (0, 1)]


def read_halves(log: Path) -> list[list[Trajectory]]:
    """Import a log, and return its runs in two halves that share no task."""
    with tempfile.TemporaryDirectory() as folder:
        imported = Path(folder) / "runs.jsonl"
        reactune.import_logs([log], imported)
        return halves(list(reactune.read_trajectories(imported)))


def main() -> None:
    """Print one line for each log and direction."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args()
    for name in LOGS:
        first, second = read_halves(args.data / name)
        for learnt, held_out in ((first, second), (second, first)):
            control = measure([without_replies(run) for run in learnt], held_out)
            figures = {"runs": len(held_out), **measure(learnt, held_out), "all_bulk": control}
            print(json.dumps({name: figures}))


if __name__ == "__main__":
    main()
