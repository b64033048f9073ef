"""Commands that make and select data."""

from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Output, Overrides, print_summary

Runs = Annotated[Path, typer.Argument(metavar="IN", help="A file of trajectories.")]


def collect(
    output: Output, config: ConfigFile = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Run the teacher on the training tasks. Run it again to resume."""
    summary = reactune.collect(reactune.load_config(config, overrides or ()), output)
    print_summary(summary, output, as_json)


def import_(
    files: Annotated[list[Path], typer.Argument(help="Logs, or folders that the gateway wrote.")],
    output: Output,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Turn logs into trajectories."""
    reactune.load_config(config, overrides or ())
    print_summary(reactune.import_logs(files, output), output, as_json)


def label(
    runs: Runs,
    output: Output,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Judge unverified runs with the config's tasks or checker."""
    summary = reactune.label(runs, output, reactune.load_config(config, overrides or ()))
    print_summary(summary, output, as_json)


def curate(
    runs: Runs,
    output: Output,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Keep the runs that are worth training on."""
    summary = reactune.curate(runs, output, reactune.load_config(config, overrides or ()))
    print_summary(summary, output, as_json)


def format_(
    runs: Runs,
    output: Output,
    dialect: Annotated[
        str | None, typer.Option(help="react, json, bracket, tools or recorded.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="keep or drop the tool prompt.")] = None,
    thoughts: Annotated[str | None, typer.Option(help="full, short or none.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write runs as chat examples."""
    flags = {"dialect": dialect, "prompt": prompt, "thoughts": thoughts}
    given = [*(overrides or ()), *(f"format.{k}={value}" for k, value in flags.items() if value)]
    summary = reactune.format_runs(runs, output, reactune.load_config(config, given))
    print_summary(summary, output, as_json)
