"""Commands that start a project, and check it before any real work is done."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder
from reactune.cli.printing import print_json, print_table

_RANGE_HEADINGS = ("low", "expected", "high")


def init(
    folder: Annotated[Path, typer.Argument(help="The folder to write the project to.")],
    language: Annotated[
        str | None, typer.Option(help="Your users' language, such as en or zh. Default: $LANG.")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(min=0, help="About how many good runs you will train on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a small starter project that is ready to run: a config, tools and tasks."""
    from reactune.workflows.init import base_for

    files = reactune.init(folder, language=language, runs=runs)
    base = base_for(language, runs)
    if as_json:
        print_json({"files": [str(path) for path in files], "base": base._asdict()})
    else:
        print(f"For your own agent: {base.sentence()}")
        print(f"Wrote {len(files)} files. Next: cd {shlex.quote(str(folder))} && reactune run")


def estimate(
    pilot: Annotated[
        int, typer.Option(min=0, help="If fewer runs than this are stored, run this many first.")
    ] = 20,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Predict the tokens, money and time of a collection, and the time and memory of training."""
    result = reactune.estimate(reactune.load_config(config, overrides or ()), workdir, pilot)
    title = f"{result['runs']:,} runs, estimated from {result['based_on']:,}"
    print_table([title, *_RANGE_HEADINGS], _estimate_rows(result), stderr=as_json)
    if as_json:
        print_json(result)


def doctor(
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Check the teacher, vLLM and the memory, and review the tools. Exits 1 if a check fails."""
    result = reactune.doctor(reactune.load_config(config, overrides or ()), workdir)
    if as_json:
        print_json(result)
    else:
        for name, check in result["checks"].items():
            print(f"{check['status']:9}{name}: {check['detail']}")
        _print_tool_review(result["tools"])
    if not result["passed"]:
        raise typer.Exit(1)


def _estimate_rows(result: dict[str, Any]) -> list[list[str]]:
    from reactune.reporting.numbers import format_significant, format_usd

    def minutes(seconds: float) -> str:
        return format_significant(seconds / 60)

    training = result["training"] or {}
    return [
        _range_row(
            f"Tokens ({result['usage']})", result["tokens"], lambda n: format_significant(n, 3)
        ),
        _range_row("Cost", result["usd"], format_usd),
        _range_row("Minutes to collect", result["seconds"], minutes),
        _range_row("Successful runs", result["successes"], lambda n: f"{n:,.0f}"),
        _range_row("Minutes to train", training.get("seconds"), minutes),
        _range_row("GB to train", training.get("memory_gb"), format_significant),
    ]


def _range_row(
    label: str, prediction: dict[str, float] | None, format_number: Callable[[float], str]
) -> list[str]:
    if not prediction:
        return [label, *("n/a" for _ in _RANGE_HEADINGS)]
    return [label, *map(format_number, prediction.values())]


def _print_tool_review(tools: list[dict[str, Any]]) -> None:
    keys = ("name", "tokens", "calls", "misused")
    rows = [[str(tool[key]) for key in keys] for tool in tools]
    print_table(["tool", "tokens, about", "calls", "misused"], rows, stderr=False)
    for tool in tools:
        for problem in tool["problems"]:
            print(f"{tool['name']}: {problem}")
