"""Runs students on the same test tasks, one task at a time, in different engines and settings.

Each row is a model folder, followed by any settings for that row. The first row is the baseline.
"""

import argparse
import asyncio
import json
import shlex
from pathlib import Path
from statistics import fmean, median

import reactune
from reactune import Trajectory
from reactune.agent.loop import Agent
from reactune.agent.policies import ModelPolicy
from reactune.agent.student import student_endpoint
from reactune.evaluation.arms import student_arm
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import with_progress
from reactune_serve.engines.server import Server, start_server
from reactune_serve.model.folder import ModelFolder

ROOT = Path(__file__).parents[1]
WARM_UP_TASKS = 5


async def play(
    server: Server, agent: Agent, warm_up: list[reactune.Task], tasks: list[reactune.Task]
) -> list[Trajectory]:
    """Return the runs of `tasks`. The warm-up also lets a drafter learn the student's phrases."""
    async with student_endpoint(server) as endpoint:
        student = ModelPolicy(agent, endpoint, "student")
        for task in warm_up:
            await student.run(task)
        return [await student.run(task) for task in with_progress("tasks", tasks)]


def summarise(runs: list[Trajectory], baseline: list[Trajectory]) -> Json:
    """Count a row's outcomes, tokens and time, and compare them with the baseline's."""
    failures = [run for run in runs if run.outcome == "failure"]
    pairs = [(run.outcome, base.outcome) for run, base in zip(runs, baseline, strict=True)]
    usages = [run.usage for run in runs if run.usage]
    seconds = [run.seconds or 0 for run in runs]
    return {
        "tasks": len(runs),
        "right": sum(run.outcome == "success" for run in runs),
        "wrong_answer": sum(run.answer is not None for run in failures),
        "no_answer": sum(run.answer is None for run in failures),
        "errors": sum(run.outcome is None for run in runs),
        "only_this_right": pairs.count(("success", "failure")),
        "only_baseline_right": pairs.count(("failure", "success")),
        "prompt_tokens": round(fmean(usage.prompt_tokens for usage in usages), 1),
        "reply_tokens": round(fmean(usage.completion_tokens for usage in usages), 1),
        "median_s": round(median(seconds), 3),
        "mean_s": round(fmean(seconds), 3),
    }


def main() -> None:
    """Print one line of figures for each row."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", metavar='"MODEL [KEY=VALUE ...]"')
    parser.add_argument("--config", type=Path, default=ROOT / "configs" / "tables.yaml")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--limit", type=int, help="Run only the first tasks.")
    args = parser.parse_args()
    baseline: list[Trajectory] = []
    for row in args.rows:
        model, *settings = shlex.split(row)
        config = reactune.load_config(args.config, ["serve.port=0", *settings])
        tasks = reactune.read_tasks(getattr(config.tasks, args.split))[: args.limit]
        warm_up = reactune.read_tasks(str(config.tasks.train))[-WARM_UP_TASKS:]
        folder = ModelFolder.open(Path(model))
        log = folder.path.parent / "logs" / "students.log"
        with start_server(folder.tuned(), config.serve, log) as server:
            runs = asyncio.run(play(server, student_arm(config, folder).agent, warm_up, tasks))
        baseline = baseline or runs
        figures = summarise(runs, baseline)
        print(json.dumps({"row": row, "engine": server.engine} | figures), flush=True)


if __name__ == "__main__":
    main()
