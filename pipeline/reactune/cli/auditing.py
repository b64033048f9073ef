"""The `audit` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides
from reactune.cli.printing import print_json, print_table

_HEADINGS = (
    "Call type",
    "Requests",
    "Servable",
    "Fixed",
    "Teacher's cost",
    "Runs",
    "Labelled",
    "Good",
)


def audit(
    logs: Annotated[list[Path], typer.Argument(help="The logs: files, folders or globs.")],
    model: Annotated[
        Path | None, typer.Option(help="Count what this model folder's student would be offered.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the templates here, to read and correct."),
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Say which kinds of call your logs hold, and how many a student could take."""
    settings = reactune.load_config(config, overrides or ())
    result = reactune.audit(logs, settings, model=model, output=output)
    if as_json:
        print_json(result)
        return
    rows = list(result["call_types"])
    if result["other"]["requests"]:
        rows.append(result["other"] | {"name": "(none)", "slots": {}})
    print_table(_HEADINGS, [_make_row(row) for row in rows], stderr=False)
    for row in rows:
        if slots := ", ".join(f"{name} ({kind})" for name, kind in row["slots"].items()):
            print(f"Slots of {row['name']}: {slots}.")
        if reasons := ", ".join(f"{count:,} {why}" for why, count in row["reasons"].items()):
            print(f"Not servable in {row['name']}: {reasons}.")
    if any(row["usd"] is None for row in rows):
        print("For the cost, set teacher.model, cost.priced_as or cost.teacher_usd.")
    if output:
        print(f"The templates are in {output}.")
    print("\nNext:", *result["next"], sep="\n- ")


def _make_row(figures: dict[str, Any]) -> list[str]:
    requests, servable = figures["requests"], figures["servable"]
    fixed = "" if figures["static_share"] is None else f"{figures['static_share']:.0%}"
    cost = "unknown"
    if figures["usd"] is not None and figures["runs"]:
        cost = f"${figures['usd']:,.2f}"
        if figures["usd_is_estimated"]:
            cost += " (estimated)"
    return [
        figures["name"],
        f"{requests:,}",
        f"{servable:,} ({100 * servable // max(requests, 1)}%)",
        fixed,
        cost,
        *(f"{figures[key]:,}" for key in ("runs", "labelled", "successful")),
    ]
