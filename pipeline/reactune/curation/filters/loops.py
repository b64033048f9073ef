"""A call that repeats an earlier one of the same turn and learns nothing new."""

from reactune.trajectory import Call, Step, Trajectory

_REPEATS_TO_DROP = 2


def loop(run: Trajectory) -> str | None:
    """One repeat is a bad step. More are a habit, which a student should not even see."""
    seen: list[Call] = []
    repeats = 0
    for turn in run.turns:
        if not isinstance(turn, Step):
            seen, repeats = [], 0
        elif turn.calls and all(any(_same(call, old) for old in seen) for call in turn.calls):
            turn.mask("loop")
            repeats += 1
            if repeats == _REPEATS_TO_DROP:
                return "loop"
        else:
            seen = seen[-64:] + turn.calls
    return None


def _same(a: Call, b: Call) -> bool:
    return (a.tool, a.observation, a.arguments) == (b.tool, b.observation, b.arguments)
