"""Uses the failed runs to find a teacher's bad habits.

A *way* is how a run starts: the tools of its first step, and the names of their arguments. If a
teacher starts similar questions in two ways, and one of them mostly fails, the few successes of
that way were luck. Only first steps are compared, because later ones depend on different results.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from sys import intern
from typing import NamedTuple
from zlib import crc32

from reactune.core.trajectory import Trajectory
from reactune.core.words import words

LUCKY_HABIT = "lucky_habit"
"""The reason with which such a first step is masked."""

_MIN_SIMILARITY = 0.3
"""Two questions are of one kind if they have this share of their words in common."""
_MAX_CHANCE = 0.05
"""The chance of a false alarm in one log, for all the ways that are tested together."""
_MIN_FAILURES = 5
_MAX_WORDS = 64
_MAX_WAYS = 8
_MAX_COMPARED = 500
"""So many runs of a way are compared with so many others. It keeps the work linear."""
_NO_CALL = "no call"


class Start(NamedTuple):
    """How a run with a known outcome began."""

    way: str
    question: bytes
    """The hashes of the question's words."""
    succeeded: bool

    def words(self) -> frozenset[int]:
        """Return the hashes of the question's words as a set."""
        return frozenset(array("I", self.question))


class Habit(NamedTuple):
    """A way that mostly fails on questions for which the teacher has a better one."""

    way: str
    counts: tuple[int, int]
    """Its successes and its runs, on those questions."""
    other_counts: tuple[int, int]
    """The same for the other ways."""
    lucky_runs: list[int]
    """The numbers of its successful runs."""

    def describe(self) -> str:
        """Return the evidence as a sentence."""
        successes, runs = self.counts
        other_successes, other_runs = self.other_counts
        return (
            f"starting with {self.way} worked in {successes} of {runs} runs, and other starts in "
            f"{other_successes} of {other_runs} similar ones, so it is not trained on there."
        )


def start_of(run: Trajectory) -> Start | None:
    """Return how a run began, or None if it says nothing about a way."""
    steps = run.steps
    if run.outcome not in ("success", "failure") or not steps or steps[0].malformed:
        return None
    if steps[0].by == "student":
        return None  # It shows nothing about the teacher.
    if not steps[0].calls and len(steps) > 1:
        return None  # The conversation began with a greeting or a question back.
    calls = {f"{call.tool}({', '.join(sorted(call.arguments))})" for call in steps[0].calls}
    way = intern(" ".join(sorted(calls)) or _NO_CALL)
    question_words = islice(dict.fromkeys(words(run.question)), _MAX_WORDS)
    hashes = array("I", sorted(crc32(word.encode()) for word in question_words))
    return Start(way, hashes.tobytes(), run.outcome == "success")


def find_habits(starts: Mapping[int, Start]) -> list[Habit]:
    """Return the bad habits among the starts of runs, which are given by run number."""
    # A question that was logged many times is still one piece of evidence.
    distinct = list(dict.fromkeys(starts.values()))
    by_way: dict[str, list[Start]] = defaultdict(list)
    for start in distinct:
        by_way[start.way].append(start)
    suspects = [way for way, seen in by_way.items() if _mostly_fails(seen)]
    suspects = sorted(suspects, key=lambda way: -len(by_way[way]))[:_MAX_WAYS]

    habits = []
    for way in suspects:
        own = _spread(by_way[way])
        others = _similar(_spread([start for start in distinct if start.way != way]), own)
        own = _similar(own, others)
        if _is_clearly_worse(own, others, _MAX_CHANCE / len(suspects)):
            successes = {n: s for n, s in starts.items() if s.way == way and s.succeeded}
            lucky = set(_similar(successes.values(), others))
            numbers = [number for number, start in successes.items() if start in lucky]
            habits.append(Habit(way, _count(own), _count(others), numbers))
    return habits


def _count(starts: list[Start]) -> tuple[int, int]:
    return sum(start.succeeded for start in starts), len(starts)


def _mostly_fails(starts: list[Start]) -> bool:
    """Return whether a way fails more often than not. One that never works misleads nobody."""
    successes, runs = _count(starts)
    failures = runs - successes
    return failures >= _MIN_FAILURES and 0 < successes < failures


def _spread(starts: list[Start]) -> list[Start]:
    """Return at most `_MAX_COMPARED` starts, from all parts of the list."""
    return starts[:: len(starts) // _MAX_COMPARED + 1]


def _similar(starts: Iterable[Start], references: list[Start]) -> list[Start]:
    """Return the starts whose question is like that of a reference."""
    reference_words = [reference.words() for reference in references]

    def has_similar(own: frozenset[int]) -> bool:
        return any(_are_similar(own, other) for other in reference_words)

    return [start for start in starts if has_similar(start.words())]


def _are_similar(first: frozenset[int], second: frozenset[int]) -> bool:
    shared = len(first & second)
    return shared > _MIN_SIMILARITY * (len(first) + len(second) - shared)


def _is_clearly_worse(own: list[Start], others: list[Start], max_chance: float) -> bool:
    successes, runs = _count(own)
    other_successes, other_runs = _count(others)
    if not _mostly_fails(own) or other_successes <= other_runs / 2:
        return False
    from scipy.stats import fisher_exact  # Imported late, because it takes about a second.

    table = [[successes, runs - successes], [other_successes, other_runs - other_successes]]
    return bool(fisher_exact(table, alternative="less").pvalue < max_chance)
