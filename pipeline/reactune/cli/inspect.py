"""Commands for looking at one run, reply or example."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, print_json


def parse(
    dialect: Annotated[str, typer.Option(help="react, json, bracket or tools.")],
    tools: Annotated[Path, typer.Option(help="A JSON list of tool schemas.")],
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Parse one reply from stdin, and print what it says as JSON."""
    from reactune.dialects.outside import describe_step, read_reply
    from reactune.dialects.schemas import read_tools_file

    reader, specs = reactune.get_dialect(dialect), read_tools_file(tools)
    text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    print_json(describe_step(reader.parse(read_reply(text) if reader.native else text, specs)))


def show(
    file: Annotated[Path, typer.Argument(help="Trajectories, rejects or chat examples.")],
    index: Annotated[int, typer.Option("--index", "-n", min=1, help="Which one, from 1.")] = 1,
    reason: Annotated[
        str | None, typer.Option(help="Count only those dropped or masked so.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--id", help="Count only those with this id.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Print a run, a reject, or an example as train.model sees it with its trained tokens."""
    from reactune.cli.showing import print_text, show_record

    settings = reactune.load_config(config, overrides or ())
    text, fields = show_record(file, index, settings, reason, run_id)
    if as_json:
        print_json(fields)
    else:
        print_text(text)
