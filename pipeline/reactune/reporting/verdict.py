"""Puts the gate's verdict and the costs into sentences: can I switch, and what do I save?"""

from reactune.evaluation.gate import rank_students
from reactune.reporting.numbers import format_significant, format_usd
from reactune_serve.base.json_values import Json

_ARM_LABELS = {"tuned": "the student alone", "cascade": "the cascade"}


def explain_verdict(report: Json) -> Json:
    """Return the `headline` and the `reasons` that explain the report's verdict."""
    best = report["verdict"]["arm"]
    if best is None:
        return {"headline": "No student ran", "reasons": []}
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
    return {"headline": _write_headline(best, gates[best], cost), "reasons": reasons}


def _write_headline(name: str, gate: Json, cost: Json | None) -> str:
    if gate["verdict"] == "withheld":
        return "No verdict"
    if gate["verdict"] == "fail":
        return "Do not switch yet"
    if gate["verdict"] == "too_few_tasks":
        return f"Too few tasks to tell; about {gate['tasks_needed']:,} needed"
    headline = f"You can switch to {_ARM_LABELS[name]}"
    if cost and name in cost["switch"] and not cost["switch"][name]["pays"]:
        return f"{headline}, but it does not pay"
    return headline


def _describe_quality(report: Json, name: str) -> str:
    arm = report["arms"][name]
    why: str = report["gates"][name]["why"]
    if arm["success_rate"] is None or report["idle"] is None:
        return why
    if wrong_runs := arm.get("runs_with_wrong_writes"):
        why += f" {wrong_runs:,} of its failed runs had already written something."
    return f"{arm['success_rate']:.0%} right. {why}"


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
