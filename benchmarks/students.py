"""Runs students on the same test tasks, one task at a time, in different engines and settings.

Each row is a model folder, followed by any settings for that row. The first row is the baseline.
The rows take turns, so that a machine whose speed drifts favours none of them.
"""

import argparse
import asyncio
import json
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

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
TASKS_A_TURN = 10
REST_S = 0.3


@dataclass
class Row:
    """One student in one running server, and its runs so far."""

    name: str
    server: Server
    agent: Agent
    runs: list[Trajectory] = field(default_factory=list)

    async def play(self, tasks: Sequence[reactune.Task]) -> list[Trajectory]:
        """Return the runs of `tasks`, and wait until the server's threads have gone to sleep."""
        async with student_endpoint(self.server) as endpoint:
            student = ModelPolicy(self.agent, endpoint, "student")
            runs = [await student.run(task) for task in tasks]
        await asyncio.sleep(REST_S)
        return runs


def start_row(text: str, config_path: Path, servers: ExitStack, log: Path) -> Row:
    """Start a row's server and warm it up. That also lets a drafter learn its phrases."""
    model, *settings = shlex.split(text)
    config = reactune.load_config(config_path, ["serve.port=0", *settings])
    folder = ModelFolder.open(Path(model))
    server = servers.enter_context(start_server(folder.tuned(), config.serve, log))
    row = Row(text, server, student_arm(config, folder).agent)
    asyncio.run(row.play(reactune.read_tasks(str(config.tasks.train))[-WARM_UP_TASKS:]))
    return row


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
    task_files = reactune.load_config(args.config).tasks
    tasks = reactune.read_tasks(getattr(task_files, args.split))[: args.limit]
    with TemporaryDirectory() as logs, ExitStack() as servers:
        rows = [
            start_row(text, args.config, servers, Path(logs, f"{number}.log"))
            for number, text in enumerate(args.rows)
        ]
        for start in with_progress("turns", range(0, len(tasks), TASKS_A_TURN)):
            for row in rows:
                row.runs += asyncio.run(row.play(tasks[start : start + TASKS_A_TURN]))
    for row in rows:
        figures = summarise(row.runs, rows[0].runs)
        print(json.dumps({"row": row.name, "engine": row.server.engine} | figures))


if __name__ == "__main__":
    main()
