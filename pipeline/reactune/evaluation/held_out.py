"""Chooses the work that no model was trained on, and the mode in which to evaluate on it."""

from itertools import chain
from pathlib import Path

from reactune.config.data import RECORDED, LogSettings
from reactune.config.rounds import training_files
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.split import hold_out_logged_runs
from reactune.evaluation.command import CommandTasks
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.replay import Replay
from reactune.evaluation.steps import LoggedSteps
from reactune.importers.sources import find_sources
from reactune.importers.units import find_unit
from reactune.store.manifest import file_hash
from reactune.store.tasks import Task, read_tasks, task_of
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder


def held_out_tasks(config: Config, split: str | None = None) -> Path | None:
    """Return the task file to evaluate on, or None if logged runs are held out instead.

    `split` defaults to `eval.split`. Raises `InputError` if its file is needed and not set.
    """
    if _evaluates_on_logs(config):
        return None
    split = split or config.eval.split
    path: Path | None = getattr(config.tasks, split)
    if path is None:
        raise InputError(f"There is nothing to evaluate on. Set tasks.{split}.")
    return path


def _evaluates_on_logs(config: Config) -> bool:
    if config.eval.mode:
        return config.eval.mode in ("replay", "steps")
    if config.eval.command or not config.logs.files:
        return False
    has_tasks = config.tasks.dev or config.tasks.test
    return is_recording(config.logs, config.format.dialect) or not has_tasks


def held_out_logs(config: Config, work: Workdir) -> list[Task]:
    """Return the conversations of the logs that must stay out of training."""
    if held_out_tasks(config):
        return []
    splits = hold_out_logged_runs(work.runs, config.logs.held_out, config.curate.keep_unverified)
    return [task_of(run) for run in chain(*splits.values())]


def is_recording(logs: LogSettings, dialect: str | None) -> bool:
    """Return whether the student learns another agent's requests, which our loop cannot send.

    `dialect` is the setting `format.dialect`. If it is unset, the first log file decides.
    """
    if not logs.files:
        return False
    if dialect:
        return dialect == RECORDED
    return find_unit(find_sources(logs.files)[0], logs) in ("recorded", "exchange")


def choose_eval_mode(
    config: Config, work: Workdir, split: str, samples: int = 1
) -> LiveTasks | LoggedSteps | Replay:
    """Load the held-out work of `split`, in the mode that the config calls for.

    Raises `InputError` if the student was trained on any of it.
    """
    limit = config.eval.limit
    _warn_if_model_is_outdated(work)
    if path := held_out_tasks(config, split):
        tasks = read_tasks(path, config.tasks.fields)[:limit]
        _refuse_overlap(HeldOut(tasks), path, work)
        if config.eval.command:
            return CommandTasks(config, tasks, samples)
        return LiveTasks(config, tasks, samples)

    splits = hold_out_logged_runs(work.runs, config.logs.held_out, config.curate.keep_unverified)
    runs = splits[split][:limit]
    _refuse_overlap(HeldOut(map(task_of, runs)), work.runs, work)
    recorded = is_recording(config.logs, config.format.dialect)
    if config.eval.mode == "replay":
        return Replay(runs, recorded)
    return LoggedSteps(runs, recorded)


def _warn_if_model_is_outdated(work: Workdir) -> None:
    """Warn if the model was trained on earlier data. Only the current data is checked for leaks."""
    if not (work.examples.exists() and work.model.exists()):
        return
    data = ModelFolder.open(work.model).manifest.root.data
    if data.get("examples") != file_hash(work.examples):
        note(
            f"{work.model} was not trained on {work.examples}, so it may have seen the "
            "held-out tasks. Train it again with: reactune run"
        )


def _refuse_overlap(held_out: HeldOut, source: Path, work: Workdir) -> None:
    for path in training_files(work):
        for run in read_trajectories(path):
            if held_out.overlap(run):
                fix = "reactune run" if path == work.curated else "a new --workdir"
                asked = " / ".join(run.user_texts)
                raise InputError(
                    f"{source} has a question or group that is trained on in {path}: "
                    f"{asked[:80]!r}. Use other tasks, or train again with {fix}."
                )
