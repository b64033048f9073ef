"""Options that the commands share, and how they print."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

_DEFAULT_CONFIG = Path("reactune.yaml")


def _or_default(given: Path | None) -> Path | None:
    return given or (_DEFAULT_CONFIG if _DEFAULT_CONFIG.is_file() else None)


ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", callback=_or_default, help="A YAML config. Default: reactune.yaml."
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
WorkFolder = Annotated[Path | None, typer.Option(help="The work folder. Default: runs/NAME.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, stderr: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(heading, justify="right", overflow="fold") for heading in headings[1:])
    table = Table(Column(headings[0], overflow="fold"), *numbers, box=box.SIMPLE)
    for row in rows:
        table.add_row(*row)
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # A file or a pipe has no edge to wrap at.
    console.print(table)


def print_summary(summary: dict[str, Any], output: Path, as_json: bool) -> None:
    from reactune.store.manifest import describe

    if as_json:
        print_json(summary)
    else:
        print(f"{output}: {describe(summary)}")
