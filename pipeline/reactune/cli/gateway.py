"""Commands that run the gateway and switch it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, print_json

_MODES = "teacher, shadow, canary, cascade or student."
Share = Annotated[float | None, typer.Option(help="The canary's share of runs, from 0 to 1.")]
GatewayUrl = Annotated[str | None, typer.Option(help="Default: gateway.host and .port.")]
Models = Annotated[list[Path] | None, typer.Option("--model", help="A student's model folder.")]
Replicas = Annotated[
    list[str] | None, typer.Option("--replica", help="The base URL of a server that runs it.")
]


def gateway(
    upstream: Annotated[str | None, typer.Option(help="The teacher's base URL.")] = None,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8080.")] = None,
    record: Annotated[Path | None, typer.Option(help="Default: runs/NAME/traffic.")] = None,
    mode: Annotated[str | None, typer.Option(help=_MODES)] = None,
    share: Share = None,
    models: Models = None,
    replicas: Replicas = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Stand between an agent and its model: record, then serve from a student."""
    single = {"upstream": upstream, "host": host, "port": port, "record": record, "mode": mode}
    flags = [f"gateway.{k}={v}" for k, v in (single | {"share": share}).items() if v is not None]
    for name, listed in (("models", models), ("replicas", replicas)):
        if listed:
            flags.append(f"gateway.{name}={json.dumps([*map(str, listed)], ensure_ascii=False)}")
    settings = reactune.load_config(config, [*(overrides or ()), *flags])
    with reactune.gateway(settings, workdir) as running, suppress(KeyboardInterrupt):
        if as_json:
            print_json({"base_url": running.base_url})
        else:
            page = running.base_url.removesuffix("v1")
            print(f"Set your agent's base URL to {running.base_url}, and watch {page}", flush=True)
        running.wait()


def switch(
    mode: Annotated[str | None, typer.Argument(help=_MODES)] = None,
    share: Share = None,
    models: Models = None,
    replicas: Replicas = None,
    back: Annotated[bool, typer.Option("--back", help="Undo the last switch.")] = False,
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Change who answers at a running gateway. With no argument, print who does."""
    route = reactune.switch(
        mode,
        share=share,
        models=models or (),
        replicas=replicas or None,
        back=back,
        url=url,
        config=reactune.load_config(config, overrides or ()),
    )
    print_route(route, as_json)


def print_route(route: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(route)
    else:
        part = f" for {route['share']:.0%} of runs" if route["mode"] == "canary" else ""
        print(", ".join([f"Mode: {route['mode']}{part}", *route["students"]]))
