"""Runs all the stages in order, from the logs and tasks to the report."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from reactune.agent.build import build_agent
from reactune.collection.teacher import collect_runs, has_teacher, uses_replay
from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.config.thresholds import is_threshold_set_by_user
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.curation.labelling import can_label, label_runs
from reactune.curation.select import curate_runs
from reactune.evaluation.arms import can_ask_teacher
from reactune.evaluation.calibration import UnscoredTasksError, calibrate_with
from reactune.evaluation.command import CommandTasks
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.held_out import held_out_logs, held_out_tasks, is_recording
from reactune.evaluation.stage import evaluate_with
from reactune.formatting.call_types import can_absorb, find_call_types, sample_runs
from reactune.formatting.examples import format_runs, format_with, resolve_options
from reactune.importers.logs import import_logs
from reactune.prompts.call_type_files import write_call_types
from reactune.reporting import write_report
from reactune.store.manifest import describe, read_summary, written_summary
from reactune.store.tasks import read_tasks
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune.workflows.audit.stage import require_servable
from reactune.workflows.bases.advice import recommend_for_runs
from reactune.workflows.bases.candidates import choose_base, with_base
from reactune.workflows.improve.stage import improve_with, require_way_to_learn
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import choose_engine
from reactune_serve.model.folder import Servable
from reactune_serve.model.manifest import AgentProfile
from reactune_train import launch


def run(config: Config, workdir: str | Path | None = None) -> Json:
    """Do every stage that is not done yet, and return the report."""
    work = Workdir(config, workdir)
    _check_setup(config)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        is_paid_for = config.teacher.base_url or config.judge.base_url
        if (is_paid_for or config.train.candidates) and not work.model.exists():
            for base in _bases(config):
                _check_model(with_base(config, base))
        prepare_examples(config, work)
        if config.train.candidates:
            choose_base(evaluator, train)
        else:
            work.choice.unlink(missing_ok=True)
            _warn_of_default_base(config, work)
            train(work.examples, work.model, config)
        if config.improve.rounds:
            improve_with(evaluator, config.improve.rounds)
        if _should_calibrate(config):
            try:
                calibrate_with(evaluator)
            except UnscoredTasksError as error:
                note(f"calibrate: skipped. {error}")
        evaluate_with(evaluator)
        return write_report(config, work.path)


def prepare_examples(config: Config, work: Workdir) -> None:
    """Do the stages before training: import, collect, label, curate and format."""
    runs: Iterable[Trajectory] = ()
    if config.logs.files:
        _note_summary("import", import_logs(config.logs.files, work.imported, config))
        runs = read_trajectories(work.imported)
    if _should_collect(config):
        runs = chain(collect_runs(config, work.collected), runs)
    if can_label(config):
        runs = label_runs(runs, config, work.path)
    write_trajectories(work.runs, runs)

    held_out = held_out_logs(config, work)
    _note_summary("curate", curate_runs(work.runs, work.curated, config, held_out, label=False))
    _note_summary("format", _format_examples(config, work))


def _format_examples(config: Config, work: Workdir) -> Json:
    """Learn the call types, check that a student would get requests, and write the examples."""
    dialect = resolve_options(work.curated, config.format, config.agent.dialect)["dialect"]
    # All of a recording shows more of each slot, and also the call types that have no good run.
    is_recorded = dialect == RECORDED
    call_types = find_call_types(work.runs if is_recorded else work.curated, dialect, config)
    if config.format.prompt is None and can_absorb(call_types):
        without_prompt = config.format.model_copy(update={"prompt": "drop"})
        config = config.model_copy(update={"format": without_prompt})
    if not is_recorded:
        return format_runs(work.curated, work.examples, config)
    write_call_types(work.call_types, call_types)
    summary = format_with(work.curated, work.examples, config, call_types)
    require_servable(work.runs, AgentProfile.model_validate(summary["agent"]), config)
    return summary


def train(examples: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """LoRA-tune `train.model` on chat examples, write a model folder, and return a summary."""
    examples = Path(examples)
    config = config or Config()
    format_summary = written_summary(examples) or {}
    agent = AgentProfile.model_validate(format_summary.get("agent", {}))
    folder = launch.train(examples, Path(output), config.train, agent)
    return {"model": str(output), **folder.manifest.training.model_dump(mode="json")}


def _check_setup(config: Config) -> None:
    """Raise the errors that later stages would raise, before anything is paid for.

    Most calls here are made only for the errors that they may raise.
    """
    if not (config.tasks.train or config.logs.files):
        raise InputError("There is nothing to train on. Set tasks.train or logs.files.")
    if config.format.dialect == RECORDED and not config.logs.files:
        raise InputError("format.dialect=recorded needs a recording. Name it in logs.files.")
    held_out_tasks(config)
    if config.improve.rounds or config.train.candidates:
        held_out_tasks(config, "dev")
    if config.improve.rounds and config.tasks.train and config.improve.tasks:
        require_way_to_learn(config)
    if config.eval.command:
        CommandTasks(config, [])
    for path in (config.tasks.train, config.tasks.dev, config.tasks.test):
        if path:
            read_tasks(path, config.tasks.fields)
    build_agent(config)
    launch.check_recipe(config.train)
    for base in _bases(config):
        choose_engine(config.serve, Servable("base", base))


def _bases(config: Config) -> list[str]:
    return config.train.candidates or [config.train.model]


def _warn_of_default_base(config: Config, work: Workdir) -> None:
    """Warn if the user has chosen no base, and the default does not suit the data."""
    if "model" in config.train.model_fields_set or config.train.start_from:
        return
    good_runs = (read_summary(work.curated) or {})["kept"]
    advice = recommend_for_runs(sample_runs(work.curated), good_runs)
    if advice.model != config.train.model:
        note(
            f"warning: the default base, {config.train.model}, may not suit. {advice.sentence()} "
            "Or compare several with train.candidates."
        )


def _check_model(config: Config) -> None:
    """Refuse a model or a chat template now, before a teacher or a judge is paid."""
    from reactune_train.checks import check_model  # It imports torch, which takes seconds.

    if not config.train.start_from:
        native_tools = config.student_dialect == "tools" and not config.format.is_terse
        check_model(config.train, native_tools=native_tools)


def _should_collect(config: Config) -> bool:
    if not config.tasks.train:
        return False
    if not config.logs.files:
        return True
    # If the logs are another agent's, the training tasks only serve to label them.
    if config.eval.command or not has_teacher(config.teacher):
        return False
    return not is_recording(config.logs, config.format.dialect)


def _should_calibrate(config: Config) -> bool:
    if "cascade" not in config.eval.arms or is_threshold_set_by_user(config.gateway):
        return False
    if uses_replay(config.teacher) or not config.tasks.dev:
        return False
    return held_out_tasks(config) is not None and can_ask_teacher(config)


def _note_summary(stage: str, summary: Json) -> None:
    note(f"{stage}: {describe(summary)}")
