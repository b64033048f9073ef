"""Commands that run the gateway, and change which model answers behind it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, with_flags
from reactune.cli.printing import print_json
from reactune.core.percent import format_setting
from reactune_serve.base.errors import InputError

_MODE_HELP = "Who answers: teacher, shadow, canary, cascade or student."
Share = Annotated[
    float | None, typer.Option(help="In canary mode, the student's share of runs, from 0 to 1.")
]
GatewayUrl = Annotated[
    str | None,
    typer.Option(help="The URL of the running gateway. Default: gateway.host and gateway.port."),
]
Models = Annotated[
    list[Path] | None, typer.Option("--model", help="A student's model folder. It can be repeated.")
]
Replicas = Annotated[
    list[str] | None,
    typer.Option(
        "--replica", help="The base URL of a server that runs the student. It can be repeated."
    ),
]
CallTypes = Annotated[
    list[str] | None,
    typer.Option(
        "--call-type",
        metavar="NAME=MODE",
        help="Give one call type its own mode, or none with NAME=default. It can be repeated.",
    ),
]


def gateway(
    upstream: Annotated[str | None, typer.Option(help="The teacher's base URL.")] = None,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="The port to listen on. Default: 8080.")] = None,
    record: Annotated[
        Path | None, typer.Option(help="The folder to record to. Default: runs/NAME/traffic.")
    ] = None,
    mode: Annotated[str | None, typer.Option(help=_MODE_HELP)] = None,
    share: Share = None,
    models: Models = None,
    replicas: Replicas = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run a proxy between an agent and its model. It records, and can answer from a student."""
    flags = {
        "gateway.upstream": upstream,
        "gateway.host": host,
        "gateway.port": port,
        "gateway.record": record,
        "gateway.mode": mode,
        "gateway.share": share,
        "gateway.models": _as_json_list(models),
        "gateway.replicas": _as_json_list(replicas),
    }
    settings = reactune.load_config(config, with_flags(overrides, flags))
    with reactune.gateway(settings, workdir) as server, suppress(KeyboardInterrupt):
        if as_json:
            print_json({"base_url": server.base_url})
        else:
            page = server.base_url.removesuffix("v1")
            print(f"Set your agent's base URL to {server.base_url}, and watch {page}", flush=True)
        server.wait()


def switch(
    mode: Annotated[str | None, typer.Argument(help=_MODE_HELP)] = None,
    share: Share = None,
    models: Models = None,
    replicas: Replicas = None,
    call_types: CallTypes = None,
    back: Annotated[bool, typer.Option("--back", help="Undo the last switch.")] = False,
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Change which model answers at a running gateway. With no argument, print which one does."""
    settings = reactune.load_config(config, overrides or ())
    modes = None
    if call_types:
        modes = _parse_call_types(call_types)
        if not models:  # New models start with no call type's mode.
            modes = reactune.switch(url=url, config=settings)["call_types"] | modes
        modes = {name: value for name, value in modes.items() if value != "default"}
    route = reactune.switch(
        mode,
        share=share,
        models=models or (),
        replicas=replicas or None,
        call_types=modes,
        back=back,
        url=url,
        config=settings,
    )
    _print_route(route, as_json)


def promote(
    mode: Annotated[
        str | None,
        typer.Option(
            help="The mode: shadow, canary, cascade or student. Default: what passes the gate."
        ),
    ] = None,
    share: Share = None,
    replicas: Replicas = None,
    force: Annotated[bool, typer.Option("--force", help="Promote without the gate.")] = False,
    auto: Annotated[
        bool,
        typer.Option(
            "--auto", help="Let the gateway go from shadow to canary to cascade, on live evidence."
        ),
    ] = False,
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Make the running gateway serve the work folder's student, if it passes the gate."""
    settings = reactune.load_config(config, overrides or ())
    route = reactune.promote(
        settings,
        workdir,
        mode=mode,
        share=share,
        replicas=replicas or (),
        url=url,
        force=force,
        auto=auto,
    )
    _print_route(route, as_json)


def rollback(
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    # Not used. It is accepted so that `rollback` works with the same flags as `promote`.
    workdir: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: AsJson = False,
) -> None:
    """Undo the last promotion or switch at the running gateway."""
    settings = reactune.load_config(config, overrides or ())
    _print_route(reactune.rollback(settings, url), as_json)


def _as_json_list(values: Sequence[object] | None) -> str | None:
    """Return the values of a repeated flag in the form that `--set` takes, or None if empty."""
    if not values:
        return None
    return json.dumps([str(value) for value in values], ensure_ascii=False)


def _parse_call_types(flags: Sequence[str]) -> dict[str, str]:
    modes = {}
    for flag in flags:
        name, _, mode = flag.rpartition("=")
        if not name:
            raise InputError(f"Write --call-type {flag} as NAME=MODE, such as title=teacher.")
        modes[name] = mode
    return modes


def _print_route(route: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(route)
        return
    mode = _describe_mode(route["mode"], route["share"])
    if route.get("teacher_share") and route["mode"] == "cascade":
        mode += f" with {format_setting(route['teacher_share'])} of runs on the teacher"
    print(", ".join([f"Mode: {mode}", *route["students"]]))
    if route["mode"] != "teacher":
        for name, own_mode in route.get("call_types", {}).items():
            print(f"  {name}: {_describe_mode(own_mode, route['share'])}")
    if route.get("auto"):
        print("The gateway promotes or rolls back by itself. Its live page shows the evidence.")


def _describe_mode(mode: str, share: float) -> str:
    if mode == "canary":
        return f"canary for {format_setting(share)} of runs"
    return mode
