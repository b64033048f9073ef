"""How commands print JSON, tables and summaries.

With `--json`, stdout holds only the JSON object, and any text for people goes to stderr.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_PIPE_WIDTH = 1000
"""A file or a pipe has no right edge, so a table written to one is not wrapped."""


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON. It is flushed, because a script may be waiting for it."""
    print(json.dumps(value, ensure_ascii=False), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, stderr: bool) -> None:
    """Print a table with labels in its first column and numbers in the others.

    A cell that is too wide continues on the next line, so that no digit is lost.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    label_column = Column(headings[0], overflow="fold")
    number_columns = [Column(heading, justify="right", overflow="fold") for heading in headings[1:]]
    table = Table(label_column, *number_columns, box=box.SIMPLE)
    for row in rows:
        table.add_row(*row)
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)


def print_summary(summary: dict[str, Any], output: Path, as_json: bool) -> None:
    """Print the counts of a stage, as JSON or on one line after the name of its output."""
    from reactune.store.manifest import describe

    if as_json:
        print_json(summary)
    else:
        print(f"{output}: {describe(summary)}")


def print_report(report: dict[str, Any], report_path: Path, as_json: bool) -> None:
    """Print the figures of each arm, the verdict, and the path of the report's HTML page."""
    from reactune.reporting import table

    rows = [*table.quality_rows(report), *table.speed_rows(report), *table.cost_rows(report)]
    print_table(["", *report["arms"]], rows, stderr=as_json)
    if call_type_rows := table.call_type_rows(report):
        print_table(table.CALL_TYPE_HEADINGS, call_type_rows, stderr=as_json)
    if report["candidates"]:
        candidate_rows = table.candidate_rows(report["candidates"])
        print_table(table.CANDIDATE_HEADINGS, candidate_rows, stderr=as_json)
    lines = [
        *table.footnotes(report),
        "",
        f"Next: {report['verdict']['next']}",
        f"{report['verdict']['headline']}.",
        *report["verdict"]["reasons"],
        f"Report: {report_path.with_suffix('.html')}",
    ]
    print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(report)
