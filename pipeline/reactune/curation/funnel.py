"""The funnel: a table of how many runs were dropped and steps masked for each reason.

The terminal, the report and the card of an exported dataset all show it.
"""

from reactune_serve.base.json_values import Json

HEADINGS = ("", "runs dropped", "runs left", "steps masked")


def funnel_rows(summary: Json) -> list[list[str]]:
    """Return the rows under `HEADINGS`, from the summary that `curate` returned."""
    dropped = dict(summary["dropped"])
    for split in ("dev", "test"):
        if split in summary:
            dropped[f"held out as {split}"] = summary[split]
    masked = summary.get("masked", {})

    runs_left = summary["kept"] + sum(dropped.values())
    rows = [["read", "", f"{runs_left:,}", ""]]
    for reason in dict.fromkeys([*dropped, *masked]):
        runs_dropped = dropped.get(reason, 0)
        steps_masked = masked.get(reason, 0)
        runs_left -= runs_dropped
        rows.append(
            [reason, _count_cell(runs_dropped), f"{runs_left:,}", _count_cell(steps_masked)]
        )
    rows.append(["kept", "", f"{runs_left:,}", f"{sum(masked.values()):,}"])
    return rows


def _count_cell(count: int) -> str:
    if not count:
        return ""
    return f"{count:,}"
