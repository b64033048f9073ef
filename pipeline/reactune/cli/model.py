"""Commands that train and serve a model."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.evaluation import print_report
from reactune.cli.options import (
    AsJson,
    ConfigFile,
    Overrides,
    WorkFolder,
    print_json,
    print_summary,
)
from reactune.config.workdir import Workdir


def run(
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Do every stage, ending in report.json and report.html. Run it again to resume."""
    settings = reactune.load_config(config, overrides or ())
    print_report(reactune.run(settings, workdir), Workdir(settings, workdir), as_json)


def train(
    examples: Annotated[Path | None, typer.Argument(help="Default: the work folder's.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The model folder.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """LoRA-tune a model on chat examples. Run it again to resume."""
    settings = reactune.load_config(config, overrides or ())
    work = Workdir(settings, workdir)
    output = output or work.model
    print_summary(reactune.train(examples or work.examples, output, settings), output, as_json)


def serve(
    models: Annotated[list[Path] | None, typer.Argument(help="Default: the work folder's.")] = None,
    host: Annotated[str | None, typer.Option(help="Default: serve.host.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: serve.port.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Serve a model folder, or several on one base, at an OpenAI-compatible URL."""
    flags = [f"serve.{k}={v}" for k, v in (("host", host), ("port", port)) if v is not None]
    settings = reactune.load_config(config, [*(overrides or ()), *flags])
    folders = models or [Workdir(settings, workdir).model]
    with reactune.serve(folders, settings) as server, suppress(KeyboardInterrupt):
        if as_json:
            print_json({key: getattr(server, key) for key in ("base_url", "model", "engine")})
        else:
            print(f"Serving {server.model} at {server.base_url} ({server.engine}).", flush=True)
        server.wait()


def verify(
    model: Annotated[Path | None, typer.Argument(help="Default: the work folder's.")] = None,
    url: Annotated[
        str | None, typer.Option(help="A running server's base URL. Default: start one.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Prove that a server runs what was trained."""
    settings = reactune.load_config(config, overrides or ())
    result = reactune.verify(model or Workdir(settings, workdir).model, settings, url)
    if as_json:
        print_json(result)
    else:
        for name, check in result["checks"].items():
            print(f"{'ok' if check['passed'] else 'FAILED':7}{name}: {check['detail']}")
    raise typer.Exit(0 if result["passed"] else 1)
