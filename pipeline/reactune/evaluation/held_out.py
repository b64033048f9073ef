"""Chooses the work that no model was trained on, and the way to play it."""

from itertools import chain
from pathlib import Path

from reactune.config.data import RECORDED
from reactune.config.rounds import trained_on
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.split import hold_out
from reactune.evaluation.command import CommandTasks
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.replay import Replay
from reactune.evaluation.steps import LoggedSteps
from reactune.importers.recordings import holds_exchanges
from reactune.importers.sources import find_sources
from reactune.store.manifest import file_hash
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder


def held_out_tasks(config: Config, split: str | None = None) -> Path | None:
    """The file to evaluate on, or None when runs of the logs are held out instead."""
    split, settings = split or config.eval.split, config.eval
    if settings.mode in ("replay", "steps"):
        return None
    runs_agent = settings.command or settings.mode or not config.logs.files
    if not runs_agent and (is_recording(config) or not (config.tasks.dev or config.tasks.test)):
        return None
    path: Path | None = getattr(config.tasks, split)
    if path is None:
        raise InputError(f"There is nothing to evaluate on. Set tasks.{split}.")
    return path


def held_out_logs(config: Config, work: Workdir) -> list[Task]:
    """The questions of the logs that must stay out of training."""
    if held_out_tasks(config):
        return []
    splits = hold_out(work.runs, config.logs.held_out, config.curate.keep_unverified)
    return [Task(run.id, run.question, group=run.group) for run in chain(*splits.values())]


def is_recording(config: Config) -> bool:
    """Whether the student learns another agent's requests, which our loop cannot send."""
    if config.format.dialect or not config.logs.files:
        return config.format.dialect == RECORDED and bool(config.logs.files)
    return holds_exchanges(find_sources(config.logs.files)[0], config.logs)


def choose_eval_mode(
    config: Config, work: Workdir, split: str, samples: int = 1
) -> LiveTasks | LoggedSteps | Replay:
    limit = config.eval.limit
    _warn_if_outdated(work)
    if path := held_out_tasks(config, split):
        tasks = read_tasks(path)[:limit]
        _refuse_overlap(HeldOut(tasks), path, work)
        return (CommandTasks if config.eval.command else LiveTasks)(config, tasks, samples)
    runs = hold_out(work.runs, config.logs.held_out, config.curate.keep_unverified)[split][:limit]
    _refuse_overlap(HeldOut(Task(run.id, run.question) for run in runs), work.runs, work)
    return (Replay if config.eval.mode == "replay" else LoggedSteps)(runs, is_recording(config))


def _warn_if_outdated(work: Workdir) -> None:
    """Overlap is looked for in today's runs, which an earlier model was not trained on."""
    if work.examples.exists() and work.model.exists():
        data = ModelFolder.open(work.model).manifest.root.data
        if data.get("examples") != file_hash(work.examples):
            note(
                f"{work.model} was not trained on {work.examples}, so it may have seen the "
                "held-out tasks. Train it again with: reactune run"
            )


def _refuse_overlap(held_out: HeldOut, source: Path, work: Workdir) -> None:
    for trained in trained_on(work):
        if leaked := next(filter(held_out.overlap, read_trajectories(trained)), None):
            again = "reactune run" if trained == work.curated else "a new --workdir"
            raise InputError(
                f"{source} has a question or group that is trained on in {trained}: "
                f"{leaked.question[:80]!r}. Use other tasks, or train again with {again}."
            )
