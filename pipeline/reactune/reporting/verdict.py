"""Puts the gate's verdict and the costs into sentences: can I switch, and what do I save?"""

from reactune.core.percent import format_share
from reactune.evaluation.gate import rank_students
from reactune.reporting.numbers import format_significant, format_usd
from reactune_serve.base.json_values import Json

_ARM_LABELS = {"tuned": "the student alone", "cascade": "the cascade"}
_TRAIN_FIRST = "Add tuned to eval.arms, and evaluate the student with reactune run."


def explain_verdict(report: Json) -> Json:
    """Return what to do `next`, and the `headline` and `reasons` that explain the verdict."""
    best = report["verdict"]["arm"]
    if best is None:
        return {"next": _TRAIN_FIRST, "headline": "No student ran", "reasons": []}
    gates, cost = report["gates"], report["cost"]
    ranked = rank_students(gates)
    reasons = [
        f"{_ARM_LABELS[name].capitalize()}: {_describe_quality(report, name)}" for name in ranked
    ]
    reference = report["arms"].get(gates[best]["against"], {})
    if reference.get("basis") == "scripted":
        reasons.append("The teacher here is a script that follows each task's gold.")
    if cost:
        for name in ranked:
            if name in cost["switch"]:
                reasons.append(f"{_describe_price(cost, name)} {_describe_saving(cost, name)}")
            elif name == best:
                reasons.append(_describe_unknown_saving(cost, name))
    headline = _write_headline(best, gates[best], cost)
    return {"next": _write_next_step(report, best), "headline": headline, "reasons": reasons}


def _write_next_step(report: Json, name: str) -> str:
    gate, cost = report["gates"][name], report["cost"]
    if report["idle"] is None:
        return "Try the student on live traffic with reactune promote --auto."
    if gate["verdict"] == "withheld":
        return "Mend what the first reason below names, and run reactune eval again."
    if gate["verdict"] == "pass":
        if not _pays(cost, name):
            return "Keep your model for now, since the student is good enough but does not pay."
        if gate["against"] == "base":
            return "Compare the student with your teacher, since it only passed against its base."
        return f"Switch to {_ARM_LABELS[name]} with reactune promote."
    if gate["verdict"] == "too_few_tasks" and gate["tasks_needed_as_seen"]:
        more = gate["tasks_needed_as_seen"] - gate["pairs"]
        return f"Add about {more:,} {report['split']} tasks, and run reactune eval again."
    return "Keep your model for now, and train the student further with reactune improve."


def _pays(cost: Json | None, name: str) -> bool:
    """Return False only if switching to this arm is known to cost more."""
    return not (cost and name in cost["switch"] and not cost["switch"][name]["pays"])


def _write_headline(name: str, gate: Json, cost: Json | None) -> str:
    if gate["verdict"] == "withheld":
        return "No verdict"
    if gate["verdict"] == "fail":
        return "Do not switch yet"
    if gate["verdict"] == "too_few_tasks":
        if_equal, as_seen = gate["tasks_needed"], gate["tasks_needed_as_seen"]
        if as_seen is None:
            return "Too few tasks to tell, but the student seems worse"
        return (
            f"Too few tasks to tell; about {as_seen:,} needed at the difference seen, or "
            f"{if_equal:,} for an equal student"
        )
    if gate["against"] == "base":  # Nobody runs the untuned model, so this is no reason to switch.
        return f"{_ARM_LABELS[name].capitalize()} passes against its untuned base"
    headline = f"You can switch to {_ARM_LABELS[name]}"
    if not _pays(cost, name):
        return f"{headline}, but it does not pay"
    return headline


def _describe_quality(report: Json, name: str) -> str:
    arm = report["arms"][name]
    why: str = report["gates"][name]["why"]
    if arm["success_rate"] is None or report["idle"] is None:
        return why
    if wrong_runs := arm.get("runs_with_wrong_writes"):
        why += f" {wrong_runs:,} of its failed runs had already written something."
    return f"{format_share(arm['success_rate'])} right. {why}"


def _describe_price(cost: Json, name: str) -> str:
    against = cost["against"]
    student_usd = format_usd(cost["arms"][name]["usd_per_success"])
    baseline_usd = format_usd(cost["arms"][against]["usd_per_success"])
    return (
        f"A successful task costs {student_usd} with {_ARM_LABELS[name]} on a busy "
        f"machine, and {baseline_usd} with the {against} model."
    )


def _describe_saving(cost: Json, name: str) -> str:
    switch = cost["switch"][name]
    break_even = switch["break_even_tasks_per_day"]
    if break_even is None:
        return "Switching does not pay at any volume."
    volume_source = "your" if cost["tasks_per_day"] else "one machine's limit of"
    opening = (
        f"Self-hosting breaks even at {format_significant(break_even)} tasks a day. "
        f"At {volume_source} {format_significant(switch['tasks_per_day'])}"
    )
    saving = switch["saving_usd_per_day"]
    if not switch["pays"]:
        return f"{opening} switching does not pay: it costs {format_usd(-saving)} a day more."
    payback = f"training pays back after {format_significant(switch['payback_tasks'])} tasks"
    if cost["data_usd"] is None:
        payback += ", not counting the teacher's runs"
    return f"{opening} it saves {format_usd(saving)} a day, and {payback}."


def _describe_unknown_saving(cost: Json, name: str) -> str:
    why = cost["arms"][name].get("unknown")
    if not why and cost["against"]:
        why = cost["arms"][cost["against"]].get("unknown")
    if not why:
        why = "no real model was run to compare with"
    return f"The saving with {_ARM_LABELS[name]} is unknown: {why}."
