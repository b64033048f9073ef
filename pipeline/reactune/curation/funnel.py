"""What each filter took, as rows for the terminal, the report and a dataset's card."""

from reactune_serve.base.json_values import Json

HEADINGS = ("", "runs dropped", "runs left", "steps masked")


def funnel(summary: Json) -> list[list[str]]:
    held = {f"held out as {name}": summary[name] for name in ("dev", "test") if name in summary}
    dropped, masked = summary["dropped"] | held, summary.get("masked", {})
    left = summary["kept"] + sum(dropped.values())
    rows = [["read", "", f"{left:,}", ""]]
    for reason in dict.fromkeys([*dropped, *masked]):
        left -= dropped.get(reason, 0)
        taken, hidden = (f"{n:,}" if n else "" for n in (dropped.get(reason), masked.get(reason)))
        rows.append([reason, taken, f"{left:,}", hidden])
    return [*rows, ["kept", "", f"{left:,}", f"{sum(masked.values()):,}"]]
