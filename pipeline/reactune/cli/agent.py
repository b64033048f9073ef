"""Commands that run an agent in Reactune's own loop, and index its documents."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, with_flags
from reactune.cli.printing import print_json, print_summary

Tuned = Annotated[bool, typer.Option("--tuned", help="Use the tuned model, not the teacher.")]

_ASK_JSON_KEYS = ("id", "answer", "stopped", "error", "asks", "steps", "usage", "seconds")


def ask(
    question: Annotated[
        str | None, typer.Argument(help="The question. With --resume, your reply to the agent.")
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="ID", help="Continue the saved run with this id.")
    ] = None,
    tuned: Tuned = False,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Set a task field that the tools read."),
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run the agent on one question. It uses the live teacher if there is one, else the student."""
    from reactune.cli.showing import event_text, print_text

    latest_fields: dict[str, Any] = {}

    def print_event(event: dict[str, Any]) -> None:
        latest_fields.update(event)
        if text := event_text(event):
            print_text(text, stderr=as_json)

    run = reactune.ask(
        reactune.load_config(config, overrides or ()),
        question,
        resume=resume,
        tuned=tuned,
        workdir=workdir,
        data=_parse_task_fields(data or []),
        on_event=print_event,
        on_question=_read_reply,
    )
    if run.answer is None:
        flags = _flags_to_repeat(config, tuned, workdir, overrides or [])
        command = shlex.join(["reactune", "ask", *flags, "--resume", run.id])
        if run.stopped == "question":
            command += " REPLY"
        print(f"The run is saved. Go on with: {command}", file=sys.stderr)
    if as_json:
        print_json({key: latest_fields[key] for key in _ASK_JSON_KEYS})
    if run.answer is None:
        raise typer.Exit(1)


def jobs(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="The port to listen on. Default: 8090.")] = None,
    tuned: Tuned = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Serve the agent over HTTP. Clients start runs, follow them, and answer their questions."""
    flags = {"jobs.host": host, "jobs.port": port}
    settings = reactune.load_config(config, with_flags(overrides, flags))
    with reactune.serve_jobs(settings, workdir, tuned=tuned) as server, suppress(KeyboardInterrupt):
        if as_json:
            print_json({"base_url": server.base_url})
        else:
            print(f"Start a run with POST {server.base_url}/runs", flush=True)
        server.wait()


def index(
    folder: Annotated[
        Path | None, typer.Argument(help="The folder of documents. Default: knowledge.folder.")
    ] = None,
    query: Annotated[
        str | None, typer.Option(help="After indexing, search for this and print the passages.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Index a folder of documents for search. Only files that have changed are read."""
    from reactune.cli.showing import passages_text, print_text

    settings = reactune.load_config(config, with_flags(overrides, {"knowledge.folder": folder}))
    summary = reactune.index(settings)
    if query:
        summary = summary | {"results": reactune.search(settings, query)}
    print_summary(summary, settings.knowledge.folder or Path(), as_json)
    if query and not as_json:
        print_text(passages_text(summary["results"]))


def _parse_task_fields(assignments: list[str]) -> dict[str, str]:
    fields = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        fields[key] = value
    return fields


def _read_reply(_question: str) -> str | None:
    """Read the user's reply to the agent's question from the terminal. None pauses the run."""
    if not sys.stdin.isatty():
        return None
    print("Your reply, or Ctrl-D to pause: ", end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        return None
    return line.rstrip("\n")


def _flags_to_repeat(
    config: Path | None, tuned: bool, workdir: Path | None, overrides: list[str]
) -> list[str]:
    """Return the flags with which `ask --resume` gets the same setup as this command."""
    flags = []
    if config:
        flags += ["-c", str(config)]
    if tuned:
        flags.append("--tuned")
    if workdir:
        flags += ["--workdir", str(workdir)]
    return flags + [f"--set={override}" for override in overrides]
