"""The command line. Commands parse and print; each imports its stage only when it runs."""

import io
import os
import signal
import sys
from collections.abc import Callable

import typer

from reactune.cli import agent, data, evaluation, gateway, inspect, model
from reactune_serve.base.errors import InputError, ReactuneError

app = typer.Typer(
    help="Turn a ReAct agent's successful runs into a small open model that does the same job.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, and so keys.
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "init": agent.init,
    "run": model.run,
    "collect": data.collect,
    "import": data.import_,
    "label": data.label,
    "curate": data.curate,
    "format": data.format_,
    "export": data.export,
    "train": model.train,
    "serve": model.serve,
    "verify": model.verify,
    "gateway": gateway.gateway,
    "switch": gateway.switch,
    "eval": evaluation.eval_,
    "report": evaluation.report,
    "gate": evaluation.gate,
    "calibrate": evaluation.calibrate,
    "improve": evaluation.improve,
    "promote": evaluation.promote,
    "rollback": evaluation.rollback,
    "ask": agent.ask,
    "jobs": agent.jobs,
    "index": agent.index,
    "estimate": agent.estimate,
    "doctor": agent.doctor,
    "parse": inspect.parse,
    "show": inspect.show,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Chinese must print under any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    # A shell starts a background job with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app(prog_name="reactune")
    except ReactuneError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"Error: {where}{error.strerror or error}. Mend that and run again.", file=sys.stderr)
        sys.exit(2)
