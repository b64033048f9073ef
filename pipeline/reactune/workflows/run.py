"""The stages in order, and the two that the other packages carry out."""

from itertools import chain
from pathlib import Path

from reactune.agent.build import build_agent
from reactune.collection.teacher import collect_runs, has_teacher, replays
from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.config.thresholds import set_by_hand
from reactune.config.workdir import Workdir
from reactune.curation.labelling import can_label, labelled
from reactune.curation.select import select
from reactune.evaluation.arms import can_ask_teacher
from reactune.evaluation.calibration import UnjudgedError, calibrate_in
from reactune.evaluation.command import CommandTasks
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.held_out import held_out_logs, held_out_tasks, is_recording
from reactune.evaluation.stage import evaluate_in
from reactune.formatting.examples import format_runs, share_one_prompt
from reactune.importers.logs import import_logs
from reactune.reporting import write_report
from reactune.store.manifest import describe, written_summary
from reactune.store.tasks import read_tasks
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune.workflows.improve.stage import improve_in
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import choose_engine
from reactune_serve.model.manifest import AgentProfile
from reactune_train import launch


def run(config: Config, workdir: str | Path | None = None) -> Json:
    """Do every stage that is not done yet, and return the report."""
    work = Workdir(config, workdir)
    _check_ahead(config)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        prepare_examples(config, work)
        train(work.examples, work.model, config)
        if config.improve.rounds:
            improve_in(evaluator, config.improve.rounds)
        if _calibrates(config):
            try:
                calibrate_in(evaluator)
            except UnjudgedError as error:
                note(f"calibrate: skipped. {error}")
        evaluate_in(evaluator)
        return write_report(config, work.path)


def prepare_examples(config: Config, work: Workdir) -> None:
    """The stages before training."""
    if config.logs.files:
        _report("import", import_logs(config.logs.files, work.imported, config))
    imported = read_trajectories(work.imported) if config.logs.files else iter(())
    # For another agent, the training tasks only label its logs.
    teaches = has_teacher(config.teacher) and not (is_recording(config) or config.eval.command)
    collects = config.tasks.train and (teaches or not config.logs.files)
    collected = collect_runs(config, work.collected) if collects else []
    runs = chain(collected, imported)
    write_trajectories(work.runs, labelled(runs, config, work.path) if can_label(config) else runs)
    held_out = held_out_logs(config, work)
    _report("curate", select(work.runs, work.curated, config, held_out, label=False))
    if config.format.prompt is None and share_one_prompt(work.curated, config):
        dropping = config.format.model_copy(update={"prompt": "drop"})
        config = config.model_copy(update={"format": dropping})
    _report("format", format_runs(work.curated, work.examples, config))


def train(examples: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """LoRA-tune `train.model` on chat examples, write a model folder, and return a summary."""
    examples, config = Path(examples), config or Config()
    agent = AgentProfile.model_validate((written_summary(examples) or {}).get("agent", {}))
    folder = launch.train(examples, Path(output), config.train, agent)
    return {"model": str(output), **folder.manifest.training.model_dump(mode="json")}


def _check_ahead(config: Config) -> None:
    """Find what a later stage would trip over before anything is paid for."""
    if not (config.tasks.train or config.logs.files):
        raise InputError("There is nothing to train on. Set tasks.train or logs.files.")
    if config.format.dialect == RECORDED and not config.logs.files:
        raise InputError("format.dialect=recorded needs a recording. Name it in logs.files.")
    held_out_tasks(config)
    if config.improve.rounds:
        held_out_tasks(config, "dev")
        if config.tasks.train and config.improve.tasks and not can_ask_teacher(config):
            raise InputError("improve.rounds needs a live teacher. Set teacher.base_url.")
    if config.eval.command:
        CommandTasks(config, [])
    for path in filter(None, (config.tasks.train, config.tasks.dev, config.tasks.test)):
        read_tasks(path)
    build_agent(config)
    launch.check_recipe(config.train)
    choose_engine(config.serve)


def _calibrates(config: Config) -> bool:
    wanted = "cascade" in config.eval.arms and not set_by_hand(config.gateway)
    wanted = wanted and not replays(config.teacher)
    return bool(wanted and config.tasks.dev and held_out_tasks(config) and can_ask_teacher(config))


def _report(stage: str, summary: Json) -> None:
    note(f"{stage}: {describe(summary)}")
