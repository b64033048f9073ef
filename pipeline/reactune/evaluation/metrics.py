"""Sums an arm's runs up. What is unknown is None, never zero."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from reactune.core.trajectory import Trajectory
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.usage import total_usage


def success(runs: Sequence[Trajectory]) -> Json:
    """Infrastructure errors and unverified runs are counted apart, and are not in the rate."""
    outcomes = Counter(run.outcome for run in runs)
    judged = outcomes["success"] + outcomes["failure"]
    if not outcomes["success"] and outcomes["unverified"] > judged:
        judged = 0  # Only a run without an answer can fail then, which would read as 0% right.
    return {
        "tasks": len(runs),
        "successes": outcomes["success"],
        "errors": outcomes[None],
        "unverified": outcomes["unverified"],
        "success_rate": round(outcomes["success"] / judged, 4) if judged else None,
        "success_interval": wilson(outcomes["success"], judged),
    }


def summarise(runs: Sequence[Trajectory], *, scripted: bool) -> Json:
    """Each task counts once, by its first sample, but for pass^k.

    A scripted teacher gets no latency or tokens, which would say nothing about a model.
    """
    first = [run for run in runs if not run.sample]
    played = [run for run in first if run.outcome is not None]
    steps = [step for run in played for step in run.steps]
    usage = total_usage(run.usage for run in played) if played and not scripted else None
    tokens = {key: getattr(usage, key, None) for key in ("prompt_tokens", "completion_tokens")}
    return {
        **success(first),
        "pass_k": pass_k(runs),
        "steps": len(steps),
        "steps_per_task": round(len(steps) / len(played), 2) if played else None,
        "format_errors": sum(step.malformed is not None for step in steps),
        "invented_observations": sum(step.invented_observation for step in steps),
        "stopped": dict(Counter(run.stopped for run in first if run.stopped)),
        **escalations(played),
        **_timings([] if scripted else played),
        **tokens,
        **{
            f"{k}_per_task": n if n is None else round(n / len(played), 1)
            for k, n in tokens.items()
        },
    }


def escalations(runs: Sequence[Trajectory]) -> Json:
    sent = [
        [s.exchange.escalation["reason"] for s in run.steps if s.exchange and s.exchange.escalation]
        for run in runs
    ]
    return {
        "escalated_steps": sum(map(len, sent)),
        "escalated_runs": sum(map(bool, sent)),
        "escalations": dict(Counter(reason for run in sent for reason in run).most_common()),
    }


def pass_k(runs: Sequence[Trajectory]) -> dict[str, float]:
    """For each k, the chance that k tries of a task all succeed, without bias."""
    tries: defaultdict[str | None, list[bool]] = defaultdict(list)
    for run in runs:
        if run.outcome in ("success", "failure"):
            tries[run.task_id].append(run.outcome == "success")

    def chance(k: int) -> float:
        enough = (each for each in tries.values() if len(each) >= k)
        return statistics.fmean(math.comb(sum(e), k) / math.comb(len(e), k) for e in enough)

    most = max(map(len, tries.values()), default=0)
    return {str(k): round(chance(k), 4) for k in range(1, most + 1)}


def _timings(runs: Sequence[Trajectory]) -> Json:
    alone = [run.seconds for run in runs if run.seconds and run.origin.concurrency == 1]
    loaded = [run for run in runs if run.origin.concurrency != 1] or runs
    seconds = [run.seconds for run in loaded if run.seconds is not None]
    spans = sorted((r.started, r.started + r.seconds) for r in loaded if r.started and r.seconds)
    busy = until = 0.0
    for start, end in spans:  # Their union, which leaves out the pause before a resume.
        busy, until = busy + max(end - max(start, until), 0), max(until, end)
    return {
        "latency_p50_s": percentile(seconds, 50),
        "latency_p95_s": percentile(seconds, 95),
        "tasks_alone": len(alone),
        "latency_alone_p50_s": percentile(alone, 50),
        "latency_alone_p95_s": percentile(alone, 95),
        "tasks_per_hour": round(3600 * len(spans) / busy, 1) if busy else None,
    }


def wilson(successes: int, trials: int) -> list[float] | None:
    """The 95% Wilson score interval."""
    if not trials:
        return None
    from scipy.stats import binomtest  # Imported late, because it takes about a second.

    interval = binomtest(successes, trials).proportion_ci(0.95, method="wilson")
    return [round(float(interval.low), 4), round(float(interval.high), 4)]


def percentile(values: Sequence[float], rank: int) -> float | None:
    if len(values) < 2:
        return round(values[0], 3) if values else None
    return round(statistics.quantiles(values, n=100, method="inclusive")[rank - 1], 3)
