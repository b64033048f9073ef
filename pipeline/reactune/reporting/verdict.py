"""The answer to "can I switch, and what do I save?", in a few sentences."""

from reactune.reporting.numbers import rounded, usd
from reactune_serve.base.json_values import Json

_NAMES = {"tuned": "the student alone", "cascade": "the cascade"}
_RANKS = ("pass", "too_few_tasks", "fail", "withheld")


def verdict(report: Json) -> Json:
    gates: Json = report["gates"]
    if not gates:
        return {"arm": None, "verdict": "withheld", "headline": "No student ran", "reasons": []}

    def rank(name: str) -> tuple[int, float]:
        result = gates[name]["verdict"]  # Of two that pass, the student alone costs less.
        return _RANKS.index(result), 0 if result == "pass" else -(gates[name]["difference"] or 0)

    arm = min(gates, key=rank)
    result, cost = gates[arm]["verdict"], report["cost"]
    pays = cost["switch"].get(arm, {}).get("pays", True) if cost else True
    headline = {
        "pass": f"You can switch to {_NAMES[arm]}" + ("" if pays else ", but it does not pay"),
        "fail": "Do not switch yet",
        "too_few_tasks": f"Too few tasks to tell; about {gates[arm]['tasks_needed'] or 0:,} needed",
        "withheld": "No verdict",
    }[result]
    order = sorted(gates, key=rank)
    reasons = [f"{_NAMES[name].capitalize()}: {_standing(report, name)}" for name in order]
    if report["arms"].get(gates[arm]["against"], {}).get("basis") == "scripted":
        reasons.append("The teacher here is a script that follows each task's gold.")
    if cost:
        reasons += filter(None, (_money(cost, name, name == arm) for name in order))
    return {"arm": arm, "verdict": result, "headline": headline, "reasons": reasons}


def _standing(report: Json, name: str) -> str:
    arm, why = report["arms"][name], report["gates"][name]["why"]
    if arm["success_rate"] is None or report["idle"] is None:
        return str(why)
    sent = arm["escalated_steps"] / max(arm["steps"], 1)
    helped = f", with {sent:.0%} of steps from the teacher" if sent or name == "cascade" else ""
    return f"{arm['success_rate']:.0%} right{helped}. {why}"


def _money(cost: Json, name: str, explain_unknown: bool) -> str | None:
    against, student = cost["against"], _NAMES[name]
    if name not in cost["switch"]:
        unknown = (cost["arms"][each].get("unknown") for each in (name, against) if each)
        why = next(filter(None, unknown), "no real model was run to compare with")
        return f"The saving with {student} is unknown: {why}." if explain_unknown else None
    switch, ours, theirs = cost["switch"][name], cost["arms"][name], cost["arms"][against]
    text = (
        f"A successful task costs {usd(ours['usd_per_success'])} with {student} on a busy "
        f"machine, and {usd(theirs['usd_per_success'])} with the {against} model. "
    )
    if switch["break_even_tasks_per_day"] is None:
        return f"{text}Switching does not pay at any volume."
    text += (
        f"Self-hosting breaks even at {rounded(switch['break_even_tasks_per_day'])} tasks a day. "
    )
    load = "your" if cost["tasks_per_day"] else "one machine's limit of"
    text += f"At {load} {rounded(switch['tasks_per_day'])} "
    if not switch["pays"]:
        extra = usd(-switch["saving_usd_per_day"])
        return f"{text}switching does not pay: it costs {extra} a day more."
    return (
        f"{text}it saves {usd(switch['saving_usd_per_day'])} a day, and training pays back "
        f"after {rounded(switch['payback_tasks'])} tasks"
        + (", not counting the teacher's runs." if cost["data_usd"] is None else ".")
    )
