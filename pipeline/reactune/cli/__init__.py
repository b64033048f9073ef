"""The command line.

A command only parses its arguments, calls a function of the public API, and prints the result. Its
docstring is its `--help` text. It imports what it needs when it runs, so that `--help` is quick.
"""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable

import typer

from reactune.cli import (
    agent,
    auditing,
    data,
    evaluation,
    forgetting,
    gateway,
    inspect,
    model,
    project,
    reviewing,
)
from reactune_serve.base.errors import InputError, ReactuneError

_EXIT_FAILED = 1
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""Parsed JSON makes many objects and no cycles. Collecting after every 700 slows an import."""
_EXIT_BAD_INPUT = 2

app = typer.Typer(
    help="Turn a ReAct agent's successful runs into a small open model that does the same job.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, which may hold API keys.
    rich_markup_mode=None,
)
# `--help` lists the commands in this order.
_COMMANDS: dict[str, Callable[..., None]] = {
    "init": project.init,
    "audit": auditing.audit,
    "run": model.run,
    "collect": data.collect,
    "import": data.import_,
    "review": reviewing.review,
    "label": data.label,
    "curate": data.curate,
    "format": data.format_,
    "export": data.export,
    "train": model.train,
    "serve": model.serve,
    "verify": model.verify,
    "convert": model.convert,
    "gateway": gateway.gateway,
    "switch": gateway.switch,
    "eval": evaluation.eval_,
    "report": evaluation.report,
    "gate": evaluation.gate,
    "calibrate": evaluation.calibrate,
    "improve": evaluation.improve,
    "promote": gateway.promote,
    "rollback": gateway.rollback,
    "forget": forgetting.forget,
    "ask": agent.ask,
    "jobs": agent.jobs,
    "index": agent.index,
    "estimate": project.estimate,
    "doctor": project.doctor,
    "install": model.install,
    "parse": inspect.parse,
    "show": inspect.show,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    """Run the command line. An expected error is printed as one message, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Chinese must print under any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # SIGTERM is treated as Ctrl-C, so that a command cleans up in the same way.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    # A shell starts a background job with SIGINT ignored, so the default handler is restored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="reactune")
    except ReactuneError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_EXIT_BAD_INPUT if isinstance(error, InputError) else _EXIT_FAILED)
    except OSError as error:
        problem = error.strerror or str(error)
        if error.filename:
            problem = f"{error.filename}: {problem}"
        print(f"Error: {problem}. Fix that and run again.", file=sys.stderr)
        sys.exit(_EXIT_BAD_INPUT)
