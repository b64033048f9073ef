"""The command that serves the review page."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, with_flags
from reactune.cli.printing import print_json


def review(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(help="Logs or recordings. Default: the gateway's canary, or logs.files."),
    ] = None,
    port: Annotated[int | None, typer.Option(help="The port to listen on. Default: 8070.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Serve a web page on which you mark conversations good or bad, and correct replies."""
    settings = reactune.load_config(config, with_flags(overrides, {"review.port": port}))
    labels = settings.review.labels
    with reactune.review(logs or (), settings, workdir) as server, suppress(KeyboardInterrupt):
        if as_json:
            print_json({"base_url": server.base_url, "labels": str(labels)})
        else:
            print(f"Open {server.base_url} in a browser. Labels go to {labels}.", flush=True)
        server.wait()
