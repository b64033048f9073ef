"""Turns the report's figures into rows of text, for both the terminal and the HTML page."""

from collections.abc import Callable

from reactune.evaluation.causes import CAUSES, TEACHER_TOOK_A_STEP
from reactune.reporting.numbers import UNKNOWN, format_significant, format_usd, share
from reactune_serve.base.json_values import Json

Rows = list[list[str]]

CALL_TYPE_HEADINGS = ("call type", "student's steps", "runs right", "the teacher took")
CANDIDATE_HEADINGS = ("base", "parameters", "minutes", "right on dev")
ROUND_HEADINGS = ("round", "trained on", "minutes", "right on dev", "gate", "kept")


class _Table:
    """Collects rows that each have a label, then a cell for each arm."""

    def __init__(self, arms: Json) -> None:
        self.arms = list(arms.values())
        self.rows: Rows = []

    def add_cells(self, label: str, cells: list[str]) -> None:
        self.rows.append([label, *cells])

    def add(self, label: str, format_arm: Callable[[Json], str]) -> None:
        self.add_cells(label, [format_arm(arm) for arm in self.arms])

    def add_figure(self, label: str, key: str, format_spec: str) -> None:
        self.add(label, lambda arm: _format(arm[key], format_spec))

    def add_share_of_tasks(self, label: str, key: str) -> None:
        self.add(label, lambda arm: share(arm[key], arm["tasks"] - arm["errors"]))

    def add_share_of_steps(self, label: str, key: str) -> None:
        self.add(label, lambda arm: share(arm[key], arm["steps"]))

    def any_arm_has(self, key: str) -> bool:
        return any(arm[key] for arm in self.arms)


def quality_rows(report: Json) -> Rows:
    """Return the rows that show how well each arm did. They depend on the evaluation's mode."""
    table = _Table(report["arms"])
    if report["mode"] == "steps":
        table.add_share_of_tasks("Valid format", "valid_format")
        table.add_share_of_tasks("Same tool", "same_tool")
        table.add_share_of_tasks("Same arguments", "same_arguments")
    elif report["mode"] == "replay":
        table.add_share_of_tasks("Covered by the log", "covered")
        table.add_share_of_tasks("Same answer", "successes")
        for how in ("format", "tool", "arguments", "answer"):
            counts = [str(arm["diverged"].get(how, 0)) for arm in table.arms]
            table.add_cells(f"First diverged in {how}", counts)
    else:
        _add_success_rows(table)
        _add_failure_rows(table, has_cascade="cascade" in report["arms"])
    table.add_figure("Infrastructure errors", "errors", "d")
    return table.rows


def _add_success_rows(table: _Table) -> None:
    table.add("Right", _format_successes)
    table.add("95% interval", _format_interval)
    if all("f1" in arm for arm in table.arms):
        table.add_figure("Answer F1", "f1", ".2f")
    for group in dict.fromkeys(group for arm in table.arms for group in arm.get("by", ())):
        cells = [_format_successes(arm["by"][group]) for arm in table.arms]
        table.add_cells(f"Right, {group}", cells)
    k = max(len(arm["pass_k"]) for arm in table.arms)
    if k > 1:
        table.add(f"pass^{k}", lambda arm: _percent(arm["pass_k"].get(str(k))))


def _add_failure_rows(table: _Table, has_cascade: bool) -> None:
    for cause in CAUSES:
        table.add_cells(f"Failed: {cause}", [str(arm["failures"][cause]) for arm in table.arms])
    helped = [arm["failures"].get(TEACHER_TOOK_A_STEP, 0) for arm in table.arms]
    if any(helped):
        table.add_cells("Failed: needed the teacher", [str(count) for count in helped])
    if all("writes" in arm for arm in table.arms):
        table.add_share_of_tasks("Failed after writing", "runs_with_wrong_writes")
        table.add("Writes in failed runs", lambda arm: share(arm["wrong_writes"], arm["writes"]))
    table.add_share_of_steps("Malformed steps", "format_errors")
    if has_cascade or table.any_arm_has("escalated_steps"):
        table.add_share_of_steps("Steps escalated", "escalated_steps")
        table.add_share_of_tasks("Runs escalated", "escalated_runs")
    if table.any_arm_has("unverified"):
        table.add_figure("Unverified", "unverified", "d")


def speed_rows(report: Json) -> Rows:
    """Return the rows that show each arm's latency, throughput and tokens."""
    table = _Table(report["arms"])
    unit = "step" if report["mode"] == "steps" else "task"
    if table.any_arm_has("tasks_alone"):
        table.add_figure("Alone p50, s", "latency_alone_p50_s", ".1f")
        table.add_figure("Alone p95, s", "latency_alone_p95_s", ".1f")
    table.add_figure("Under load p50, s", "latency_p50_s", ".1f")
    table.add_figure("Under load p95, s", "latency_p95_s", ".1f")
    table.add_figure(f"{unit.capitalize()}s an hour", "tasks_per_hour", ",.0f")
    if unit == "task":
        table.add_figure("Steps a task", "steps_per_task", ".1f")
    table.add_figure(f"Prompt tokens a {unit}", "prompt_tokens_per_task", ",.0f")
    table.add_figure(f"Reply tokens a {unit}", "completion_tokens_per_task", ",.0f")
    table.add_figure("Engine", "engine", "s")
    table.add_figure("Figures are", "basis", "s")
    return table.rows


def cost_rows(report: Json) -> Rows:
    """Return the rows that show costs and payback, or no rows if no cost is known."""
    cost = report["cost"]
    if not cost or all(arm["usd_per_task"] is None for arm in cost["arms"].values()):
        return []
    table = _Table(cost["arms"])
    for label, key in (
        ("1,000 successful tasks", "usd_per_success"),
        ("1,000 tasks: teacher", "teacher_usd_per_task"),
        ("1,000 tasks: busy machine", "machine_usd_per_task"),
    ):
        table.add_cells(label, [_usd_per_thousand(arm.get(key)) for arm in table.arms])
    if cost["switch"]:
        switches = [cost["switch"].get(name) for name in cost["arms"]]
        for label, key in (
            ("Break-even, tasks a day", "break_even_tasks_per_day"),
            ("Payback, days", "payback_days"),
        ):
            table.add_cells(label, [_format_switch_figure(switch, key) for switch in switches])
    return table.rows


def differences_rows(report: Json) -> Rows:
    """Return a row for each student arm's difference from each other arm, in points."""
    rows = []
    for name, comparisons in report["differences"].items():
        for other, comparison in comparisons.items():
            if not comparison["pairs"]:
                continue
            low, high = comparison["interval"]
            rows.append(
                [
                    f"{name} − {other}",
                    f"{100 * comparison['difference']:+.1f}",
                    f"{100 * low:+.1f} to {100 * high:+.1f}",
                    str(comparison["gains"]),
                    str(comparison["losses"]),
                ]
            )
    return rows


def candidate_rows(choice: Json) -> Rows:
    """Return a row for each base that was tried, with the columns of `CANDIDATE_HEADINGS`."""
    return [
        [
            candidate["base_model"],
            f"{candidate['parameters'] / 1e6:,.0f}M",
            f"{candidate['seconds'] / 60:.1f}",
            _format_successes(candidate["dev"]),
        ]
        for candidate in choice["tried"]
    ]


def rounds_rows(records: list[Json]) -> Rows:
    """Return a row for each round of `improve`, with the columns of `ROUND_HEADINGS`."""
    return [_round_row(record) for record in records]


def _round_row(record: Json) -> list[str]:
    lessons = [f"{count:,} {kind.replace('_', ' ')}" for kind, count in record["lessons"].items()]
    before = _percent(record["dev_before"]["success_rate"])
    after = _format_successes(record["dev_after"])
    return [
        str(record["round"]),
        ", ".join(lessons),
        f"{record['seconds'] / 60:.1f}",
        f"{before} to {after}",
        record["gate"]["verdict"].replace("_", " "),
        "yes" if record["kept"] else "no",
    ]


def call_type_rows(report: Json) -> list[list[str]]:
    """Return a row for each call type in each arm that ran through a gateway with a student."""
    return [
        [
            f"{name} ({arm_name})",
            share(counts["student_steps"], counts["steps"]),
            share(counts["successes"], counts["runs"]),
            ", ".join(f"{count:,} {reason}" for reason, count in counts["escalations"].items()),
        ]
        for arm_name, arm in report["arms"].items()
        for name, counts in arm.get("call_types", {}).items()
    ]


def footnotes(report: Json) -> list[str]:
    """Return sentences on how each arm was run, the do-nothing agent, and the data's sources."""
    notes = [f"{name}: {_describe_setup(arm)}." for name, arm in report["arms"].items()]
    if idle := report["idle"]:
        passed = share(idle["successes"], idle["tasks"])
        notes.append(f"An agent that does nothing passes {passed}.")
    if choice := report["candidates"]:
        notes.append(f"The base is {choice['chosen']}. {choice['why']}")
    if report["data"]:
        sources = [f"{count} from {name}" for name, count in report["data"]["sources"].items()]
        notes.append(f"Curated runs: {', '.join(sources)}.")
    return notes


def _describe_setup(arm: Json) -> str:
    parts = [arm["model"], _describe_basis(arm)]
    if arm.get("examples"):
        parts.append(f"{arm['examples']} examples in its prompt")
    if arm.get("prefix_caching"):
        parts.append("prefix caching on")
    if arm.get("constrained"):
        parts.append("calls constrained to their schemas")
    if arm.get("grounded"):
        parts.append("values grounded in the conversation")
    return "; ".join(parts)


def _describe_basis(arm: Json) -> str:
    if arm["basis"] == "scripted":
        return (
            "the teacher is a script that follows each task's gold, so there is no "
            "latency, token count or cost"
        )
    load = f"{arm['concurrency']} at a time"
    if arm["basis"] == "replayed":
        return f"replayed from a recording, made with {load} and not on this run"
    if arm["tasks_alone"] and arm["concurrency"] != 1:
        return f"run {arm['tasks_alone']} alone and the rest {load}"
    return f"run {load}"


def _format(value: float | str | None, format_spec: str) -> str:
    if value is None:
        return UNKNOWN
    return format(value, format_spec)


def _percent(rate: float | None) -> str:
    return _format(rate, ".0%")


def _usd_per_thousand(usd_each: float | None) -> str:
    if usd_each is None:
        return UNKNOWN
    return format_usd(1000 * usd_each)


def _format_switch_figure(switch: Json | None, key: str) -> str:
    """Format a break-even or a payback. The cell is empty for an arm that has no switch."""
    if not switch:
        return ""
    if switch[key] is None:
        return "never"
    if switch[key] < 1:
        return "under 1"
    return format_significant(switch[key])


def _format_successes(scores: Json) -> str:
    if scores["success_rate"] is None:
        return UNKNOWN
    return share(scores["successes"], scores["tasks"] - scores["errors"] - scores["unverified"])


def _format_interval(arm: Json) -> str:
    if not arm["success_interval"]:
        return UNKNOWN
    low, high = arm["success_interval"]
    return f"{_percent(low)} to {_percent(high)}"
