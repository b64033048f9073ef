"""Simulates how often the gate passes an equal student, and one that is worse by the margin.

Each trial starts with a small evaluation, the pilot. A second evaluation then has as many tasks as
the pilot asks for. Its verdict is the final one only if the pilot had too few tasks.
"""

import argparse
import json
from collections import Counter
from random import Random

from reactune.evaluation.paired import Pairs


def draw(random: Random, tasks: int, gains: float, losses: float) -> Pairs:
    """Simulate one evaluation, given the chances that only the student or the teacher is right."""
    counts = Counter(random.choices("gl=", [gains, losses, 1 - gains - losses], k=tasks))
    return Pairs(tasks, counts["g"], counts["l"])


def simulate(margin: float, gains: float, pilot: int, trials: int, seed: int) -> dict[str, float]:
    """Return the pass rates and the mean number of tasks needed.

    `gains` is the share of tasks that only the student gets right.
    """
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
    """Print one row for each combination of margin, gains and pilot size."""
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
