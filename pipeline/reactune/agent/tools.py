"""Typed Python functions as tools."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import to_jsonable_python

from reactune.dialects.base import as_text
from reactune.tasks import Task
from reactune.trajectory import Call, Json, ToolSpec
from reactune_serve.control_tokens import unescape
from reactune_serve.errors import InputError
from reactune_serve.secrets import scrub


class Tool:
    """A function, sync or async. Its signature gives the schema and its docstring the text.

    A parameter annotated `Task` is hidden from the model and receives the task being run.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {param.arg_name: param.description for param in doc.params}
        name = function.__name__
        fields: dict[str, Any] = {}
        self._task_parameters: list[str] = []
        try:
            hints = get_type_hints(function, include_extras=True)
            for key, parameter in inspect.signature(function).parameters.items():
                if key not in hints or parameter.kind.name.startswith(("VAR", "POSITIONAL_ONLY")):
                    raise TypeError(f"{key} must be a named parameter with a type, like {key}: str")
                if hints[key] is Task:
                    self._task_parameters.append(key)
                    continue
                default = ... if parameter.default is parameter.empty else parameter.default
                text: Json = {"description": described[key]} if described.get(key) else {}
                # The alias lets a parameter have a name that pydantic keeps for itself.
                fields[f"p{len(fields)}"] = hints[key], Field(default, alias=key, **text)
            self._arguments = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except (TypeError, NameError, PydanticUserError) as error:
            code = getattr(function, "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
            reason = str(error).partition("\n")[0]
            raise InputError(f"{place}{name} cannot be a tool: {reason}") from None
        for titled in (schema, *schema["properties"].values()):
            titled.pop("title", None)
        description = " ".join((doc.description or "").split())
        self.spec = ToolSpec(name=name, description=description, parameters=schema)

    async def run(self, call: Call, task: Task, timeout_s: float) -> None:
        """Fill in the call's observation. A failure is an observation too."""
        limit = asyncio.timeout(timeout_s)
        try:
            async with limit:
                result = await self._invoke(unescape(call.arguments), task)
            text = as_text(to_jsonable_python(result, fallback=str))
        except Exception as error:
            late = f"{call.tool} gave no result within {timeout_s:g} seconds"
            text = f"Error: {late if limit.expired() else str(error) or type(error).__name__}"
            call.failed = True
        call.observation = scrub(text.encode(errors="replace").decode())

    async def _invoke(self, arguments: Json, task: Task) -> Any:
        checked = self._arguments.model_validate(arguments)
        fields = self._arguments.model_fields.items()
        keywords = {str(field.alias): getattr(checked, key) for key, field in fields}
        keywords |= dict.fromkeys(self._task_parameters, task)
        result = await in_thread(lambda: self._function(**keywords))
        return await result if inspect.isawaitable(result) else result


def in_thread(work: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Like `asyncio.to_thread`, but work that hangs does not keep the process alive."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (SystemExit, StopIteration) as error:  # These would stop the event loop.
                future.set_exception(RuntimeError(repr(error)))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
