"""The improve stage. A round gathers lessons, trains on them, and gates the result on dev."""

from collections import Counter
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from reactune.config.data import RECORDED
from reactune.config.rounds import best_student, read_rounds, trained_on, write_round
from reactune.config.schema import Config
from reactune.config.thresholds import calibrated
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.curation.labelling import can_label
from reactune.curation.select import NothingLeftError, select
from reactune.evaluation.arms import can_ask_teacher, student_arm
from reactune.evaluation.command import CommandTasks
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.gate import decide, keeps_new_student
from reactune.evaluation.held_out import choose_eval_mode, held_out_logs
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import success
from reactune.formatting.examples import format_runs
from reactune.store.manifest import describe
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune.workflows.improve.corrections import lessons_of
from reactune.workflows.improve.escalations import import_traffic, lessons_in
from reactune.workflows.improve.pairs import write_pairs
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder
from reactune_train import launch

Lessons = list[tuple[str, Trajectory]]

_BEGUN = ".begun"
_NO_ERRORS = {"max_format_errors": 0, "max_tool_errors": 0}


def improve(config: Config, workdir: str | Path | None = None, rounds: int = 1) -> Json:
    """Do so many more rounds. The best student becomes the work folder's model."""
    work = Workdir(config, workdir)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        before = len(read_rounds(work))
        done = improve_in(evaluator, before + rounds)
    kept = sum(each["kept"] for each in done[before:])
    return {"model": ModelFolder.open(work.model).tuned().name, "kept": kept, "rounds": done}


def improve_in(evaluator: Evaluator, total: int) -> list[Json]:
    """Do rounds until there are `total`, or nothing is left to learn."""
    launch.check_recipe(evaluator.config.train)
    while len(done := read_rounds(evaluator.work)) < total:
        record = _round(evaluator, len(done) + 1, best_student(evaluator.work))
        if record is None:
            break
        write_round(evaluator.work, len(done) + 1, record)
    best_student(evaluator.work)
    return done


def _round(evaluator: Evaluator, number: int, student: ModelFolder) -> Json | None:
    config, work, here = evaluator.config, evaluator.work, evaluator.work.round(number)
    dev = choose_eval_mode(config, work, "dev")
    note(f"improve: round {number}.")
    attempts, lessons = _gather(evaluator, number, student)
    taught = _curate(config, work, here, lessons)
    if taught.keys() <= {"rehearsed"}:
        note("improve: there is no mistake or escalation to learn from.")
        return None
    write_text(here.path / _BEGUN, student.manifest.weights_hash)
    before = evaluator.play(student_arm(config, student), dev)
    evaluator.servers.stop()  # Training needs the memory.
    trained = _train(config, here, student)
    after = evaluator.play(student_arm(config, trained[-1]), dev)
    gate = decide(after, before, config.gate, "the last student")
    kept = keeps_new_student(gate, config.improve.keep_unproven)
    note(f"improve: the new student is {'kept' if kept else 'not kept'}. {gate['why']}")
    (here.path / _BEGUN).unlink()
    return {
        "weights": trained[-1].manifest.weights_hash,
        "kept": kept,
        "attempts": success(attempts),
        "lessons": taught,
        "dev_before": success(before),
        "dev_after": success(after),
        "gate": gate,
        "seconds": round(sum(folder.manifest.training.seconds for folder in trained), 1),
        "training": [folder.manifest.training.model_dump(mode="json") for folder in trained],
    }


def _gather(
    evaluator: Evaluator, number: int, student: ModelFolder
) -> tuple[list[Trajectory], Lessons]:
    config, work, here = evaluator.config, evaluator.work, evaluator.work.round(number)
    tasks, attempts, lessons = _tasks(config, number), list[Trajectory](), Lessons()
    own_loop = student.manifest.agent.dialect != RECORDED and not config.eval.command
    if tasks and (own_loop or config.eval.command):
        if not can_ask_teacher(config):
            raise InputError("Only a live teacher can take over. Set teacher.base_url.")
        arm = student_arm(
            config, student, None if own_loop else calibrated(config.gateway, student)
        )
        eval_mode = (
            LiveTasks(config, tasks) if own_loop else CommandTasks(config, tasks, 1, here.traffic)
        )
        if own_loop:  # The teacher takes over at the first error, so the rest would be wasted.
            strict = arm.agent.settings.model_copy(update=_NO_ERRORS)
            arm = replace(arm, agent=replace(arm.agent, settings=strict))
        output, load = here.attempts, config.improve.concurrency
        attempts = evaluator.play(
            replace(arm, name="attempts"), eval_mode, concurrency=load, output=output
        )
        lessons += lessons_of(attempts, tasks, config, here.collected) if own_loop else ()
    if config.improve.traffic and not config.improve.traffic.is_dir():
        raise InputError(f"improve.traffic: {config.improve.traffic} is no folder. Check the path.")
    learnt = {run.id for path in trained_on(work) for run in read_trajectories(path)}
    live = config.improve.traffic or config.gateway.record or work.traffic
    folders = dict.fromkeys([here.traffic, live, *(p for p in config.logs.files if p.is_dir())])
    # A resumed round keeps to the traffic that it began with, or its training would start over.
    begun = here.path / _BEGUN
    if not (begun.exists() and begun.read_text() == student.manifest.weights_hash):
        import_traffic(folders, config, here.imported)
    return attempts, [*lessons, *lessons_in(here.imported, config, learnt)]


def _curate(config: Config, work: Workdir, here: Workdir, lessons: Lessons) -> dict[str, int]:
    """How many lessons of each kind pass."""
    write_trajectories(here.runs, (run for _, run in lessons))
    try:
        held_out = held_out_logs(config, work)
        funnel = select(here.runs, here.curated, config, held_out, label=can_label(config))
    except NothingLeftError as error:
        note(f"curate: {error if lessons else 'there are no lessons.'}")
        return {}
    note(f"curate: {describe(funnel)}")
    used = {run.id for run in read_trajectories(here.curated)}
    return dict(Counter(kind for kind, run in lessons if run.id in used))


def _tasks(config: Config, number: int) -> list[Task]:
    """A student has learnt its own examples by heart, so new tasks show more mistakes."""
    if not config.tasks.train:
        return []
    tasks = read_tasks(config.tasks.train)
    size = min(config.improve.tasks, len(tasks))
    start = (min(config.collect.limit or 0, len(tasks)) + (number - 1) * size) % len(tasks)
    return list(islice(cycle(tasks), start, start + size))


def _train(config: Config, here: Workdir, student: ModelFolder) -> list[ModelFolder]:
    """The model after each phase. The last is `here.model`."""
    agent, settings = student.manifest.agent, config.improve
    form = agent.model_dump(include={"dialect", "prompt", "thoughts"}, exclude_none=True)
    config = config.model_copy(update={"format": config.format.model_copy(update=form)})
    format_runs(here.curated, here.examples, config)
    rate = settings.learning_rate or config.train.learning_rate / 2
    phases: list[tuple[Path, Json]] = [(here.examples, {"learning_rate": rate})]
    pairs = here.path / "pairs.jsonl"
    if settings.preference and write_pairs(here.curated, pairs, config):
        rate = settings.preference_learning_rate
        phases.append((pairs, {"method": settings.preference, "learning_rate": rate, "epochs": 1}))
    folders = [student]
    for number, (examples, changes) in enumerate(phases, start=1):
        # The round's own gate does the work of dev rows.
        fixed = {"start_from": folders[-1].path, "dev_share": 0, "patience": None}
        output = here.model if number == len(phases) else here.path / "before-preference"
        recipe = config.train.model_copy(update=changes | fixed)
        folders.append(launch.train(examples, output, recipe, agent, succeeds=True))
    return folders[1:]
