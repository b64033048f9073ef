"""Finds a student's bad steps by the signs that the cascade goes by."""

from collections.abc import Iterator
from zlib import crc32

from reactune.agent.escalation import setback, step_fault
from reactune.config.schema import Config
from reactune.core.trajectory import Step, Trajectory

_NAMES = {"after_tool_error": "tool_error", "after_empty_result": "empty_result"}


def mistakes(run: Trajectory, config: Config) -> Iterator[tuple[int, str]]:
    """Each bad step's place among the run's steps, and what is wrong with it."""
    settings = config.gateway.model_copy(update={"risky_tools": [], "min_logprob": None})
    places = ((at, turn) for at, turn in enumerate(run.turns) if isinstance(turn, Step))
    for number, (at, step) in enumerate(places):
        if step.by == "student":
            fault = step_fault(step, run.turns[:at], settings) or setback([step], settings)
            if fault:
                yield number, _NAMES.get(fault, fault)


def mask_mistakes(run: Trajectory, config: Config) -> Trajectory:
    """In a run that ends well, the student's other steps are worth repeating."""
    steps = run.steps
    for step in steps:
        step.masked = None if step.masked == "students_own" else step.masked
    for number, fault in mistakes(run, config):
        steps[number].mask(fault)
    return run


def is_rehearsed(run: Trajectory, config: Config) -> bool:
    """Whether this flawless run is among the share that is trained on again."""
    return crc32(run.question.encode()) < config.improve.own_share * 2**32
