"""A call that repeats an earlier one of the same turn and learns nothing new."""

from reactune.core.trajectory import Call, Step, Trajectory, UserTurn

_REPEATS_TO_DROP = 2
_WINDOW = 64


def loop(run: Trajectory) -> str | None:
    """One repeat is a bad step. More are a habit, which a student should not even see."""
    seen: list[Call] = []
    repeats = 0
    for at, turn in enumerate(run.turns):
        if not isinstance(turn, Step):
            seen, repeats = [], 0
        elif turn.calls and all(any(_same(call, old) for old in seen) for call in turn.calls):
            if _polls(turn.calls[0], run.turns[at + 1 : at + 1 + _WINDOW]):
                continue
            turn.mask("loop")
            repeats += 1
            if repeats == _REPEATS_TO_DROP:
                return "loop"
        else:
            seen, repeats = seen[-_WINDOW:] + turn.calls, 0
    return None


def _polls(call: Call, later: list[UserTurn | Step]) -> bool:
    """Whether asking on did bring another result."""
    calls = (again for turn in later if isinstance(turn, Step) for again in turn.calls)
    return any(
        (again.tool, again.arguments) == (call.tool, call.arguments) and not _same(again, call)
        for again in calls
    )


def _same(a: Call, b: Call) -> bool:
    return (a.tool, a.observation, a.arguments) == (b.tool, b.observation, b.arguments)
