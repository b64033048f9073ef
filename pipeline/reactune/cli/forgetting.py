"""The command that removes a person's conversations."""

from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder
from reactune.cli.printing import print_json
from reactune_serve.base.json_values import Json

_ADVICE = {
    "deleted": "is deleted. Write it again with: reactune report",
    "stale_exports": "may still hold them, since its rows have no ids. Export it again.",
    "models": "was trained on them, and its probes.json may quote them. Delete it and train again.",
    "unknown_models": "does not list its runs, and may have been trained on them.",
}


def forget(
    recordings: Annotated[list[Path], typer.Argument(help="The gateways' recording folders.")],
    session: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A session of theirs. It can be repeated."),
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="A value that only their conversations hold."),
    ] = None,
    also: Annotated[
        list[Path] | None, typer.Option(help="Another folder with runs, examples or models.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if most conversations hold the text.")
    ] = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Remove a person's conversations from a recording, and from what was made of it."""
    result = reactune.forget(
        recordings,
        reactune.load_config(config, overrides or ()),
        workdir,
        sessions=session or (),
        texts=text or (),
        also=also or (),
        dry_run=dry_run,
        force=force,
    )
    if as_json:
        print_json(result)
    else:
        print(*_describe(result), sep="\n")


def _describe(result: Json) -> list[str]:
    verb = "Would remove" if result["dry_run"] else "Removed"
    lines = [f"{verb} {result['conversations']:,} conversations, in {result['records']:,} records."]
    lines += [f"{_short(path)}: {verb.lower()} {n:,}" for path, n in result["files"].items()]
    for key, advice in _ADVICE.items():
        if result["dry_run"]:
            advice = advice.replace("is deleted", "would be deleted")
        lines += [f"{_short(path)} {advice}" for path in result[key]]
    return lines


def _short(path: str) -> Path:
    here = Path.cwd().resolve()
    return Path(path).relative_to(here) if Path(path).is_relative_to(here) else Path(path)
