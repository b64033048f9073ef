"""The comparison of the arms as rows of text, for the terminal and the page alike."""

from collections.abc import Callable

from reactune.trajectory import Json

_UNKNOWN = "n/a"


def comparison(report: Json) -> list[list[str]]:
    """Each row is a label, then a cell for each arm."""
    arms: list[Json] = list(report["arms"].values())
    unit = "task" if report["mode"] == "tasks" else "step"

    def row(label: str, cell: Callable[[Json], str]) -> list[str]:
        return [label, *map(cell, arms)]

    def number(label: str, key: str, form: str) -> list[str]:
        return row(label, lambda arm: _UNKNOWN if arm[key] is None else format(arm[key], form))

    def share(label: str, key: str) -> list[str]:
        return row(label, lambda arm: _share(arm[key], arm["tasks"] - arm["errors"]))

    if unit == "task":
        slices = sorted({name for arm in arms for name in arm.get("by", ())})
        rows = [row("Right", _right), row("95% interval", _interval)]
        for name in slices:
            rows.append([f"Right, {name}", *(_right(arm["by"][name]) for arm in arms)])
        rows.append(row("Malformed steps", lambda arm: _share(arm["format_errors"], arm["steps"])))
        rows.append(number("Steps a task", "steps_per_task", ".1f"))
    else:
        rows = [share("Valid format", "valid_format"), share("Same tool", "same_tool")]
        rows.append(share("Same arguments", "same_arguments"))
    rows += [
        number(f"Prompt tokens a {unit}", "prompt_tokens_per_task", ",.0f"),
        number(f"Reply tokens a {unit}", "completion_tokens_per_task", ",.0f"),
        number("Latency p50, s", "latency_p50_s", ".1f"),
        number("Latency p95, s", "latency_p95_s", ".1f"),
        number("Infrastructure errors", "errors", "d"),
    ]
    if any(arm["unverified"] for arm in arms):
        rows.append(number("Unverified", "unverified", "d"))
    return [*rows, number("Engine", "engine", "s"), number("Figures are", "basis", "s")]


def footnotes(report: Json) -> list[str]:
    notes = []
    for name, arm in report["arms"].items():
        load = f"{arm['concurrency']} at a time"
        how = {
            "measured": f"latency measured with {load}",
            "replayed": f"replayed from a recording, made with {load} and not on this run",
            "scripted": "a script that follows each task's gold, so it has no latency or tokens",
        }
        constrained = "; calls constrained to their schemas" if arm.get("constrained") else ""
        notes.append(f"{name}: {arm['model']}; {how[arm['basis']]}{constrained}.")
    if report["data"]:
        sources = (f"{count} from {name}" for name, count in report["data"]["sources"].items())
        notes.append(f"Curated runs: {', '.join(sources)}.")
    return notes


def _share(count: int, total: int) -> str:
    return f"{count}/{total} ({count / total:.0%})" if total else _UNKNOWN


def _right(scores: Json) -> str:
    return _share(scores["successes"], scores["tasks"] - scores["errors"] - scores["unverified"])


def _interval(arm: Json) -> str:
    return (
        "{:.0%} to {:.0%}".format(*arm["success_interval"]) if arm["success_interval"] else _UNKNOWN
    )
