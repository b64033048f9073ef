"""Sums an arm's runs up. What is unknown is None, never zero."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from reactune.trajectory import Json, Trajectory, total_usage

_Z95 = 1.959964


def success(runs: Sequence[Trajectory]) -> Json:
    """Infrastructure errors and unverified runs are counted apart, and are not in the rate."""
    outcomes = Counter(run.outcome for run in runs)
    judged = outcomes["success"] + outcomes["failure"]
    return {
        "tasks": len(runs),
        "successes": outcomes["success"],
        "errors": outcomes[None],
        "unverified": outcomes["unverified"],
        "success_rate": round(outcomes["success"] / judged, 4) if judged else None,
        "success_interval": wilson(outcomes["success"], judged),
    }


def summarise(runs: Sequence[Trajectory], *, scripted: bool) -> Json:
    """A scripted teacher gets no latency or tokens, which would say nothing about a model."""
    played = [run for run in runs if run.outcome is not None]
    steps = [step for run in played for step in run.steps]
    seconds = [] if scripted else [run.seconds for run in played if run.seconds is not None]
    usage = total_usage(run.usage for run in played) if played and not scripted else None
    tokens = usage.model_dump() if usage else dict.fromkeys(("prompt_tokens", "completion_tokens"))
    return {
        **success(runs),
        "steps": len(steps),
        "steps_per_task": round(len(steps) / len(played), 2) if played else None,
        "format_errors": sum(step.malformed is not None for step in steps),
        "invented_observations": sum(step.invented_observation for step in steps),
        "stopped": dict(Counter(run.stopped for run in runs if run.stopped)),
        "latency_p50_s": percentile(seconds, 50),
        "latency_p95_s": percentile(seconds, 95),
        **tokens,
        **{
            f"{k}_per_task": n if n is None else round(n / len(played), 1)
            for k, n in tokens.items()
        },
    }


def wilson(successes: int, trials: int) -> list[float] | None:
    """The 95% Wilson score interval."""
    if not trials:
        return None
    centre = successes + _Z95**2 / 2
    spread = _Z95 * math.sqrt(successes * (trials - successes) / trials + _Z95**2 / 4)
    return [abs(round((centre + side * spread) / (trials + _Z95**2), 4)) for side in (-1, 1)]


def percentile(values: Sequence[float], rank: int) -> float | None:
    if len(values) < 2:
        return round(values[0], 3) if values else None
    return round(statistics.quantiles(values, n=100, method="inclusive")[rank - 1], 3)
