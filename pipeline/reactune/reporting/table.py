"""The report's figures as rows of text, for the terminal and the page alike."""

from collections.abc import Callable

from reactune.evaluation.causes import CAUSES
from reactune.reporting.numbers import UNKNOWN, rounded, share, usd
from reactune_serve.base.json_values import Json

Rows = list[list[str]]


class _Table:
    """Each row is a label, then a cell for each arm."""

    def __init__(self, arms: Json) -> None:
        self._arms, self.rows = arms, Rows()

    def add(self, label: str, cell: Callable[[Json], str]) -> None:
        self.rows.append([label, *map(cell, self._arms.values())])

    def number(self, label: str, key: str, form: str) -> None:
        self.add(label, lambda arm: UNKNOWN if arm[key] is None else format(arm[key], form))

    def share(self, label: str, key: str, of: str | None = None) -> None:
        self.add(label, lambda a: share(a[key], a[of] if of else a["tasks"] - a["errors"]))

    def any(self, key: str) -> bool:
        return any(arm[key] for arm in self._arms.values())


def quality(report: Json) -> Rows:
    arms, mode = report["arms"], report["mode"]
    table = _Table(arms)
    if mode == "steps":
        for key in ("valid_format", "same_tool", "same_arguments"):
            table.share(key.replace("_", " ").capitalize(), key)
    elif mode == "replay":
        table.share("Covered by the log", "covered")
        table.share("Same answer", "successes")
        for how in ("format", "tool", "arguments", "answer"):
            label = f"First diverged in {how}"
            table.rows.append([label, *(str(a["diverged"].get(how, 0)) for a in arms.values())])
    else:
        table.add("Right", _right)
        table.add("95% interval", _interval)
        if all("f1" in arm for arm in arms.values()):
            table.number("Answer F1", "f1", ".2f")
        for name in sorted({name for arm in arms.values() for name in arm.get("by", ())}):
            table.rows.append([f"Right, {name}", *(_right(a["by"][name]) for a in arms.values())])
        if (k := max(len(arm["pass_k"]) for arm in arms.values())) > 1:
            table.add(f"pass^{k}", lambda arm: _percent(arm["pass_k"].get(str(k))))
        for cause in CAUSES:
            table.rows.append(
                [f"Failed: {cause}", *(str(a["failures"][cause]) for a in arms.values())]
            )
        table.share("Malformed steps", "format_errors", "steps")
        if table.any("escalated_steps") or "cascade" in arms:
            table.share("Steps escalated", "escalated_steps", "steps")
            table.share("Runs escalated", "escalated_runs")
        if table.any("unverified"):
            table.number("Unverified", "unverified", "d")
    table.number("Infrastructure errors", "errors", "d")
    return table.rows


def speed(report: Json) -> Rows:
    table, unit = _Table(report["arms"]), "step" if report["mode"] == "steps" else "task"
    if table.any("tasks_alone"):
        table.number("Alone p50, s", "latency_alone_p50_s", ".1f")
        table.number("Alone p95, s", "latency_alone_p95_s", ".1f")
    table.number("Under load p50, s", "latency_p50_s", ".1f")
    table.number("Under load p95, s", "latency_p95_s", ".1f")
    table.number(f"{unit.capitalize()}s an hour", "tasks_per_hour", ",.0f")
    if unit == "task":
        table.number("Steps a task", "steps_per_task", ".1f")
    table.number(f"Prompt tokens a {unit}", "prompt_tokens_per_task", ",.0f")
    table.number(f"Reply tokens a {unit}", "completion_tokens_per_task", ",.0f")
    table.number("Engine", "engine", "s")
    table.number("Figures are", "basis", "s")
    return table.rows


def money(report: Json) -> Rows:
    cost = report["cost"]
    if not cost or all(arm["usd_per_task"] is None for arm in cost["arms"].values()):
        return []
    table = _Table({name: arm | cost["switch"].get(name, {}) for name, arm in cost["arms"].items()})

    def thousand(label: str, key: str) -> None:
        table.add(label, lambda arm: usd(None if arm.get(key) is None else 1000 * arm[key]))

    thousand("1,000 successful tasks", "usd_per_success")
    thousand("1,000 tasks: teacher", "teacher_usd_per_task")
    thousand("1,000 tasks: busy machine", "machine_usd_per_task")
    if cost["switch"]:
        for label, key in (
            ("Break-even, tasks a day", "break_even_tasks_per_day"),
            ("Payback, days", "payback_days"),
        ):
            cells = (cost["switch"].get(name) for name in cost["arms"])
            shown = (c and _until(c[key]) for c in cells)
            table.rows.append([label, *(cell or "" for cell in shown)])
    return table.rows


def differences(report: Json) -> Rows:
    return [
        [
            f"{name} − {other}",
            f"{100 * found['difference']:+.1f}",
            "{:+.1f} to {:+.1f}".format(*(100 * bound for bound in found["interval"])),
            str(found["gains"]),
            str(found["losses"]),
        ]
        for name, others in report["differences"].items()
        for other, found in others.items()
        if found["pairs"]
    ]


ROUND_HEADINGS = ("round", "trained on", "minutes", "right on dev", "gate", "kept")


def rounds(records: list[Json]) -> Rows:
    return [
        [
            str(record["round"]),
            ", ".join(f"{n:,} {kind.replace('_', ' ')}" for kind, n in record["lessons"].items()),
            f"{record['seconds'] / 60:.1f}",
            f"{_percent(record['dev_before']['success_rate'])} to {_right(record['dev_after'])}",
            record["gate"]["verdict"].replace("_", " "),
            "yes" if record["kept"] else "no",
        ]
        for record in records
    ]


def footnotes(report: Json) -> list[str]:
    notes = []
    for name, arm in report["arms"].items():
        load = f"{arm['concurrency']} at a time"
        alone = f"{arm['tasks_alone']} alone and the rest " if arm["tasks_alone"] else ""
        how = {
            "measured": f"run {load if arm['concurrency'] == 1 else alone + load}",
            "replayed": f"replayed from a recording, made with {load} and not on this run",
            "scripted": "the teacher is a script that follows each task's gold, so there is no "
            "latency, token count or cost",
        }
        parts = [arm["model"], how[arm["basis"]]]
        parts += [f"{arm['examples']} examples in its prompt"] if arm.get("examples") else []
        parts += ["prefix caching on"] if arm.get("prefix_caching") else []
        parts += ["calls constrained to their schemas"] if arm.get("constrained") else []
        notes.append(f"{name}: {'; '.join(parts)}.")
    if idle := report["idle"]:
        notes.append(
            f"An agent that does nothing passes {share(idle['successes'], idle['tasks'])}."
        )
    if report["data"]:
        sources = (f"{count} from {name}" for name, count in report["data"]["sources"].items())
        notes.append(f"Curated runs: {', '.join(sources)}.")
    return notes


def _until(amount: float | None) -> str:
    if amount is None:
        return "never"
    return "under 1" if amount < 1 else rounded(amount)


def _percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else f"{rate:.0%}"


def _right(scores: Json) -> str:
    if scores["success_rate"] is None:
        return UNKNOWN
    return share(scores["successes"], scores["tasks"] - scores["errors"] - scores["unverified"])


def _interval(arm: Json) -> str:
    return " to ".join(map(_percent, arm["success_interval"] or ())) or UNKNOWN
