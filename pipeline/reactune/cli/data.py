"""Commands that collect, import, select and format the training data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Output, Overrides, with_flags
from reactune.cli.printing import print_json, print_summary, print_table

Runs = Annotated[Path, typer.Argument(metavar="IN", help="The file of runs to read.")]
Engine = Annotated[str | None, typer.Option(help="Where the work is done: local or ray.")]
Dialect = Annotated[
    str | None,
    typer.Option(help="The text format of a step: react, json, bracket, tools or recorded."),
]
Prompt = Annotated[
    str | None, typer.Option(help="Whether the examples have the tool prompt: keep or drop.")
]
Thoughts = Annotated[
    str | None, typer.Option(help="How much of each thought to keep: full, short or none.")
]


def collect(
    output: Output, config: ConfigFile = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Run the teacher on the training tasks. Run it again to resume."""
    settings = reactune.load_config(config, overrides or ())
    print_summary(reactune.collect(settings, output), output, as_json)


def import_(
    files: Annotated[
        list[Path], typer.Argument(help="The logs: files, folders, globs or hf:DATASET.")
    ],
    output: Output,
    outcomes: Annotated[
        Path | None, typer.Option(help="A CSV file that says which runs succeeded.")
    ] = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Turn an agent's logs into a file of runs."""
    settings = _load_settings(config, overrides, {"logs.outcomes": outcomes, "data.engine": engine})
    summary = reactune.import_logs(files, output, settings)
    if not as_json:
        from reactune.cli.showing import print_sample

        print_sample(output)
    print_summary(summary, output, as_json)


def label(
    runs: Runs,
    output: Output,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Give unverified runs an outcome, using the config's tasks, checker or judge."""
    settings = reactune.load_config(config, overrides or ())
    print_summary(reactune.label(runs, output, settings), output, as_json)


def curate(
    runs: Runs,
    output: Output,
    tools: Annotated[
        Path | None, typer.Option(help="A JSON file that lists the agent's current tool schemas.")
    ] = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Keep the runs and steps that are worth training on, and redact them."""
    from reactune.curation.funnel import HEADINGS, funnel_rows

    settings = _load_settings(config, overrides, {"curate.tools": tools, "data.engine": engine})
    summary = reactune.curate(runs, output, settings)
    print_table(HEADINGS, funnel_rows(summary), stderr=as_json)
    if as_json:
        print_json(summary)
        return
    print_summary({"kept": summary["kept"]}, output, as_json=False)
    redactions = ", ".join(f"{count:,} {kind}" for kind, count in summary["redacted"].items())
    print(f"Redacted: {redactions or 'nothing'}.")
    if summary["dropped"]:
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
    """Write runs as chat examples for training."""
    flags = {
        "format.dialect": dialect,
        "format.prompt": prompt,
        "format.thoughts": thoughts,
        "data.engine": engine,
    }
    settings = _load_settings(config, overrides, flags)
    print_summary(reactune.format_runs(runs, output, settings), output, as_json)


def export(
    runs: Runs,
    output: Output,
    to: Annotated[
        str,
        typer.Option(help="The format: trl, llamafactory, openai, or datasets (writes a folder)."),
    ],
    dialect: Dialect = None,
    engine: Engine = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write runs in the format of another trainer."""
    settings = _load_settings(config, overrides, {"format.dialect": dialect, "data.engine": engine})
    print_summary(reactune.export(runs, output, to, settings), output, as_json)


def _load_settings(
    config: Path | None, overrides: list[str] | None, flags: Mapping[str, object]
) -> "reactune.Config":
    """Load the config with the flags applied. A flag with an empty value counts as not given."""
    non_empty_flags = {key: value for key, value in flags.items() if value}
    return reactune.load_config(config, with_flags(overrides, non_empty_flags))
