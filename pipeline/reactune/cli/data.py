"""Commands that make and select data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Output, Overrides, print_summary, print_table

if TYPE_CHECKING:
    from reactune import Config

Runs = Annotated[Path, typer.Argument(metavar="IN", help="A file of trajectories.")]
Engine = Annotated[str | None, typer.Option(help="local or ray.")]
Dialect = Annotated[str | None, typer.Option(help="react, json, bracket, tools or recorded.")]
Prompt = Annotated[str | None, typer.Option(help="keep or drop the tool prompt.")]
Thoughts = Annotated[str | None, typer.Option(help="full, short or none.")]

_SECTIONS = {"engine": "data", "outcomes": "logs", "tools": "curate"}


def collect(
    output: Output, config: ConfigFile = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Run the teacher on the training tasks. Run it again to resume."""
    print_summary(reactune.collect(_settings(config, overrides), output), output, as_json)


def import_(
    files: Annotated[list[Path], typer.Argument(help="Files, folders, globs or hf:DATASET.")],
    output: Output,
    outcomes: Annotated[Path | None, typer.Option(help="A CSV of outcomes to join.")] = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Turn logs into trajectories."""
    settings = _settings(config, overrides, outcomes=outcomes, engine=engine)
    print_summary(reactune.import_logs(files, output, settings), output, as_json)


def label(
    runs: Runs,
    output: Output,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Judge unverified runs with the config's tasks, checker or judge."""
    print_summary(reactune.label(runs, output, _settings(config, overrides)), output, as_json)


def curate(
    runs: Runs,
    output: Output,
    tools: Annotated[Path | None, typer.Option(help="A JSON list of today's tools.")] = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Keep the runs and steps that are worth training on, and redact them."""
    from reactune.curation.funnel import HEADINGS, funnel

    summary = reactune.curate(
        runs, output, _settings(config, overrides, tools=tools, engine=engine)
    )
    print_table(HEADINGS, funnel(summary), stderr=as_json)
    print_summary(summary if as_json else {"kept": summary["kept"]}, output, as_json)
    if not as_json:
        replaced = ", ".join(f"{count:,} {kind}" for kind, count in summary["redacted"].items())
        print(f"Redacted: {replaced or 'nothing'}.")
        print(f"Open a reject with: reactune show {output}.rejects.jsonl --reason REASON")


def format_(
    runs: Runs,
    output: Output,
    dialect: Dialect = None,
    prompt: Prompt = None,
    thoughts: Thoughts = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write runs as chat examples."""
    flags = {"dialect": dialect, "prompt": prompt, "thoughts": thoughts, "engine": engine}
    summary = reactune.format_runs(runs, output, _settings(config, overrides, **flags))
    print_summary(summary, output, as_json)


def export(
    runs: Runs,
    output: Output,
    to: Annotated[str, typer.Option(help="trl, llamafactory, openai, or datasets for a folder.")],
    dialect: Dialect = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write runs for another trainer."""
    settings = _settings(config, overrides, dialect=dialect, engine=engine)
    print_summary(reactune.export(runs, output, to, settings), output, as_json)


def _settings(config: Path | None, overrides: list[str] | None, **flags: object) -> "Config":
    given = (f"{_SECTIONS.get(k, 'format')}.{k}={value}" for k, value in flags.items() if value)
    return reactune.load_config(config, [*(overrides or ()), *given])
