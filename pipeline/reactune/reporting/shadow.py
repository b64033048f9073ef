"""Puts a calibration from shadow traffic into a table and sentences."""

from reactune.core.percent import format_setting
from reactune.reporting.numbers import share
from reactune_serve.base.json_values import Json

HEADINGS = ("call type", "conversations", "min_logprob", "steps kept", "disagree", "at most")


def rows(calibration: Json) -> list[list[str]]:
    """Return a row for each call type. One with no safe threshold shows its closest."""
    return [
        [
            name,
            f"{figures['conversations']:,}",
            str(figures["min_logprob"]) if figures["reached"] else "not safe",
            share(figures["kept"], figures["steps"]),
            share(figures["disagreed"], figures["kept"]),
            f"{figures['bound']:.1%}",
        ]
        for name, figures in calibration["call_types"].items()
    ]


def sentences(calibration: Json) -> list[str]:
    """Return what was done, what it rests on, and what to do next."""
    promise = (
        f"the steps that the student keeps disagree with the teacher at most "
        f"{format_setting(calibration['max_disagreement'])} of the time, with "
        f"{format_setting(calibration['confidence'])} confidence"
    )
    if calibration["reached"]:
        lines = [f"The gateway now has these thresholds. At them, {promise}."]
    else:
        lines = [f"Nothing was changed. The busiest call type has no threshold at which {promise}."]
    for name, figures in calibration["call_types"].items():
        judge = figures["judge"]
        if figures["undecided"]:
            lines.append(
                f"{name}: {figures['undecided']:,} replies differ only in wording, and count as "
                "disagreeing. Compare them with reactune review, or set judge.base_url."
            )
        if judge["judged"]:
            lines.append(
                f"{name}: this rests on the judge for {judge['judged'] - judge['checked']:,} "
                f"replies. It agreed with {judge['agreed']:,} of your {judge['checked']:,} labels."
            )
    lines.append(calibration["note"])
    if calibration["reached"]:
        return [*lines, "Next: reactune switch canary"]
    return [*lines, "Next: let the agent work for longer, or run reactune improve"]
