"""Learns the grounding rules of each call type from the runs that a student is trained on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from reactune.agent.grounding.learning import learn_rules
from reactune.agent.grounding.sources import Sources
from reactune.config.data import RECORDED
from reactune.core.trajectory import Step, Trajectory
from reactune.dialects import get_dialect
from reactune.dialects.conversation import preamble
from reactune.dialects.messages import BadRecordError
from reactune.prompts.clients import client_of
from reactune.prompts.recorded import recorded_steps
from reactune.prompts.student_view import StudentView
from reactune_serve.model.manifest import ValueRule

_MAX_STEPS = 4000
_MAX_STEPS_PER_RUN = 50


def find_grounding(
    runs: Iterable[Trajectory], dialect: str, view: StudentView
) -> dict[str, list[ValueRule]]:
    """Return the rules of each call type, by its name. `runs` must be redacted."""
    read_steps = _recorded_steps if dialect == RECORDED else _own_steps
    all_steps = (
        entry
        for run in runs
        for entry in islice(read_steps(run, dialect, view), _MAX_STEPS_PER_RUN)
    )
    steps = defaultdict(list)
    for name, step, sources in islice(all_steps, _MAX_STEPS):
        steps[name].append((step, sources))
    return {name: learn_rules(seen) for name, seen in steps.items()}


def _own_steps(
    run: Trajectory, dialect: str, view: StudentView
) -> Iterator[tuple[str, Step, Sources]]:
    _, match = view.own_opening(preamble(get_dialect(dialect), run.instructions, run.tools))
    for index, turn in enumerate(run.turns):
        if match and isinstance(turn, Step) and not turn.masked:
            yield match.prompt.name, turn, Sources(run.turns[:index], match.slot_texts())


def _recorded_steps(
    run: Trajectory, dialect: str, view: StudentView
) -> Iterator[tuple[str, Step, Sources]]:
    """Read each step and its history as the gateway will read them."""
    if not any(step.exchange for step in run.steps):
        return
    for step, chat, reply in recorded_steps(run):
        match = view.match(chat)
        if not match or step.masked:
            continue
        client = client_of(match.prompt, chat["tools"])
        try:
            turns = client.history(match.messages)
        except BadRecordError:
            continue
        yield match.prompt.name, client.read(reply), Sources(turns, match.slot_texts())
