"""Errors that all three packages raise and the command line prints without a traceback."""

import shlex
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Importing pydantic would slow down `--help`.
    from pydantic import ValidationError


class ReactuneError(Exception):
    """A stage could not finish. The message says why and what to do."""


class InputError(ReactuneError):
    """A file, setting or endpoint that the user supplied is wrong."""


class MissingExtraError(InputError):
    """A package that belongs to one of Reactune's extras is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Fail with the install command unless all of `modules` can be imported."""
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise MissingExtraError(f"This needs {', '.join(missing)}. Run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """Return the shell command that installs one of Reactune's extras.

    It uses this interpreter. There pip finds Reactune installed, whatever its source, and adds
    only the missing packages.
    """
    return shlex.join([sys.executable, "-m", "pip", "install", f"reactune[{extra}]"])


def first_problem(error: "ValidationError") -> str:
    """Describe the first problem that pydantic found, with the field's name if there is one."""
    problem = error.errors(include_input=False)[0]
    field = ".".join(map(str, problem["loc"]))
    if not field:
        return problem["msg"]
    return f"{field}: {problem['msg']}"
