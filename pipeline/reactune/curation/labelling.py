"""Judges stored runs with a checker or a model, long after they were recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from reactune.agent.environment import load_environment
from reactune.agent.loop import set_outcome
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.curation.judge import judged
from reactune.store.tasks import Task, question_key, read_tasks
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import counting


def label(runs: str | Path, output: str | Path, config: Config) -> Json:
    """Write `runs` to `output` with each unverified one judged, and return the counts."""
    if not can_label(config):
        raise InputError(
            "There is nothing to judge with. Set tasks.train to questions with their answers, "
            "checker.name to your own file.py:function, or judge.base_url to a model."
        )
    counts = Counter(trajectories=0, successful=0, failed=0, unverified=0)
    names = {"success": "successful", "failure": "failed", "unverified": "unverified"}

    def counted() -> Iterator[Trajectory]:
        for run in labelled(
            counting("label", read_trajectories(runs)), config, Path(output).parent
        ):
            counts.update(["trajectories", names.get(str(run.outcome), "errors")])
            yield run

    write_trajectories(Path(output), counted())
    return dict(counts)


def can_label(config: Config) -> bool:
    return bool(config.tasks.train or _own_checker(config) or config.judge.base_url)


def labelled(runs: Iterable[Trajectory], config: Config, folder: Path) -> Iterator[Trajectory]:
    """The checker goes first. The judge gets what is left, and caches its verdicts in `folder`."""
    checked = _checked(runs, config)
    return judged(checked, config, folder) if config.judge.base_url else checked


def _checked(runs: Iterable[Trajectory], config: Config) -> Iterator[Trajectory]:
    """A run is matched to its task by its question. Tasks that share one cannot be told apart."""
    environment = load_environment(config)
    tasks: dict[str, list[Task]] = {}
    for path in filter(None, (config.tasks.train, config.tasks.dev, config.tasks.test)):
        for task in read_tasks(path):
            tasks.setdefault(question_key(task.question), []).append(task)
    for run in runs:
        asked = tasks.get(question_key(run.question), [])
        if run.origin.kind in ("model", "reference") and run.outcome != "unverified":
            yield run
            continue
        if len({task.answer for task in asked}) == 1:
            run.task_id, run.group = run.task_id or asked[0].id, asked[0].group or run.group
            task = asked[0]
        elif _own_checker(config) and not asked:
            task = Task(run.id, run.question)
        else:
            yield run
            continue
        if run.outcome == "unverified":
            set_outcome(run, task, environment)
        yield run


def _own_checker(config: Config) -> bool:
    return ":" in (config.checker.name or "")
