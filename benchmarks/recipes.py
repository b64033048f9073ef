"""Trains one student for each recipe on the same tables runs, and evaluates each on dev."""

import argparse
import json
from pathlib import Path

import reactune

ROOT = Path(__file__).parents[1]
RECIPES = {
    "drop-none": ["format.prompt=drop", "format.thoughts=none"],
    "drop-full": ["format.prompt=drop", "format.thoughts=full"],
    "keep-none": ["format.prompt=keep", "format.thoughts=none"],
    "keep-full": ["format.prompt=keep", "format.thoughts=full"],
    # FireAct trains without a prompt and with thoughts. What is not named here stays as above.
    "fireact": [
        "format.prompt=drop",
        "format.thoughts=full",
        "train.rank=8",
        "train.target_modules=[q_proj, v_proj]",
        "train.context_weight=1",
    ],
}
ARM_KEYS = ["tasks", "successes", "success_interval", "format_errors", "engine", "latency_p50_s"]
ARM_KEYS += ["prompt_tokens_per_task", "completion_tokens_per_task"]


def main() -> None:
    """Run every chosen recipe, and print one row of figures for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--workdir", type=Path, default=Path("runs/recipes"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    common = [f"collect.limit={args.runs}", f"eval.limit={args.questions}", "train.dev_share=0"]
    common += ["agent.max_steps=5", "agent.max_tool_errors=1"]
    common += [
        "eval.split=dev",
        "eval.arms=tuned",
        "eval.alone=0",
        "eval.concurrency=16",
        "improve.rounds=0",
        *args.set,
    ]
    for name in args.only:
        config = reactune.load_config(
            ROOT / "benchmarks" / "tables-react.yaml", [*common, *RECIPES[name]]
        )
        report = reactune.run(config, args.workdir / name)
        row = {"recipe": name, "training_seconds": report["training"]["seconds"]}
        print(json.dumps(row | {key: report["arms"]["tuned"][key] for key in ARM_KEYS}), flush=True)


if __name__ == "__main__":
    main()
