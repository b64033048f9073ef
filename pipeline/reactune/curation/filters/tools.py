"""Calls that do not fit the run's own tools, or today's."""

from collections.abc import Sequence

from reactune.core.trajectory import Call, ToolSpec, Trajectory
from reactune.dialects.base import MalformedError
from reactune.dialects.calls import UNNAMED_PARAMETER, checked_call, find_tool, sole_parameter

_OPENS = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"}


def fit_tools(
    run: Trajectory, today: Sequence[ToolSpec] | None, for_recordings: bool
) -> str | None:
    """A run whose calls all fit today's tools is given those, so that its prompt is not stale."""
    recorded = run.origin.kind == "recording"
    today = None if recorded and not for_recordings else today
    for step in run.steps:
        for call in step.calls:
            if call.failed:
                if fault := _fault(call, today or run.tools):
                    step.mask(fault)
            elif today and (fault := _fault(call, today)):
                return "retired_tool" if fault == "unknown_tool" else "changed_tool"
            elif not today and (fault := _fault(call, run.tools)):
                step.mask(fault)
    if today and recorded:  # Its requests are trained on as they were sent, listing and all.
        wanted = {tool.name: _names(tool) for tool in today}
        stale = any(
            wanted.get(tool.name) != _names(tool) for tool in run.tools if not tool.inferred
        )
        return "changed_tool" if stale else None
    run.tools = list(today or run.tools)
    return None


def _fault(call: Call, tools: Sequence[ToolSpec]) -> str | None:
    try:
        tool = find_tool(call.tool, tools)
    except MalformedError:
        return "unknown_tool"
    if tool.inferred:
        return None  # Its schema was made to fit.
    arguments = call.arguments
    if [*arguments] == [UNNAMED_PARAMETER] and (name := sole_parameter(tool)):
        arguments = {name: arguments[UNNAMED_PARAMETER]}
    try:
        checked_call(tool, arguments)
    except MalformedError:
        return "invalid_arguments"
    # JSON Schema allows what it does not name, but a function does not.
    closed = _names(tool) and not tool.parameters.keys() & _OPENS
    if closed and not arguments.keys() <= _names(tool):
        return "invalid_arguments"
    call.tool, call.arguments = tool.name, arguments
    return None


def _names(tool: ToolSpec) -> set[str]:
    return set(tool.parameters.get("properties", ()))
