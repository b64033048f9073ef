"""Commands for looking at one run, reply or example."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, print_json


def ask(
    question: str,
    tuned: Annotated[bool, typer.Option("--tuned", help="Ask the tuned model.")] = False,
    data: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A task field that tools read.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run the agent once: on the live teacher if there is one, else on the tuned model."""
    from reactune.showing import print_text, run_text

    settings = reactune.load_config(config, overrides or ())
    fields = {key: value for key, _, value in (item.partition("=") for item in data or ())}
    run = reactune.ask(settings, question, tuned=tuned, workdir=workdir, data=fields)
    if as_json:
        usage = run.usage and run.usage.model_dump()
        result = {"answer": run.answer, "stopped": run.stopped, "error": run.error}
        print_json(result | {"steps": len(run.steps), "usage": usage, "seconds": run.seconds})
    else:
        print_text(run_text(run))
    raise typer.Exit(1 if run.answer is None else 0)


def parse(
    dialect: Annotated[str, typer.Option(help="react, json, bracket or tools.")],
    tools: Annotated[Path, typer.Option(help="A JSON list of tool schemas.")],
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Parse one reply from stdin, and print what it says as JSON."""
    from reactune.dialects.outside import describe_step, read_reply
    from reactune.importers.schemas import read_tools_file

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
    from reactune.showing import print_text, show_record

    settings = reactune.load_config(config, overrides or ())
    text, fields = show_record(file, index, settings, reason, run_id)
    if as_json:
        print_json(fields)
    else:
        print_text(text)
