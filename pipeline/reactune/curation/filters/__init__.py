"""A filter takes a run and returns the reason to drop it, or None.

To keep the run but not learn one of its steps, it sets that step's `masked` to the reason.
"""

from collections.abc import Callable, Sequence
from functools import partial

from reactune.config.data import CurateSettings
from reactune.core.trajectory import ToolSpec, Trajectory
from reactune.curation.filters.basics import ambiguous, incomplete, malformed_step, outcome
from reactune.curation.filters.leaks import HeldOut, leaked_reward
from reactune.curation.filters.loops import loop
from reactune.curation.filters.results import invented_observation, tool_error
from reactune.curation.filters.support import unsupported_answer
from reactune.curation.filters.thoughts import runaway_thought
from reactune.curation.filters.tools import fit_tools

Filter = Callable[[Trajectory], str | None]


def built_in(
    settings: CurateSettings, held_out: HeldOut, tools: Sequence[ToolSpec] | None
) -> list[Filter]:
    """In order. A run or a step keeps the first reason that applies."""
    named: dict[str, Filter] = {
        "outcome": partial(outcome, keep_unverified=settings.keep_unverified),
        "ambiguous": ambiguous,
        "test_overlap": held_out.overlap,
        "leaked_reward": leaked_reward,
        "malformed_step": malformed_step,
        "invented_observation": invented_observation,
        "incomplete": incomplete,
        "tools": partial(fit_tools, today=tools, for_recordings=settings.tools is not None),
        "loop": loop,
        "tool_error": tool_error,
        "runaway_thought": partial(runaway_thought, limit=settings.max_thought_chars),
        "unsupported_answer": unsupported_answer,
    }
    skipped = {*settings.skip, *(["ambiguous"] if settings.keep_ambiguous else [])}
    return [check for name, check in named.items() if name not in skipped]
