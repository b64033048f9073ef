"""Gives a run its outcome, from why it stopped and from the environment's checker."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from reactune.agent.environment import Environment
from reactune.agent.states import StateError, open_state
from reactune.core.trajectory import Origin, Step, Trajectory
from reactune.store.tasks import Task
from reactune.tools.functions import hidden_parameters
from reactune.tools.state import State
from reactune_serve.base.secrets import scrub

_NON_ANSWERS = ("", "I don't know.")


def set_outcome(
    run: Trajectory, task: Task, environment: Environment, state: State | None = None
) -> None:
    """Set the run's outcome. A checker that needs the final `state` gets it restored if it is None.

    A run that an outage or the command's budget stopped has no outcome. An answer that cannot be
    checked is unverified. This must not be called on a thread with a running event loop.
    """
    if run.stopped in ("error", "run_budget"):
        run.outcome = None
        return
    if run.stopped == "question":
        run.outcome = "unverified"
        return
    if run.answer is None:
        run.outcome = "failure"
        return
    verdict, run.error = None, None
    try:
        verdict = _check(run, task, environment, state)
    except StateError as error:
        run.error = str(error)
        return  # The outcome that the run got when it was made is the best that is known.
    except Exception as error:
        run.error = scrub(f"the checker raised {type(error).__name__}: {error}")
    if verdict is None:
        run.outcome = "unverified"
    elif verdict:
        run.outcome = "success"
    else:
        run.outcome = "failure"


def passes_doing_nothing(task: Task, environment: Environment) -> bool:
    """Return whether an agent passes a task by calling no tool and giving no real answer."""
    for answer in _NON_ANSWERS:
        origin = Origin(kind="reference", name="idle")
        run = Trajectory(id=task.id, turns=[task.first_turn(), Step(answer=answer)], origin=origin)
        set_outcome(run, task, environment)
        if run.outcome == "success":
            return True
    return False


def _check(run: Trajectory, task: Task, environment: Environment, state: State | None) -> Any:
    if not environment.checker:
        return None
    checker: Callable[..., Any] = environment.checker
    wanted = _further_parameters(checker)

    def check(final_state: State | None) -> Any:
        values = {"task": task, "run": run, "state": final_state}
        return checker(run.answer, task, **{name: values[kind] for name, kind in wanted.items()})

    async def restore_and_check() -> Any:
        async with open_state(environment, task, run) as restored:
            return check(restored)

    if state is None and "state" in wanted.values():
        return asyncio.run(restore_and_check())
    return check(state)


def _further_parameters(checker: Callable[..., Any]) -> dict[str, str]:
    """Return what each required parameter after the answer and the task is to be filled with."""
    further = list(inspect.signature(checker).parameters.values())[2:]
    names = [parameter.name for parameter in further if parameter.default is parameter.empty]
    if not names:
        return {}
    parameters = inspect.signature(checker, eval_str=True).parameters
    return hidden_parameters({name: parameters[name].annotation for name in names})
