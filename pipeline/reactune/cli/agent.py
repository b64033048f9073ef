"""Commands for building and running an agent in Reactune's own loop."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.options import (
    AsJson,
    ConfigFile,
    Overrides,
    WorkFolder,
    print_json,
    print_summary,
    print_table,
)

Tuned = Annotated[bool, typer.Option("--tuned", help="Use the tuned model.")]


def init(folder: Path, as_json: AsJson = False) -> None:
    """Write a small project that runs as it is: a config, tools and tasks."""
    written = reactune.init(folder)
    if as_json:
        print_json({"files": [str(path) for path in written]})
    else:
        print(f"Wrote {len(written)} files. Next: cd {shlex.quote(str(folder))} && reactune run")


def ask(
    question: Annotated[str | None, typer.Argument(help="With --resume: your reply.")] = None,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on with a run.")] = None,
    tuned: Tuned = False,
    data: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A task field that tools read.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run the agent once: on the live teacher if there is one, else on the tuned model."""
    from reactune.cli.showing import event_text, print_text

    last: dict[str, Any] = {}

    def show(event: dict[str, Any]) -> None:
        last.update(event)
        if text := event_text(event):
            print_text(text, stderr=as_json)

    def prompt(_: str) -> str | None:
        if not sys.stdin.isatty():
            return None
        print("Your reply, or Ctrl-D to pause: ", end="", file=sys.stderr, flush=True)
        return line.rstrip("\n") if (line := sys.stdin.readline()) else None

    run = reactune.ask(
        reactune.load_config(config, overrides or ()),
        question,
        resume=resume,
        tuned=tuned,
        workdir=workdir,
        data={key: value for key, _, value in (item.partition("=") for item in data or ())},
        on_event=show,
        on_question=prompt,
    )
    if run.answer is None:
        flags = [*(["-c", str(config)] if config else []), *(["--tuned"] if tuned else [])]
        flags += ["--workdir", str(workdir)] if workdir else []
        flags += [f"--set={override}" for override in overrides or ()]
        reply = " REPLY" if run.stopped == "question" else ""
        command = shlex.join(["reactune", "ask", *flags, "--resume", run.id])
        print(f"The run is saved. Go on with: {command}{reply}", file=sys.stderr)
    if as_json:
        keys = ("id", "answer", "stopped", "error", "asks", "steps", "usage", "seconds")
        print_json({key: last[key] for key in keys})
    raise typer.Exit(1 if run.answer is None else 0)


def jobs(
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8090.")] = None,
    tuned: Tuned = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Offer the agent over HTTP: start runs, follow them, and answer their questions."""
    flags = [f"jobs.{k}={v}" for k, v in (("host", host), ("port", port)) if v is not None]
    settings = reactune.load_config(config, [*(overrides or ()), *flags])
    with reactune.serve_jobs(settings, workdir, tuned=tuned) as server, suppress(KeyboardInterrupt):
        if as_json:
            print_json({"base_url": server.base_url})
        else:
            print(f"Start a run with POST {server.base_url}/runs", flush=True)
        server.wait()


def index(
    folder: Annotated[Path | None, typer.Argument(help="Default: knowledge.folder.")] = None,
    query: Annotated[str | None, typer.Option(help="Then search for this.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Index a folder of documents, reading only what has changed."""
    from reactune.cli.showing import passages_text, print_text

    flags = [f"knowledge.folder={folder}"] if folder else []
    settings = reactune.load_config(config, [*(overrides or ()), *flags])
    summary = reactune.index(settings)
    found = {"results": reactune.search(settings, query)} if query else {}
    print_summary(summary | found, settings.knowledge.folder or Path(), as_json)
    if found and not as_json:
        print_text(passages_text(found["results"]))


def estimate(
    pilot: Annotated[int, typer.Option(min=0, help="Run so many tasks if fewer are stored.")] = 20,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Predict the tokens, money and time of a collection, and the time and memory of training."""
    from reactune.reporting.numbers import rounded, usd

    result = reactune.estimate(reactune.load_config(config, overrides or ()), workdir, pilot)
    training = result["training"] or {}
    shown = {
        f"Tokens ({result['usage']})": (result["tokens"], lambda n: rounded(n, 3)),
        "Cost": (result["usd"], usd),
        "Minutes to collect": (result["seconds"], lambda n: rounded(n / 60)),
        "Successful runs": (result["successes"], lambda n: f"{n:,.0f}"),
        "Minutes to train": (training.get("seconds"), lambda n: rounded(n / 60)),
        "GB to train": (training.get("memory_gb"), rounded),
    }
    rows = [
        [k, *(map(form, span.values()) if span else ["n/a"] * 3)]
        for k, (span, form) in shown.items()
    ]
    title = f"{result['runs']:,} runs, estimated from {result['based_on']:,}"
    print_table([title, "low", "expected", "high"], rows, stderr=as_json)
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
        keys = ("name", "tokens", "calls", "misused")
        rows = [[str(tool[key]) for key in keys] for tool in result["tools"]]
        print_table(["tool", "tokens, about", "calls", "misused"], rows, stderr=False)
        for tool in result["tools"]:
            print("".join(f"{tool['name']}: {problem}\n" for problem in tool["problems"]), end="")
    raise typer.Exit(0 if result["passed"] else 1)
