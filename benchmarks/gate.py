"""Simulates the gate: how often it passes a student that is worse by the margin, or an equal one.

Each trial starts with a pilot. If the gate says that this has too few tasks, a new evaluation is
drawn with as many as it asks for.
"""

import argparse
import json
from collections import Counter
from random import Random

from reactune.evaluation.paired import Pairs


def draw(random: Random, tasks: int, gains: float, losses: float) -> Pairs:
    counts = Counter(random.choices("gl=", [gains, losses, 1 - gains - losses], k=tasks))
    return Pairs(tasks, counts["g"], counts["l"])


def simulate(margin: float, gains: float, pilot: int, trials: int, seed: int) -> dict[str, float]:
    """`gains` is the share of tasks that only the student gets right."""
    random, counts = Random(seed), Counter[str]()
    for _ in range(trials):
        for name, losses in (("equal", gains), ("worse", gains + margin)):
            first = draw(random, pilot, gains, losses)
            again = draw(random, needed := first.tasks_needed(margin), gains, losses)
            final = again if first.verdict(margin) == "too_few_tasks" else first
            counts[f"{name}_passes_pilot"] += first.verdict(margin) == "pass"
            counts[f"{name}_passes_at_n"] += again.verdict(margin) == "pass"
            counts[f"{name}_passes_in_all"] += final.verdict(margin) == "pass"
            counts[f"{name}_mean_n"] += needed
    return {name: round(count / trials, 4) for name, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--margins", type=float, nargs="+", default=[0.05])
    parser.add_argument("--gains", type=float, nargs="+", default=[0, 0.01, 0.05, 0.15])
    parser.add_argument("--pilots", type=int, nargs="+", default=[30, 300])
    args = parser.parse_args()
    for margin in args.margins:
        for gains in args.gains:
            for pilot in args.pilots:
                case = {"margin": margin, "gains": gains, "pilot": pilot}
                print(json.dumps(case | simulate(**case, trials=args.trials, seed=0)), flush=True)


if __name__ == "__main__":
    main()
