"""Loads the user's tools and checker from a config."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from reactune.agent import checkers
from reactune.config.agent import CheckerSettings, EnvironmentSettings, KnowledgeSettings
from reactune.config.load import unknown_key_message
from reactune.config.schema import Config, SettingSource
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Step
from reactune.store.tasks import Task
from reactune.tools.base import Tool
from reactune.tools.fan_out import MapReduce
from reactune.tools.human import AskHuman
from reactune.tools.knowledge.searching import make_search_tool
from reactune.tools.openapi import openapi_tools
from reactune.tools.state import State
from reactune_serve.base.errors import InputError, ReactuneError, require_extra

_SourceOf = Callable[[str], SettingSource]
"""Takes a setting's key and says where it was set. Relative paths start from there."""


@dataclass(frozen=True)
class Environment:
    """Holds the tools that an agent can call and the checker that scores its answers."""

    tools: Sequence[Callable[..., Any] | Tool]
    checker: checkers.Checker | None = checkers.exact
    reference: Callable[[Task, Sequence[Step]], Step] | None = None
    """Takes a task and the steps so far, and returns the next step towards the task's `gold`."""
    context: Callable[[str], str] | None = None
    """Takes the question, and returns text to put before it."""
    state: Callable[[Task], State] | None = None
    """Takes a task, and returns a new state for one run of it."""


def load_environment(config: Config) -> Environment:
    """Return the factory's environment with the config's tools, checker and knowledge added."""
    settings, knowledge = config.environment, config.knowledge
    environment = _call_factory(settings, config.source)
    functions = [load_function(name, config.source("environment.tools")) for name in settings.tools]
    if config.checker.name:
        checker = _load_checker(config.checker, config.source("checker.name"))
        environment = replace(environment, checker=checker)
    if settings.state:
        make_state = load_function(settings.state, config.source("environment.state"))
        environment = replace(environment, state=make_state)
    if environment.state and settings.map_reduce:
        raise InputError("A sub-run cannot share a state. Set environment.map_reduce=false.")
    if knowledge.folder and knowledge.use == "inject":
        environment = replace(environment, context=make_search_tool(knowledge))
    built_in = _built_in_tools(settings, knowledge, config.source)
    return replace(environment, tools=[*environment.tools, *functions, *built_in])


def load_function(reference: str, source: SettingSource) -> Callable[..., Any]:
    """Import the function that `file.py:function` or `module:function` names."""
    location, _, name = reference.rpartition(":")
    if not location:
        raise InputError(f"{source.place}: write {reference!r} as file.py:function.")
    if location.endswith(".py"):
        path = source.folder / location
        if not path.is_file():
            raise InputError(f"{source.place}: {path} does not exist. Check the path.")
        module = _run_user_code(lambda: _import_file(path), source.place)
    else:
        module = _run_user_code(lambda: importlib.import_module(location), source.place)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{source.place}: {location} has no function {name}. Check the name.")
    return function


def _call_factory(settings: EnvironmentSettings, source_of: _SourceOf) -> Environment:
    """Return what `environment.factory` builds, or an empty environment if it is not set."""
    factory: Callable[..., Any] = _empty_environment
    if settings.factory:
        factory = load_function(settings.factory, source_of("environment.factory"))
    arguments = _factory_arguments(factory, settings, source_of)
    environment = _run_user_code(lambda: factory(**arguments), "environment.factory")
    if not isinstance(environment, Environment):
        raise InputError(f"{settings.factory} must return a reactune.Environment.")
    return environment


def _empty_environment() -> Environment:
    return Environment(tools=())


def _factory_arguments(
    factory: Callable[..., Any], settings: EnvironmentSettings, source_of: _SourceOf
) -> dict[str, Any]:
    """Match the section's extra keys to the factory's parameters, and resolve the paths."""
    parameters = inspect.signature(factory).parameters
    arguments = {}
    for name, value in (settings.model_extra or {}).items():
        source = source_of(f"environment.{name}")
        if name not in parameters:
            known = (f"environment.{key}" for key in (*type(settings).model_fields, *parameters))
            raise InputError(unknown_key_message(f"environment.{name}", source, known))
        if parameters[name].annotation in (Path, "Path"):
            value = source.folder / Path(str(value)).expanduser()
        arguments[name] = value
    for name, parameter in parameters.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"{settings.factory} needs environment.{name}. Set it in the config.")
    return arguments


def _built_in_tools(
    settings: EnvironmentSettings, knowledge: KnowledgeSettings, source_of: _SourceOf
) -> Iterator[Callable[..., Any] | Tool]:
    """Yield the tools that need only settings, and no code from the user."""
    for service in settings.openapi:
        yield from openapi_tools(service, source_of("environment.openapi").folder)
    for server in settings.mcp:
        require_extra("mcp", "mcp")
        from reactune.tools.mcp import mcp_tools

        yield from mcp_tools(server, source_of("environment.mcp").folder)
    if knowledge.folder and knowledge.use == "tool":
        yield make_search_tool(knowledge)
    if settings.map_reduce:
        yield MapReduce()
    if settings.ask_human:
        yield AskHuman()


def _load_checker(settings: CheckerSettings, source: SettingSource) -> checkers.Checker:
    name = str(settings.name)
    built_in: dict[str, checkers.Checker] = {
        "exact": checkers.exact,
        "numeric": checkers.numeric(settings.tolerance),
        "f1": checkers.f1(settings.threshold),
    }
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise InputError(
            f"{source.place}: there is no checker {name!r}. "
            f"Choose {', '.join(built_in)}, or your own as file.py:function."
        )
    return load_function(name, source)


def _import_file(path: Path) -> ModuleType:
    """Import a Python file. It runs once in a process, and again if its content changes."""
    path = path.resolve()
    name = f"reactune_user_{fingerprint([path, path.read_bytes()])}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # So that the file can import others in its folder.
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _run_user_code(code: Callable[[], Any], place: str) -> Any:
    """Call `code`, and turn its failure into an `InputError`.

    The error names the user's file and line, or `place` if the traceback does not show them.
    """
    try:
        return code()
    except ReactuneError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if isinstance(error, SyntaxError):
            place = f"{error.filename}:{error.lineno}"
        elif not frame.filename.startswith("<") and frame.filename != __file__:
            place = f"{frame.filename}:{frame.lineno}"
        raise InputError(
            f"{place}: your code failed to load: {type(error).__name__}: {error}"
        ) from None
