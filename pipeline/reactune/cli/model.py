"""Commands that train, serve and verify a model."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, with_flags
from reactune.cli.printing import print_json, print_report, print_summary


def run(
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run every stage, and write report.json and report.html. Run it again to resume."""
    from reactune.config.workdir import Workdir

    settings = reactune.load_config(config, overrides or ())
    print_report(reactune.run(settings, workdir), Workdir(settings, workdir).report, as_json)


def train(
    examples: Annotated[
        Path | None, typer.Argument(help="The file of chat examples. Default: the work folder's.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The model folder to write. Default: the work folder's."
        ),
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Tune a model with LoRA on chat examples. Run it again to resume."""
    from reactune.config.workdir import Workdir

    settings = reactune.load_config(config, overrides or ())
    work = Workdir(settings, workdir)
    output = output or work.model
    print_summary(reactune.train(examples or work.examples, output, settings), output, as_json)


def serve(
    models: Annotated[
        list[Path] | None,
        typer.Argument(help="Model folders with the same base model. Default: the work folder's."),
    ] = None,
    untuned: Annotated[
        str | None,
        typer.Option(help="Serve this open model instead, by Hugging Face name or folder."),
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on. Default: serve.host.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="The port to listen on. Default: serve.port.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Serve one or more model folders at an OpenAI-compatible URL."""
    from reactune.config.workdir import Workdir

    flags = {"serve.host": host, "serve.port": port}
    settings = reactune.load_config(config, with_flags(overrides, flags))
    if untuned and models:
        raise reactune.InputError("Give either model folders or --untuned.")
    if untuned:
        serving = reactune.serve_untuned(untuned, settings, workdir)
    else:
        serving = reactune.serve(models or [Workdir(settings, workdir).model], settings)
    with serving as server, suppress(KeyboardInterrupt):
        if as_json:
            print_json(
                {"base_url": server.base_url, "model": server.model, "engine": server.engine}
            )
        else:
            print(f"Serving {server.model} at {server.base_url} ({server.engine}).", flush=True)
        server.wait()


def verify(
    model: Annotated[
        Path | None, typer.Argument(help="The model folder. Default: the work folder's.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The base URL of a running server. Default: start one.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Check that a server runs the model as it was trained. Exits 1 if a check fails."""
    from reactune.config.workdir import Workdir

    settings = reactune.load_config(config, overrides or ())
    result = reactune.verify(model or Workdir(settings, workdir).model, settings, url)
    if as_json:
        print_json(result)
    else:
        for name, check in result["checks"].items():
            status = "ok" if check["passed"] else "FAILED"
            print(f"{status:7}{name}: {check['detail']}")
    if not result["passed"]:
        raise typer.Exit(1)


def convert(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .gguf file to write.")],
    model: Annotated[
        Path | None, typer.Argument(help="The model folder. Default: the work folder's.")
    ] = None,
    to: Annotated[str, typer.Option(help="The format. There is only gguf.")] = "gguf",
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Write a student as a GGUF file for llama.cpp, with a Modelfile for Ollama."""
    from reactune.config.workdir import Workdir

    settings = reactune.load_config(config, overrides or ())
    result = reactune.convert(model or Workdir(settings, workdir).model, output, settings, to=to)
    if as_json:
        print_json(result)
    else:
        size = f"{result['bytes'] / 1e6:,.0f} MB, {result['type']}"
        print(f"Wrote {result['file']} ({size}) and {result['modelfile']}.")


def install(
    engine: Annotated[str, typer.Argument(help="The engine. There is only llamacpp.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder for it. Default: that of this command."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Build llama.cpp's server for this machine's CPU. It needs cmake and a C++ compiler."""
    result = reactune.install(engine, output)
    if as_json:
        print_json(result)
    else:
        print(f"Installed {result['version']} as {result['file']}.")
