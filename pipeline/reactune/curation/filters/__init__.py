"""The built-in filters, and the contract that every filter follows.

A filter is a function of one run. It can do three things:

- To drop the run, it returns a reason, such as `"too_slow"`. No later filter sees the run.
- To keep the run, it returns None.
- To keep the run but not train on one step, it calls `step.mask(reason)`. The step stays as
  context, and keeps the first reason that it is given. The run is dropped for that reason instead
  if it has no step left to train on, or if `curate.bad_steps` says so.

A reason is a short name in snake_case. It appears in the funnel and in the rejects file.

A filter sees the run before redaction, and what it changes in the run is written to the output.
It may run in a worker process, so it must not remember anything from one run to the next. A rule
that compares runs belongs in `curation/choosing.py` or `curation/habits.py`.

To add a built-in filter, write the function in a new file of this folder (`thoughts.py` is a short
example), import it here, and add one line to `built_in_filters`. It is then always on. To let
users turn it off with `curate.skip`, also add its name to `RunFilter` in `config/data.py`.
If `benchmarks/false_alarms.py` shows it wrong on over 1% of good runs, add it to `curate.warn`.

A user's own filters follow the same contract, and run after the built-in ones. They are turned on
with `curate.filters`, or with the `filters` argument of `reactune.curate`.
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
from reactune.curation.filters.tools import check_tools

Filter = Callable[[Trajectory], str | None]
"""Returns the reason to drop a run, or None to keep it. It may also mask steps."""


def built_in_filters(
    settings: CurateSettings, held_out: HeldOut, current_tools: Sequence[ToolSpec] | None
) -> dict[str, Filter]:
    """Return the registry: every built-in filter by its name, in the order in which they run.

    The order matters, because a run or a step keeps the first reason that applies. A filter that
    needs more than the run gets it here, through `partial`.
    """
    return {
        "outcome": partial(outcome, keep_unverified=settings.keep_unverified),
        "ambiguous": ambiguous,
        "test_overlap": held_out.overlap,
        "leaked_reward": leaked_reward,
        "malformed_step": malformed_step,
        "invented_observation": partial(
            invented_observation, keep_sound_calls=settings.bad_steps == "cut"
        ),
        "incomplete": incomplete,
        "tools": partial(
            check_tools, current_tools=current_tools, for_recordings=settings.tools is not None
        ),
        "loop": loop,
        "tool_error": tool_error,
        "runaway_thought": partial(runaway_thought, max_chars=settings.max_thought_chars),
        "unsupported_answer": unsupported_answer,
    }


def enabled_filters(
    settings: CurateSettings, held_out: HeldOut, current_tools: Sequence[ToolSpec] | None
) -> list[Filter]:
    """Return the built-in filters that the settings do not turn off, in order."""
    turned_off: set[str] = set(settings.skip)
    if settings.keep_ambiguous:
        turned_off.add("ambiguous")
    registry = built_in_filters(settings, held_out, current_tools)
    for name in settings.warn:
        registry[name] = partial(_only_warn, registry[name], name)
    return [run_filter for name, run_filter in registry.items() if name not in turned_off]


def _only_warn(run_filter: Filter, name: str, run: Trajectory) -> None:
    """Apply a filter, but turn its reason and its masks into a warning in the run."""
    masks = [step.masked for step in run.steps]
    is_flagged = bool(run_filter(run))
    for step, mask in zip(run.steps, masks, strict=True):
        is_flagged |= step.masked != mask
        step.masked = mask
    if is_flagged and name not in run.warnings:
        run.warnings.append(name)
