"""Commands for looking at one reply, run or training example."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides
from reactune.cli.printing import print_json


def parse(
    dialect: Annotated[
        str, typer.Option(help="The text format of the reply: react, json, bracket or tools.")
    ],
    tools: Annotated[Path, typer.Option(help="A JSON file that lists the tool schemas.")],
    # The output is always JSON. The flag is accepted because every other command has it.
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Parse one model reply from stdin, and print the result as JSON."""
    from reactune.dialects.parse_command import describe_step, read_reply
    from reactune.dialects.schemas import read_tools_file

    parser = reactune.get_dialect(dialect)
    tool_specs = read_tools_file(tools)
    text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    reply = read_reply(text) if parser.native else text
    print_json(describe_step(parser.parse(reply, tool_specs)))


def show(
    file: Annotated[Path, typer.Argument(help="A file of runs, rejects or chat examples.")],
    index: Annotated[
        int, typer.Option("--index", "-n", min=1, help="Which record to print, counted from 1.")
    ] = 1,
    reason: Annotated[
        str | None, typer.Option(help="Count only records dropped or masked for this reason.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--id", help="Count only runs with this id, ours or your log's.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Print one run, reject or training example.

    An example is printed as train.model sees it, with the tokens that are trained on in brackets.
    """
    from reactune.cli.records import find_record, render_record
    from reactune.cli.showing import print_text

    settings = reactune.load_config(config, overrides or ())
    rendering = render_record(find_record(file, index, reason, run_id), settings)
    if as_json:
        print_json(rendering.fields)
    else:
        print_text(rendering.text)
