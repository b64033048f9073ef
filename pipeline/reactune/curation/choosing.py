"""The rules that drop a good run because of the other runs: there are enough like it already."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from statistics import median

from reactune.config.data import CurateSettings, DataSettings
from reactune.curation.duplicates import find_duplicates
from reactune.curation.signatures import Signatures

_Rule = Callable[[Signatures], dict[int, str]]
"""Takes the runs that are left, and returns the reason to drop some of them, by run number."""


def find_surplus_runs(
    signatures: Signatures, settings: CurateSettings, data_settings: DataSettings
) -> dict[int, str]:
    """Return the reason to drop each run that is not needed, by run number.

    Each rule sees only the runs that the rules before it kept. The reasons come in the order in
    which the funnel lists them.
    """
    rules: list[_Rule] = [
        partial(find_duplicates, settings=settings, data_settings=data_settings),
        partial(_find_longer_runs, per_task=settings.per_task),
        partial(_find_common_tool_runs, balance=settings.balance),
        partial(_find_runs_over_limit, max_runs=settings.max_runs),
    ]
    remaining = dict(signatures)
    reasons: dict[int, str] = {}
    for rule in rules:
        for number, reason in sorted(rule(remaining).items(), key=lambda item: item[1]):
            del remaining[number]
            reasons[number] = reason
    return reasons


def _find_longer_runs(signatures: Signatures, per_task: int) -> dict[int, str]:
    """Drop all but the `per_task` shortest runs of each task."""
    shortest_first = sorted(signatures, key=lambda number: signatures[number].length)
    tasks = ((number, signatures[number].task_hash) for number in shortest_first)
    return dict.fromkeys(_over_quota(tasks, per_task), "longer_run")


def _find_common_tool_runs(signatures: Signatures, balance: float | None) -> dict[int, str]:
    """Drop the runs of a tool beyond `balance` times the number that the median tool has.

    A run counts for the rarest tool that it calls, so that no rare tool loses a run.
    """
    if not balance:
        return {}
    runs_per_tool = Counter(tool for signature in signatures.values() for tool in signature.tools)
    if not runs_per_tool:
        return {}
    runs_with_calls = [number for number, signature in signatures.items() if signature.tools]
    # In the order of a hash, the choice does not depend on the order of the log.
    runs_with_calls.sort(key=lambda number: signatures[number].content_hash)
    rarest_tools = {
        number: min(signatures[number].tools, key=lambda tool: (runs_per_tool[tool], tool))
        for number in runs_with_calls
    }
    median_runs = median(Counter(rarest_tools.values()).values())
    return dict.fromkeys(_over_quota(rarest_tools.items(), balance * median_runs), "common_tool")


def _find_runs_over_limit(signatures: Signatures, max_runs: int | None) -> dict[int, str]:
    """Drop all but the first `max_runs` runs."""
    if not max_runs:
        return {}
    return dict.fromkeys(list(signatures)[max_runs:], "over_max_runs")


def _over_quota(numbers_and_keys: Iterable[tuple[int, Hashable]], quota: float) -> list[int]:
    """Return the numbers of the runs that come after the first `quota` runs with the same key."""
    counts = Counter[Hashable]()
    surplus = []
    for number, key in numbers_and_keys:
        counts[key] += 1
        if counts[key] > quota:
            surplus.append(number)
    return surplus
