"""The user's tools and checker, and loading them from a config."""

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
from reactune.config.load import unknown_key
from reactune.config.schema import Config, SettingSource
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Step
from reactune.store.tasks import Task
from reactune.tools.base import Tool
from reactune.tools.fan_out import MapReduce
from reactune.tools.human import AskHuman
from reactune.tools.knowledge.searching import searcher
from reactune.tools.openapi import openapi_tools
from reactune_serve.base.errors import InputError, ReactuneError, require_extra


@dataclass(frozen=True)
class Environment:
    tools: Sequence[Callable[..., Any] | Tool]
    checker: checkers.Checker | None = checkers.exact
    reference: Callable[[Task, Sequence[Step]], Step] | None = None
    """Given a task and the steps so far, the next step towards its `gold`."""
    context: Callable[[str], str] | None = None
    """Given the question, text to put before it."""


def load_environment(config: Config) -> Environment:
    settings = config.environment
    options = settings.model_extra or {}
    factory = settings.factory and load_function(
        settings.factory, config.source("environment.factory")
    )
    parameters = inspect.signature(factory).parameters if factory else {}
    arguments = {}
    for name, value in options.items():
        source = config.source(f"environment.{name}")
        if name not in parameters:
            known = (f"environment.{key}" for key in (*type(settings).model_fields, *parameters))
            raise InputError(unknown_key(f"environment.{name}", source, known))
        is_path = parameters[name].annotation in (Path, "Path")
        arguments[name] = source.folder / Path(str(value)).expanduser() if is_path else value
    for name, parameter in parameters.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"{settings.factory} needs environment.{name}. Set it in the config.")
    environment = _guarded(lambda: factory(**arguments)) if factory else Environment(tools=())
    if not isinstance(environment, Environment):
        raise InputError(f"{settings.factory} must return a reactune.Environment.")
    listed = [load_function(name, config.source("environment.tools")) for name in settings.tools]
    checker = _checker(config) if config.checker.name else environment.checker
    tools = [*environment.tools, *listed, *_built_in_tools(config)]
    injects = config.knowledge.folder and config.knowledge.use == "inject"
    context = searcher(config.knowledge) if injects else environment.context
    return replace(environment, tools=tools, checker=checker, context=context)


def _built_in_tools(config: Config) -> Iterator[Callable[..., Any] | Tool]:
    settings = config.environment
    for service in settings.openapi:
        yield from openapi_tools(service, config.source("environment.openapi").folder)
    for server in settings.mcp:
        require_extra("mcp", "mcp")
        from reactune.tools.mcp import mcp_tools

        yield from mcp_tools(server, config.source("environment.mcp").folder)
    if config.knowledge.folder and config.knowledge.use == "tool":
        yield searcher(config.knowledge)
    if settings.map_reduce:
        yield MapReduce()
    if settings.ask_human:
        yield AskHuman()


def _checker(config: Config) -> checkers.Checker:
    name = str(config.checker.name)
    built_in: dict[str, checkers.Checker] = {
        "exact": checkers.exact,
        "numeric": checkers.numeric(config.checker.tolerance),
        "f1": checkers.f1(config.checker.threshold),
    }
    source = config.source("checker.name")
    if ":" not in name and name not in built_in:
        raise InputError(
            f"{source.place}: there is no checker {name!r}. "
            f"Choose {', '.join(built_in)}, or your own as file.py:function."
        )
    return built_in.get(name) or load_function(name, source)


def load_function(reference: str, source: SettingSource) -> Callable[..., Any]:
    where, _, name = reference.rpartition(":")
    if not where:
        raise InputError(f"{source.place}: write {reference!r} as file.py:function.")
    path = source.folder / where
    if where.endswith(".py") and not path.is_file():
        raise InputError(f"{source.place}: {path} does not exist. Check the path.")
    load = (lambda: _run_file(path)) if where.endswith(".py") else None
    module = _guarded(load or (lambda: importlib.import_module(where)), source.place)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{source.place}: {where} has no function {name}. Check the name.")
    return function


def _run_file(path: Path) -> ModuleType:
    path = path.resolve()
    name = f"reactune_user_{fingerprint([path, path.read_bytes()])}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # So that the file can import its neighbours.
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _guarded(users_code: Callable[[], Any], place: str = "environment.factory") -> Any:
    try:
        return users_code()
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
