"""The gate: every rule that decides whether a student may replace another arm.

- `gate_student` gives the verdict on one student arm of a report.
- `_find_objection` lists the cases in which an evaluation cannot support any verdict.
- `decide` gives a verdict from the runs. Its statistical test is in `paired.py`.
- `unproven_call_types` lists the call types that a pass does not cover.
- `rank_students` and `overall_verdict` choose between the student arms.
- `keeps_new_student` says whether a round of `improve` replaces the last student.
"""

from collections.abc import Iterable, Mapping, Sequence

from reactune.config.evaluation import GateSettings
from reactune.core.trajectory import Trajectory
from reactune.evaluation.paired import Pairs
from reactune.evaluation.shares import describe_share, student_share
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import PROMPT_CHANGED, TEACHERS_CALL_TYPE

RunsByArm = Mapping[str, Sequence[Trajectory]]

_SCORED_OUTCOMES = ("success", "failure")
_VERDICTS_BEST_FIRST = ("pass", "too_few_tasks", "fail", "withheld")
_NO_TASKS_NEEDED: Json = {"tasks_needed": None, "tasks_needed_as_seen": None}


def gate_student(
    name: str,
    report: Json,
    runs: RunsByArm,
    settings: GateSettings,
    cost_share: float | None = None,
) -> Json:
    """Return the verdict on the student arm `name`, compared with the arm `settings.against`.

    It reads the `arms`, `idle`, `split` and `calibration` of `report`. The verdict also says how
    much of the work the student did itself. `cost_share` is its share of the teacher's cost.
    """
    objection = _find_objection(name, report, settings)
    reference = runs.get(settings.against, ())
    verdict = decide(runs[name], reference, settings, settings.against, objection)
    share = student_share(report["arms"][name], cost_share)
    if report["idle"] is not None:  # On logs, no step can go to the teacher.
        verdict["why"] += f" {describe_share(share)}"
    if verdict["verdict"] == "too_few_tasks":
        verdict["why"] += f" {_describe_tasks_as_seen(verdict['tasks_needed_as_seen'])}"
    call_types = report["arms"][name].get("call_types", {})
    return verdict | {"student_share": share, "call_types": call_types}


def _describe_tasks_as_seen(tasks: int | None) -> str:
    amount = f"about {tasks:,}" if tasks else "no number"
    return f"The tasks needed are for an equal student; at the difference seen, {amount} would do."


def _find_objection(name: str, report: Json, settings: GateSettings) -> str | None:
    """Return the first reason why this evaluation cannot support a verdict, if there is one."""
    arms, idle, against = report["arms"], report["idle"], settings.against
    if idle is None:  # Only an evaluation on logs has no do-nothing agent.
        return (
            "Following a log shows imitation, not success. Set eval.command to your agent and "
            f"tasks.{report['split']} to questions with answers, or let live traffic decide with "
            "reactune promote --auto."
        )
    if against not in arms:
        return f"There is no {against} arm to compare with. Set one up, or set gate.against."
    if idle["successes"] > settings.max_idle * idle["tasks"]:
        return (
            f"An agent that does nothing passes {idle['successes']} of {idle['tasks']} tasks. "
            "Mend the checker, or raise gate.max_idle."
        )
    # An untuned model often gets nothing right. A good student then shows that the setup works.
    should_work = [against, name] if against == "base" else [against]
    if all((arms[each]["success_rate"] or 0) <= settings.margin for each in should_work):
        return f"Even {against} gets next to nothing right. Check the tools and the checker."
    arm = arms[name]
    bypassed = _count_bypassed_steps(name, arm)
    if bypassed > settings.max_errors * arm["steps"]:
        commonest_reason = next(name for name in arm["escalations"] if name != TEACHERS_CALL_TYPE)
        return (
            f"The gateway gave {bypassed} of {arm['steps']} steps to the teacher, as "
            f"{commonest_reason}. Train the student on this agent's recording."
        )
    own_steps = arm["steps"] - arm["escalated_steps"]
    if own_steps < settings.min_student_share * arm["steps"]:
        return (
            "The teacher did nearly all the work, so this says little about the student. "
            "Remove the reasons that follow, or lower gate.min_student_share."
        )
    if name == "cascade" and report["split"] == "dev" and report["calibration"]:
        return "The cascade was calibrated on these tasks. Set eval.split=test."
    return None


def _count_bypassed_steps(name: str, arm: Json) -> int:
    """Count the steps that the teacher took although this arm should test the student on them."""
    if name == "tuned":
        return int(arm["escalated_steps"] - arm["escalations"].get(TEACHERS_CALL_TYPE, 0))
    # A cascade escalates by design. But after a change of prompt, the student is not even asked.
    return int(arm["escalations"].get(PROMPT_CHANGED, 0))


def decide(
    candidate: Sequence[Trajectory],
    reference: Sequence[Trajectory],
    settings: GateSettings,
    against: str,
    objection: str | None = None,
) -> Json:
    """Decide whether `candidate` is no worse than `reference`, and explain the verdict.

    `against` names the reference in the explanation. `objection` is a reason to give no verdict,
    whatever the runs show.
    """
    pairs = pair_runs(candidate, reference)
    result = {"against": against, "margin": settings.margin, **_describe_pairs(pairs)}
    objection = objection or _object_to_unscored_tasks(candidate, pairs, settings)
    if objection:
        return result | _NO_TASKS_NEEDED | {"verdict": "withheld", "why": objection}

    verdict = pairs.verdict(settings.margin)
    margin = f"{100 * settings.margin:g} points"
    needed = _NO_TASKS_NEEDED
    if verdict == "pass":
        conclusion = f"That rules out a loss of {margin}."
    elif verdict == "fail":
        conclusion = f"That does not rule out a loss of {margin}."
    else:
        if_equal = pairs.tasks_needed(settings.margin)
        as_seen = pairs.tasks_needed_as_seen(settings.margin)
        needed = {"tasks_needed": if_equal, "tasks_needed_as_seen": as_seen}
        conclusion = f"Too few tasks; about {if_equal:,} needed to rule out a loss of {margin}."
    low, high = result["interval"]
    why = (
        f"Against {against}, on {pairs.tasks} tasks, its success rate differs by "
        f"{100 * result['difference']:+.1f} points "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}). {conclusion}"
    )
    return result | needed | {"verdict": verdict, "why": why}


def _object_to_unscored_tasks(
    candidate: Sequence[Trajectory], pairs: Pairs, settings: GateSettings
) -> str | None:
    """Return an objection if too many tasks lack a success or a failure in one of the arms."""
    tasks = sum(not run.sample for run in candidate)
    unscored = tasks - pairs.tasks
    if not pairs.tasks or unscored > settings.max_errors * tasks:
        return (
            f"{unscored} of {tasks} tasks met an infrastructure error or could not be "
            "checked. Mend that and evaluate again."
        )
    return None


def unproven_call_types(verdict: Json, call_types: Iterable[str]) -> list[str]:
    """Return those call types of which the student took no step in the arm that passed.

    The verdict says nothing about them, so they must stay with the teacher. An arm that was not
    run through a gateway names no call types, and its verdict stands for the whole student.
    """
    evidence = verdict["call_types"]
    if not evidence:
        return []
    return [name for name in call_types if not evidence.get(name, {}).get("student_steps")]


def rank_students(gates: Json) -> list[str]:
    """Sort the student arms from best to worst: by verdict, then by difference in success rate.

    Arms that pass keep their order in `gates`. That puts the student alone before the cascade,
    which costs more.
    """

    def rank(name: str) -> tuple[int, float]:
        gate = gates[name]
        place = _VERDICTS_BEST_FIRST.index(gate["verdict"])
        if gate["verdict"] == "pass":
            return place, 0
        return place, -(gate["difference"] or 0)

    return sorted(gates, key=rank)


def overall_verdict(gates: Json) -> Json:
    """Return the best student `arm` and its `verdict`, which is withheld if no student ran."""
    if not gates:
        return {"arm": None, "verdict": "withheld"}
    best = rank_students(gates)[0]
    return {"arm": best, "verdict": gates[best]["verdict"]}


def keeps_new_student(gate: Json, keep_unproven: bool) -> bool:
    """Return whether a round's student replaces the last one, which `gate` compares it with.

    A pass alone is not enough, because it allows a loss that is smaller than the margin.
    """
    if gate["verdict"] == "pass":
        return bool(gate["difference"] >= 0)
    if gate["verdict"] == "too_few_tasks" and keep_unproven:
        return bool(gate["difference"] > 0)
    return False


def compare(candidate: Sequence[Trajectory], reference: Sequence[Trajectory]) -> Json:
    """Return the difference in success rate on the same tasks, with its 95% interval."""
    return _describe_pairs(pair_runs(candidate, reference))


def pair_runs(candidate: Sequence[Trajectory], reference: Sequence[Trajectory]) -> Pairs:
    """Pair the first samples of the tasks that succeeded or failed in both arms.

    Other tasks are left out, so that an outage in one arm is not a gain for the other.
    """
    reference_outcomes = {run.task_id: run.outcome for run in reference if not run.sample}
    outcomes = []
    for run in candidate:
        other = reference_outcomes.get(run.task_id)
        if not run.sample and run.outcome in _SCORED_OUTCOMES and other in _SCORED_OUTCOMES:
            outcomes.append((run.outcome, other))
    return Pairs(
        tasks=len(outcomes),
        gains=outcomes.count(("success", "failure")),
        losses=outcomes.count(("failure", "success")),
    )


def _describe_pairs(pairs: Pairs) -> Json:
    counts: Json = {"pairs": pairs.tasks, "gains": pairs.gains, "losses": pairs.losses}
    if not pairs.tasks:
        return counts | {"difference": None, "interval": None}
    interval = [round(bound, 4) for bound in pairs.interval()]
    return counts | {"difference": round(pairs.difference, 4), "interval": interval}
