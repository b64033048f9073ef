"""The label stage: gives an outcome to stored runs that have none, with a checker or the judge."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from reactune.agent.environment import load_environment
from reactune.agent.outcomes import set_outcome
from reactune.config.agent import CheckerSettings, TaskSettings
from reactune.config.schema import Config
from reactune.core.conversations import conversation_key, question_key
from reactune.core.trajectory import Outcome, Trajectory
from reactune.curation.judge import judge_runs
from reactune.curation.reviewed import with_review_labels
from reactune.store.tasks import Task, read_tasks, task_of
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import with_progress

_COUNT_NAMES: dict[Outcome | None, str] = {
    "success": "successful",
    "failure": "failed",
    "unverified": "unverified",
    None: "errors",
}
_RUNS_TO_INSPECT = 100


def label(runs: str | Path, output: str | Path, config: Config) -> Json:
    """Write `runs` to `output` with an outcome for each unverified one, and return the counts.

    A run that neither the checker nor the judge can decide stays unverified.
    """
    if not can_label(config):
        raise InputError(
            "There is nothing to judge with. Set tasks.train to questions with their answers, "
            "checker.name to your own file.py:function, or judge.base_url to a model. "
            "Or label some runs yourself with: reactune review"
        )
    output = Path(output)
    counts = Counter(trajectories=0, successful=0, failed=0, unverified=0)

    def label_and_count() -> Iterator[Trajectory]:
        stored_runs = with_progress("label", read_trajectories(runs))
        for run in label_runs(stored_runs, config, output.parent):
            counts["trajectories"] += 1
            counts[_COUNT_NAMES[run.outcome]] += 1
            yield run

    write_trajectories(output, label_and_count())
    return dict(counts)


def can_label(config: Config) -> bool:
    """Return whether the config has training tasks, a user's checker, a judge or review labels."""
    if config.review.labels.exists():
        return True
    return bool(config.tasks.train or _is_user_checker(config.checker) or config.judge.base_url)


def label_runs(runs: Iterable[Trajectory], config: Config, folder: Path) -> Iterator[Trajectory]:
    """Yield `runs` in order, with an outcome for each unverified one that can be decided.

    The checker goes first, and a person's label replaces any other. The judge gets what is left,
    and caches its verdicts in `folder`.
    """
    checked_runs = with_review_labels(_check_runs(runs, config), config.review.labels)
    if not config.judge.base_url:
        return checked_runs
    return judge_runs(checked_runs, config.judge, config.redact, folder)


def _check_runs(runs: Iterable[Trajectory], config: Config) -> Iterator[Trajectory]:
    """Link each run to its task, and score it with the checker if it is unverified."""
    environment = load_environment(config)
    tasks_by_key = _read_tasks_by_conversation(config.tasks)
    has_user_checker = _is_user_checker(config.checker)
    runs = iter(runs)
    first_runs = list(islice(runs, _RUNS_TO_INSPECT))
    agent_has_tools = any(run.tools for run in first_runs)
    for run in chain(first_runs, runs):
        if agent_has_tools and offers_no_tools(run):
            # A side call, such as one for a title, may quote a question but does not answer it.
            yield run
            continue
        # A run that Reactune's own loop made and checked is linked to its task already.
        if run.origin.kind not in ("model", "reference") or run.outcome == "unverified":
            candidates = tasks_by_key.get(run.conversation_key, [])
            task = _link_to_task(run, candidates, has_user_checker)
            if task is not None and run.outcome == "unverified":
                set_outcome(run, task, environment)
        yield run


def offers_no_tools(run: Trajectory) -> bool:
    """Return whether the recorded requests of a run are plain chat, with no tools."""
    return run.origin.kind == "recording" and run.origin.dialect == "tools" and not run.tools


def _link_to_task(run: Trajectory, candidates: list[Task], has_user_checker: bool) -> Task | None:
    """Return the task to check `run` against, and give the run that task's id and group.

    `candidates` are the tasks with the run's conversation. If their answers differ, there is no
    way to tell which one the run belongs to. A user's own checker can work without a stored task.
    """
    if not candidates and has_user_checker:
        return task_of(run)
    # Tasks that differ only in small talk, such as a last "yes" or "no", have the same key.
    turns = list(map(question_key, run.user_texts))
    same_turns = [task for task in candidates if list(map(question_key, task.user_texts)) == turns]
    candidates = same_turns or candidates
    if len({task.answer for task in candidates}) != 1:
        return None
    task = candidates[0]
    run.task_id = run.task_id or task.id
    run.group = task.group or run.group
    return task


def _read_tasks_by_conversation(settings: TaskSettings) -> dict[str, list[Task]]:
    tasks: dict[str, list[Task]] = {}
    for path in (settings.train, settings.dev, settings.test):
        if path:
            for task in read_tasks(path, settings.fields):
                tasks.setdefault(conversation_key(task.user_texts), []).append(task)
    return tasks


def _is_user_checker(settings: CheckerSettings) -> bool:
    """Return whether the checker is named as `file.py:function` or `module:function`."""
    return ":" in (settings.name or "")
