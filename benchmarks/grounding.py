"""Counts the steps of real good runs that grounding would have refused. It needs no model.

The rules are learnt on half of a log's tasks and applied to the other half, in both directions.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from unused_fields import DATA, read_halves

from reactune import Step, Trajectory
from reactune.agent.grounding.checking import Grounding
from reactune.agent.grounding.learning import learn_rules
from reactune.agent.grounding.sources import Sources

LOGS = [
    "logs/tau-bench/gpt-4o-airline.json",
    "logs/fireact/hotpotqa.jsonl",
    "calendar/gpt-4-runs.jsonl",
    "guide/clerk-runs.jsonl",
]


def steps_of(runs: list[Trajectory]) -> Iterator[tuple[Step, Sources]]:
    """Yield each step of the runs that did not fail, with what its writer had seen."""
    for run in runs:
        for index, turn in enumerate(run.turns):
            if isinstance(turn, Step) and run.outcome != "failure":
                yield turn, Sources(run.turns[:index])


def main() -> None:
    """Print one line for each log."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args()
    for name in LOGS:
        first, second = read_halves(args.data / name)
        rule_counts, refused = [], []
        for learnt, held_out in ((first, second), (second, first)):
            rules = learn_rules(steps_of(learnt))
            rule_counts.append(len(rules))
            for step, sources in steps_of(held_out):
                refused.append(bool(Grounding(rules, sources).invented_values(step)))
        figures = {"rules": rule_counts, "refused": sum(refused), "steps": len(refused)}
        print(json.dumps({name: figures}))


if __name__ == "__main__":
    main()
