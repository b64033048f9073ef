"""Measures how well a pilot predicts a collection's tokens, by sampling from finished runs."""

import argparse
import json
from random import Random
from statistics import fmean, median

import reactune
from reactune.workflows.estimate.ranges import predict


def main() -> None:
    """Print the error of the predictions for each file of runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="Files of a real model's runs.")
    parser.add_argument("--pilot", type=int, default=20)
    parser.add_argument("--trials", type=int, default=5000)
    args = parser.parse_args()
    for path in args.runs:
        used = (run.usage for run in reactune.read_trajectories(path))
        tokens, random = [u.prompt_tokens + u.completion_tokens for u in used if u], Random(0)
        total = sum(tokens)
        spans = [
            predict(random.sample(tokens, args.pilot), len(tokens)) for _ in range(args.trials)
        ]
        errors = [abs(span["expected"] / total - 1) for span in spans]
        figures = {"runs": len(tokens), "median_error": median(errors)}
        figures["within_20_percent"] = fmean(error <= 0.2 for error in errors)
        figures["in_range"] = fmean(span["low"] <= total <= span["high"] for span in spans)
        print(json.dumps({path: figures}))


if __name__ == "__main__":
    main()
