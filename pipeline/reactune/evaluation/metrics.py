"""Summarises an arm's runs in figures. A figure that is unknown is None, never zero."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from reactune.core.trajectory import Trajectory
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import TEACHERS_CALL_TYPE
from reactune_serve.protocols.usage import total_usage

SECONDS_PER_HOUR = 3600


def summarise_outcomes(runs: Sequence[Trajectory]) -> Json:
    """Count the outcomes, and return them with the success rate and its interval.

    Infrastructure errors and unverified runs are counted separately, and are not in the rate.
    """
    outcomes = Counter(run.outcome for run in runs)
    scored = outcomes["success"] + outcomes["failure"]
    if not outcomes["success"] and outcomes["unverified"] > scored:
        # The answers are not checked, so a run can only fail, by giving no answer. A rate would
        # then read as 0% right.
        scored = 0
    return {
        "tasks": len(runs),
        "successes": outcomes["success"],
        "errors": outcomes[None],
        "unverified": outcomes["unverified"],
        "success_rate": ratio(outcomes["success"], scored, digits=4),
        "success_interval": wilson(outcomes["success"], scored),
    }


def summarise(runs: Sequence[Trajectory], *, scripted: bool) -> Json:
    """Return an arm's figures. Except in pass^k, only the first sample of each task counts.

    A scripted teacher gets no latency or tokens, which would say nothing about a model.
    """
    first_samples = [run for run in runs if not run.sample]
    completed = [run for run in first_samples if run.outcome is not None]
    steps = [step for run in completed for step in run.steps]
    measured = [] if scripted else completed
    return {
        **summarise_outcomes(first_samples),
        "pass_k": pass_k(runs),
        "steps": len(steps),
        "steps_per_task": ratio(len(steps), len(completed), digits=2),
        "format_errors": sum(step.malformed is not None for step in steps),
        "invented_observations": sum(step.invented_observation for step in steps),
        "stopped": dict(Counter(run.stopped for run in first_samples if run.stopped)),
        **count_escalations(completed),
        "call_types": count_by_call_type(completed),
        **_measure_timings(measured),
        **_count_tokens(measured),
    }


def count_escalations(runs: Sequence[Trajectory]) -> Json:
    """Count the steps and runs that went to the teacher, and the reasons, commonest first."""
    reasons_by_run = [escalation_reasons(run) for run in runs]
    counts = Counter(reason for reasons in reasons_by_run for reason in reasons)
    return {
        "escalated_steps": counts.total(),
        "escalated_runs": sum(1 for reasons in reasons_by_run if reasons),
        "escalations": dict(counts.most_common()),
    }


def count_writes(runs: Sequence[Trajectory], write_tools: Sequence[str]) -> Json:
    """Count the writes that worked, and those of failed runs, in each task's first sample.

    A checker judges only the whole run, so every write of a failed run counts as wrong.
    """
    counts = {"writes": 0, "wrong_writes": 0, "runs_with_wrong_writes": 0}
    for run in runs:
        writes = sum(call.tool in write_tools and not call.failed for call in run.calls)
        if run.sample or run.outcome is None or not writes:
            continue
        counts["writes"] += writes
        if run.outcome == "failure":
            counts["wrong_writes"] += writes
            counts["runs_with_wrong_writes"] += 1
    return counts


def escalation_reasons(run: Trajectory) -> list[str]:
    """Return the reason for each step of the run that went to the teacher."""
    exchanges = [step.exchange for step in run.steps if step.exchange]
    return [exchange.escalation["reason"] for exchange in exchanges if exchange.escalation]


def needed_the_teacher(run: Trajectory) -> bool:
    """Return whether the teacher did any of the work that a student alone should have done.

    A side call, such as a title, is not that work: it is of a call type that stays with the
    teacher, and it calls no tool. But a run that has only such calls shows nothing of the student.
    """
    escalated = [
        (step, step.exchange.escalation["reason"])
        for step in run.steps
        if step.exchange and step.exchange.escalation
    ]
    if escalated and len(escalated) == len(run.steps):
        return True
    return any(reason != TEACHERS_CALL_TYPE or step.calls for step, reason in escalated)


def count_by_call_type(runs: Sequence[Trajectory]) -> Json:
    """Return the evidence on each call type: who took its steps, and how its runs ended."""
    figures: Json = {}
    for run in runs:
        exchanges = [step.exchange for step in run.steps if step.exchange]
        for name in dict.fromkeys(filter(None, (exchange.call_type for exchange in exchanges))):
            escalations = [item.escalation for item in exchanges if item.call_type == name]
            reasons = [escalation["reason"] for escalation in escalations if escalation]
            zeros = {"runs": 0, "successes": 0, "steps": 0, "student_steps": 0}
            counts = figures.setdefault(name, {**zeros, "escalations": Counter()})
            counts["runs"] += 1
            counts["successes"] += run.outcome == "success"
            counts["steps"] += len(escalations)
            counts["student_steps"] += len(escalations) - len(reasons)
            counts["escalations"].update(reasons)
    return {
        name: counts | {"escalations": dict(counts["escalations"].most_common())}
        for name, counts in figures.items()
    }


def pass_k(runs: Sequence[Trajectory]) -> dict[str, float]:
    """For each k, return an unbiased estimate of the chance that k tries of a task all succeed."""
    tries_by_task: defaultdict[str | None, list[bool]] = defaultdict(list)
    for run in runs:
        if run.outcome in ("success", "failure"):
            tries_by_task[run.task_id].append(run.outcome == "success")

    most_tries = max(map(len, tries_by_task.values()), default=0)
    result = {}
    for k in range(1, most_tries + 1):
        chances = [
            math.comb(sum(tries), k) / math.comb(len(tries), k)
            for tries in tries_by_task.values()
            if len(tries) >= k
        ]
        result[str(k)] = round(statistics.fmean(chances), 4)
    return result


def _count_tokens(runs: Sequence[Trajectory]) -> Json:
    prompt = completion = None
    if runs and (usage := total_usage(run.usage for run in runs)):
        prompt, completion = usage.prompt_tokens, usage.completion_tokens
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "prompt_tokens_per_task": ratio(prompt, len(runs), digits=1),
        "completion_tokens_per_task": ratio(completion, len(runs), digits=1),
    }


def _measure_timings(runs: Sequence[Trajectory]) -> Json:
    seconds_alone = [run.seconds for run in runs if run.seconds and run.origin.concurrency == 1]
    # If every run was alone, that was also the full load.
    loaded = [run for run in runs if run.origin.concurrency != 1] or runs
    seconds_loaded = [run.seconds for run in loaded if run.seconds is not None]
    spans = [
        (run.started, run.started + run.seconds) for run in loaded if run.started and run.seconds
    ]
    return {
        "latency_p50_s": _percentile(seconds_loaded, 50),
        "latency_p95_s": _percentile(seconds_loaded, 95),
        "tasks_alone": len(seconds_alone),
        "latency_alone_p50_s": _percentile(seconds_alone, 50),
        "latency_alone_p95_s": _percentile(seconds_alone, 95),
        "tasks_per_hour": ratio(SECONDS_PER_HOUR * len(spans), _busy_seconds(spans), digits=1),
    }


def _busy_seconds(spans: Sequence[tuple[float, float]]) -> float:
    """Return the length of the spans' union, which leaves out the pause before a resume."""
    busy = counted_until = 0.0
    for start, end in sorted(spans):
        busy += max(end - max(start, counted_until), 0)
        counted_until = max(counted_until, end)
    return busy


def wilson(successes: int, trials: int) -> list[float] | None:
    """Return the 95% Wilson score interval of a success rate, or None if there are no trials."""
    if not trials:
        return None
    from scipy.stats import binomtest  # Imported late, because it takes about a second.

    interval = binomtest(successes, trials).proportion_ci(0.95, method="wilson")
    return [round(float(interval.low), 4), round(float(interval.high), 4)]


def ratio(amount: float | None, total: float, *, digits: int) -> float | None:
    """Return `amount / total` rounded, or None if the amount is unknown or the total is zero."""
    if amount is None or not total:
        return None
    return round(amount / total, digits)


def _percentile(values: Sequence[float], rank: int) -> float | None:
    if not values:
        return None
    if len(values) == 1:
        return round(values[0], 3)
    return round(statistics.quantiles(values, n=100, method="inclusive")[rank - 1], 3)
