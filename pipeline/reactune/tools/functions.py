"""Turns typed Python functions into tools."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import to_jsonable_python

from reactune.core.json_values import as_text
from reactune.core.trajectory import Call, ToolSpec, Trajectory
from reactune.store.tasks import Task
from reactune.tools.base import Tool, ToolContext
from reactune.tools.state import State
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_NAMED_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class FunctionTool(Tool):
    """Calls a function, sync or async. Its signature is the schema, and its docstring the text.

    A parameter annotated `Task`, `Trajectory` or a subclass of `State` is hidden from the model,
    and receives the task, the run so far or the run's state.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        name = function.__name__
        try:
            self._arguments_model, self._hidden = _read_signature(function, docstring)
            schema = self._arguments_model.model_json_schema()
        except (TypeError, NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0]
            message = f"{name} cannot be a tool: {reason}"
            if code := getattr(function, "__code__", None):
                message = f"{code.co_filename}:{code.co_firstlineno}: {message}"
            raise InputError(message) from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        description = " ".join((docstring.description or "").split())
        self.spec = ToolSpec(name=name, description=description, parameters=schema)
        self.uses_state = "state" in self._hidden.values()

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        """Call the function in a thread. A result that is not a string is returned as JSON."""
        validated = self._arguments_model.model_validate(arguments)
        fields = self._arguments_model.model_fields
        keywords = {str(field.alias): getattr(validated, key) for key, field in fields.items()}
        for name, attribute in self._hidden.items():
            keywords[name] = getattr(context, attribute)
        result = await in_thread(lambda: self._function(**keywords))
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, str):
            return result
        return str(await in_thread(lambda: as_text(to_jsonable_python(result, fallback=str))))


def as_tool(tool: Tool | Callable[..., Any]) -> Tool:
    """Return a `Tool` as it is, and wrap a function in a `FunctionTool`."""
    if isinstance(tool, Tool):
        return tool
    return FunctionTool(tool)


def hidden_parameters(hints: Mapping[str, Any]) -> dict[str, str]:
    """Map each parameter that Reactune fills to its attribute of `ToolContext`."""
    hidden = {}
    for name, hint in hints.items():
        if hint is Task:
            hidden[name] = "task"
        elif hint is Trajectory:
            hidden[name] = "run"
        elif inspect.isclass(hint) and issubclass(hint, State):
            hidden[name] = "state"
    return hidden


def _read_signature(
    function: Callable[..., Any], docstring: docstring_parser.Docstring
) -> tuple[type[BaseModel], dict[str, str]]:
    """Return a pydantic model of the visible parameters, and the hidden parameters."""
    descriptions = {param.arg_name: param.description for param in docstring.params}
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    hints.pop("return", None)
    hidden = hidden_parameters(hints)
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in hints or parameter.kind not in _NAMED_KINDS:
            raise TypeError(f"{name} must be a named parameter with a type, like {name}: str")
        if name not in hidden:
            fields[f"p{len(fields)}"] = hints[name], _make_field(parameter, descriptions.get(name))
    model = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)
    return model, hidden


def _make_field(parameter: inspect.Parameter, description: str | None) -> Any:
    # The real name is an alias, so that a parameter can have a name that pydantic reserves.
    options: Json = {"alias": parameter.name}
    if description:
        options["description"] = description
    if parameter.default is parameter.empty:
        return Field(..., **options)
    return Field(parameter.default, **options)
