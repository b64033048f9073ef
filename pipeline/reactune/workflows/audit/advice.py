"""Turns the figures of an audit into what to do next."""

import re
from collections.abc import Iterator
from datetime import date

from reactune.config.data import RECORDED
from reactune.prompts.prompt import Prompt
from reactune.prompts.slots import is_short
from reactune.prompts.templates import Template
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import PROMPT_CHANGED, TEACHERS_CALL_TYPE

_ENOUGH_RUNS = 100
_NOTABLE_SHARE = 0.05
_WORTHWHILE_RATIO = 1.3

_YEAR = re.compile(r"(?<!\d)2\d{3}(?!\d)")

_FIXES = {
    PROMPT_CHANGED: "Their prompt or tools differ from the rest. Write the templates with "
    "--output and correct them, or record and train again.",
    "response_format": "They ask for another reply format. Record them, and train again.",
    TEACHERS_CALL_TYPE: "The student has no example of this call type. Label some of its runs.",
}


def fix_for(reason: str) -> str:
    """Return what a user can do about the requests that the teacher gets for this reason."""
    return _FIXES.get(reason, f"Only the teacher can obey `{reason}`. Leave it out if you can.")


def warn_of_slots(prompt: Prompt) -> Iterator[str]:
    """Yield what fits all of the log, but may not fit later traffic."""
    for name, slot in prompt.slots.items():
        if slot.kind == "choice" and slot.usual is None and is_short(slot.values):
            yield (
                f"{prompt.name}: the slot {name} takes only the {len(slot.values)} values that it "
                "had. If it will have others, record more, or correct its kind."
            )
    pieces = (p for text in prompt.texts() for p in Template.parse(text, prompt.slots).pieces)
    years = {year for piece in pieces for year in _YEAR.findall(piece)}
    if recent := sorted(year for year in years if abs(int(year) - date.today().year) <= 1):
        yield (
            f"{prompt.name}: its fixed text has the year {recent[0]}. If that is part of today's "
            "date, make the date a slot, or later requests will go to the teacher."
        )


def next_steps(result: Json, dialect: str, *, has_model: bool, keeps_unverified: bool) -> list[str]:
    """Return sentences that say what stands in the way of a student, and then what to run."""
    steps: list[str] = []
    is_ready = False
    for call_type in result["call_types"]:
        steps += _explain_refusals(call_type["name"], call_type)
        if has_model or not call_type["servable"]:
            continue
        good_runs = call_type["successful"]
        if keeps_unverified:
            good_runs += call_type["runs"] - call_type["labelled"]
        is_ready = is_ready or good_runs > 0
        steps += _advise_on_training(call_type, good_runs)
    if result["other"]["requests"] >= _NOTABLE_SHARE * result["requests"]:
        steps.append(
            f"{result['other']['requests']:,} requests have no call type and stay with the "
            f"teacher. The commonest reason is: {next(iter(result['other']['reasons']))}."
        )
    if has_model and result["servable"]:
        steps.append("Try the student on live traffic with: reactune promote --mode shadow")
    elif is_ready:
        steps.append(_advise_on_command(dialect))
    return steps


def _advise_on_command(dialect: str) -> str:
    if dialect == RECORDED:
        return "Name these logs in logs.files, and train with: reactune run"
    if dialect == "tools":
        return (
            "Name these logs in logs.files, and train with: reactune run --set format.dialect=tools"
        )
    return (
        "These logs do not hold the requests as they were sent. With them in logs.files, "
        "`reactune run` trains a student for Reactune's own loop. To serve your own agent, record "
        "it first with: reactune gateway"
    )


def _explain_refusals(name: str, call_type: Json) -> Iterator[str]:
    for reason, count in call_type["reasons"].items():
        if count < _NOTABLE_SHARE * call_type["requests"]:
            continue
        detail = ""
        if reason == PROMPT_CHANGED:
            detail = next(iter(call_type["details"])) + " "
        yield f"{name}: {count:,} requests go to the teacher as {reason}. {detail}{fix_for(reason)}"


def _advise_on_training(call_type: Json, good_runs: int) -> Iterator[str]:
    name, shares = call_type["name"], call_type["student_prompt_share"]
    if not good_runs:
        yield (
            f"{name}: no run is labelled a success, so it would stay with the teacher. Post to "
            "/feedback, or set logs.outcomes, judge.base_url or curate.keep_unverified=true."
        )
        return
    if good_runs < _ENOUGH_RUNS:
        yield f"{name}: there are only {good_runs} good runs. Aim for {_ENOUGH_RUNS} or more."
    if shares["all"] and shares["all"] >= _WORTHWHILE_RATIO * shares["used"]:
        saved = 1 - shares["used"] / shares["all"]
        yield (
            f"{name}: no reply draws on some large fields of the tools' results. With "
            f"format.results=used, a student reads about {saved:.0%} fewer tokens."
        )
