"""The improve stage. A round gathers lessons, trains on them, and gates the result on dev."""

from collections import Counter
from dataclasses import replace
from itertools import compress, cycle, islice
from pathlib import Path

from reactune.config.data import RECORDED
from reactune.config.rounds import read_rounds, restore_best_student, training_files, write_round
from reactune.config.schema import Config
from reactune.config.thresholds import with_calibrated_threshold
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.labelling import can_label
from reactune.curation.select import NothingLeftError, curate_runs
from reactune.evaluation.arms import can_ask_teacher, student_arm
from reactune.evaluation.command import CommandTasks
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.gate import decide, keeps_new_student
from reactune.evaluation.held_out import choose_eval_mode, held_out_logs
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import summarise_outcomes
from reactune.formatting.examples import format_with
from reactune.store.manifest import describe
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune.workflows.improve.corrections import for_attempts, lessons_from_attempts
from reactune.workflows.improve.escalations import import_traffic, lessons_from_traffic
from reactune.workflows.improve.lessons import Lesson
from reactune.workflows.improve.own_lessons import learn_alone
from reactune.workflows.improve.pairs import write_pairs
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder
from reactune_train import launch

_IN_PROGRESS = ".begun"
"""The file that marks a round whose lessons are fixed. It holds the student's weights hash."""


def improve(config: Config, workdir: str | Path | None = None, rounds: int = 1) -> Json:
    """Do `rounds` more rounds, and make the best student the work folder's model.

    Returns that `model`, how many of the new students were `kept`, and all `rounds` so far.
    """
    work = Workdir(config, workdir)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        earlier = len(read_rounds(work))
        records = improve_with(evaluator, earlier + rounds)
    kept = sum(record["kept"] for record in records[earlier:])
    return {"model": ModelFolder.open(work.model).tuned().name, "kept": kept, "rounds": records}


def improve_with(evaluator: Evaluator, total_rounds: int) -> list[Json]:
    """Do rounds until there are `total_rounds` or nothing is left to learn. Return every record.

    The caller holds the work folder's lock.
    """
    work = evaluator.work
    launch.check_recipe(evaluator.config.train)
    records = read_rounds(work)
    while len(records) < total_rounds:
        number = len(records) + 1
        record = _run_round(evaluator, number, restore_best_student(work))
        if record is None:
            break
        write_round(work, number, record)
        records = read_rounds(work)
    restore_best_student(work)  # This also copies it to the work folder's model.
    return records


def require_way_to_learn(config: Config) -> None:
    """Refuse a round whose attempts neither a teacher nor a search could make up for."""
    if config.eval.command and not can_ask_teacher(config):
        raise InputError(
            "Only a live teacher can take over from your own agent. Set teacher.base_url."
        )


def _run_round(evaluator: Evaluator, number: int, student: ModelFolder) -> Json | None:
    """Do one round, and return its record, or None if there is nothing to learn."""
    config, work = evaluator.config, evaluator.work
    round_work = work.round(number)
    dev = choose_eval_mode(config, work, "dev")
    note(f"improve: round {number}.")

    tasks = _choose_tasks(config, number)
    attempts, lessons = _learn_from_tasks(evaluator, round_work, student, tasks)
    lessons += _learn_from_traffic(config, work, round_work, student)
    lesson_counts = _curate_lessons(config, work, round_work, lessons)
    is_search_off = not (config.improve.branches or can_ask_teacher(config))
    if not lesson_counts or (lesson_counts.keys() == {"rehearsed"} and not is_search_off):
        note("improve: there is no mistake or escalation to learn from.")
        return None

    write_text(round_work.path / _IN_PROGRESS, student.manifest.weights_hash)
    runs_before = evaluator.play(student_arm(config, student), dev)
    evaluator.servers.stop()  # Training needs the memory.
    models = _train_further(config, round_work, student)
    new_student = models[-1]
    runs_after = evaluator.play(student_arm(config, new_student), dev)

    gate = decide(runs_after, runs_before, config.gate, "the last student")
    kept = keeps_new_student(gate, config.improve.keep_unproven)
    decision = "kept" if kept else "not kept"
    note(f"improve: the new student is {decision}. {gate['why']}")
    (round_work.path / _IN_PROGRESS).unlink()
    return {
        "weights": new_student.manifest.weights_hash,
        "kept": kept,
        "attempts": summarise_outcomes(attempts),
        "lessons": lesson_counts,
        "dev_before": summarise_outcomes(runs_before),
        "dev_after": summarise_outcomes(runs_after),
        "gate": gate,
        "seconds": round(sum(model.manifest.training.seconds for model in models), 1),
        "training": [model.manifest.training.model_dump(mode="json") for model in models],
    }


def _choose_tasks(config: Config, number: int) -> list[Task]:
    """Return the training tasks for round `number`: the next ones in the file, wrapping around.

    A student has learnt its own examples by heart, so new tasks show more of its mistakes.
    """
    if not config.tasks.train:
        return []
    tasks = read_tasks(config.tasks.train, config.tasks.fields)
    held_out_files = filter(None, (config.tasks.dev, config.tasks.test))
    held_out = HeldOut(
        task for path in held_out_files for task in read_tasks(path, config.tasks.fields)
    )
    is_usable = [not held_out.overlaps_task(task) for task in tasks]
    usable = list(compress(tasks, is_usable))
    if len(usable) < len(tasks):
        note(
            f"improve: {len(tasks) - len(usable)} tasks are left out, as dev or test has them too."
        )
    if not usable:
        return []
    per_round = min(config.improve.tasks, len(usable))
    collected = sum(is_usable[: config.collect.limit or 0])
    start = (collected + (number - 1) * per_round) % len(usable)
    return list(islice(cycle(usable), start, start + per_round))


def _learn_from_tasks(
    evaluator: Evaluator, round_work: Workdir, student: ModelFolder, tasks: list[Task]
) -> tuple[list[Trajectory], list[Lesson]]:
    """Have the student attempt the tasks. Return its attempts, and the lessons that they give."""
    config = evaluator.config
    # Our loop cannot send the requests of another agent, which a student of a recording expects.
    can_attempt = config.eval.command or student.manifest.agent.dialect != RECORDED
    if not tasks or not can_attempt:
        return [], []
    if not can_ask_teacher(config):
        require_way_to_learn(config)
        arm = student_arm(config, student)
        return learn_alone(evaluator, arm, tasks, round_work.attempts, round_work.found)

    eval_mode: LiveTasks
    if config.eval.command:
        arm = student_arm(config, student, with_calibrated_threshold(config.gateway, student))
        eval_mode = CommandTasks(config, tasks, record=round_work.traffic)
    else:
        arm = student_arm(config, student)
        arm = replace(arm, agent=for_attempts(arm.agent))
        eval_mode = LiveTasks(config, tasks)
    attempts = evaluator.play(
        replace(arm, name="attempts"),
        eval_mode,
        concurrency=config.improve.concurrency,
        output=round_work.attempts,
    )
    if config.eval.command:  # These lessons are the escalations in the round's recording.
        return attempts, []
    return attempts, list(lessons_from_attempts(attempts, tasks, config, round_work.collected))


def _learn_from_traffic(
    config: Config, work: Workdir, round_work: Workdir, student: ModelFolder
) -> list[Lesson]:
    """Return the new lessons in the recordings of this round, of the gateway and of the logs."""
    settings = config.improve
    if settings.traffic and not settings.traffic.is_dir():
        raise InputError(f"improve.traffic: {settings.traffic} is no folder. Check the path.")
    trained_ids = {run.id for path in training_files(work) for run in read_trajectories(path)}
    # A resumed round keeps the traffic that it began with, or its training would start over.
    if not _is_resumed(round_work, student):
        gateway_folder = settings.traffic or work.recording
        log_folders = [path for path in config.logs.files if path.is_dir()]
        unique_folders = dict.fromkeys([round_work.traffic, gateway_folder, *log_folders])
        import_traffic(unique_folders, config, round_work.imported)
    return list(lessons_from_traffic(round_work.imported, config, trained_ids))


def _is_resumed(round_work: Workdir, student: ModelFolder) -> bool:
    marker = round_work.path / _IN_PROGRESS
    return marker.exists() and marker.read_text() == student.manifest.weights_hash


def _curate_lessons(
    config: Config, work: Workdir, round_work: Workdir, lessons: list[Lesson]
) -> dict[str, int]:
    """Curate the lessons, and return how many of each kind pass."""
    write_trajectories(round_work.runs, (lesson.run for lesson in lessons))
    try:
        held_out = held_out_logs(config, work)
        funnel = curate_runs(
            round_work.runs, round_work.curated, config, held_out, label=can_label(config)
        )
    except NothingLeftError as error:
        if lessons:
            note(f"curate: {error}")
        else:
            note("curate: there are no lessons.")
        return {}
    note(f"curate: {describe(funnel)}")
    curated_ids = {run.id for run in read_trajectories(round_work.curated)}
    return dict(Counter(lesson.kind for lesson in lessons if lesson.run.id in curated_ids))


def _train_further(config: Config, round_work: Workdir, student: ModelFolder) -> list[ModelFolder]:
    """Train the student on the round's lessons, then on preference pairs if that is asked for.

    Returns the model after each of these phases. The last one is in `round_work.model`.
    """
    agent, settings = student.manifest.agent, config.improve
    # The lessons must have the format that the student was first trained on.
    student_format = agent.model_dump(include={"dialect", "prompt", "thoughts"}, exclude_none=True)
    student_format["terse"] = False  # Each of its call types says whether it is terse.
    config = config.model_copy(update={"format": config.format.model_copy(update=student_format)})
    format_with(round_work.curated, round_work.examples, config, agent.prompts)

    def train(start: ModelFolder, examples: Path, output: Path, **changes: object) -> ModelFolder:
        # No examples are held out for early stopping, because the round has its own gate.
        changes |= {"start_from": start.path, "candidates": [], "dev_share": 0, "patience": None}
        recipe = config.train.model_copy(update=changes)
        return launch.train(examples, output, recipe, agent, replaces_parent=True)

    learning_rate = settings.learning_rate or config.train.learning_rate / 2
    pairs = round_work.path / "pairs.jsonl"
    if not settings.preference or write_pairs(round_work.curated, pairs, config, agent) == 0:
        return [train(student, round_work.examples, round_work.model, learning_rate=learning_rate)]
    first_output = round_work.path / "before-preference"
    first = train(student, round_work.examples, first_output, learning_rate=learning_rate)
    second = train(
        first,
        pairs,
        round_work.model,
        method=settings.preference,
        learning_rate=settings.preference_learning_rate,
        epochs=1,
    )
    return [first, second]
