"""A filter for steps that repeat earlier calls and get no new result."""

from reactune.core.trajectory import Call, Step, Trajectory, UserTurn
from reactune.curation.filters.basics import mask_from

_REPEATS_TO_CUT = 2
_WINDOW = 64
"""How many calls to look back, and how many turns to look ahead. It keeps long runs cheap."""


def loop(run: Trajectory) -> None:
    """Mask a step that only repeats earlier calls, and the rest of a run that does so twice.

    One repeat is a mistake from which the agent can recover. More are a habit, which a student
    should not see even as context. Only the calls since the user's last turn count, and polling
    that ends in a new result is not a loop.
    """
    earlier_calls: list[Call] = []
    repeats = 0
    for index, turn in enumerate(run.turns):
        if not isinstance(turn, Step):
            earlier_calls = []
            repeats = 0
        elif not _only_repeats(turn, earlier_calls):
            earlier_calls = earlier_calls[-_WINDOW:] + turn.calls
            repeats = 0
        elif not _is_polling(turn.calls[0], run.turns[index + 1 : index + 1 + _WINDOW]):
            turn.mask("loop")
            repeats += 1
            if repeats == _REPEATS_TO_CUT:
                mask_from(run, turn, "loop")
                return


def _only_repeats(step: Step, earlier_calls: list[Call]) -> bool:
    """Return whether the step has calls, and each was made before with the same result."""
    if not step.calls:
        return False
    return all(any(_is_repeat(call, earlier) for earlier in earlier_calls) for call in step.calls)


def _is_polling(call: Call, later_turns: list[UserTurn | Step]) -> bool:
    """Return whether the same call gets a different result later."""
    later_calls = (later for turn in later_turns if isinstance(turn, Step) for later in turn.calls)
    return any(
        _is_same_request(later, call) and later.observation != call.observation
        for later in later_calls
    )


def _is_repeat(call: Call, other: Call) -> bool:
    return call.observation == other.observation and _is_same_request(call, other)


def _is_same_request(call: Call, other: Call) -> bool:
    return call.tool == other.tool and call.arguments == other.arguments
