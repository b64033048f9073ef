"""Typed Python functions as tools."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import to_jsonable_python

from reactune.core.json_values import as_text
from reactune.core.trajectory import Call, ToolSpec, Trajectory
from reactune.store.tasks import Task
from reactune.tools.base import Tool, ToolContext
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json


class FunctionTool(Tool):
    """A function, sync or async. Its signature gives the schema and its docstring the text.

    A parameter annotated `Task` or `Trajectory` is hidden from the model, and receives the task
    or the run so far.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {param.arg_name: param.description for param in doc.params}
        name = function.__name__
        fields: dict[str, Any] = {}
        self._hidden: dict[str, str] = {}
        try:
            hints = get_type_hints(function, include_extras=True)
            for key, parameter in inspect.signature(function).parameters.items():
                if key not in hints or parameter.kind.name.startswith(("VAR", "POSITIONAL_ONLY")):
                    raise TypeError(f"{key} must be a named parameter with a type, like {key}: str")
                if hints[key] is Task or hints[key] is Trajectory:
                    self._hidden[key] = "task" if hints[key] is Task else "run"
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

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        checked = self._arguments.model_validate(arguments)
        fields = self._arguments.model_fields.items()
        keywords = {str(field.alias): getattr(checked, key) for key, field in fields}
        keywords |= {key: getattr(context, part) for key, part in self._hidden.items()}
        result = await in_thread(lambda: self._function(**keywords))
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, str):
            return result
        return str(await in_thread(lambda: as_text(to_jsonable_python(result, fallback=str))))


def as_tool(given: Tool | Callable[..., Any]) -> Tool:
    return given if isinstance(given, Tool) else FunctionTool(given)
