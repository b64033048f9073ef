"""The options that many commands share, and how a flag becomes a setting."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

_DEFAULT_CONFIG = Path("reactune.yaml")


def _find_config(path: Path | None) -> Path | None:
    if path is None and _DEFAULT_CONFIG.is_file():
        return _DEFAULT_CONFIG
    return path


ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        callback=_find_config,
        help="The YAML config file. Default: reactune.yaml, if it exists.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. It can be repeated."),
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print the result as one JSON object on stdout.")
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
WorkFolder = Annotated[Path | None, typer.Option(help="The work folder. Default: runs/NAME.")]


def with_flags(overrides: list[str] | None, flags: Mapping[str, object]) -> list[str]:
    """Return the `--set` overrides, followed by one for each flag that is not None.

    `flags` maps the key of a setting to the value of the flag that stands for it. The flags come
    last, so they win over `--set`.
    """
    flag_overrides = [f"{key}={value}" for key, value in flags.items() if value is not None]
    return [*(overrides or ()), *flag_overrides]
