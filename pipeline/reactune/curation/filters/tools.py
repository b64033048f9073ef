"""A filter for calls that do not fit the agent's current tools, or the run's own tools."""

from collections.abc import Sequence

from reactune.agent.escalation import is_empty_result
from reactune.core.trajectory import Call, ToolSpec, Trajectory
from reactune.curation.filters.basics import mask_from
from reactune.dialects.base import MalformedError
from reactune.dialects.calls import UNNAMED_PARAMETER, checked_call, find_tool, sole_parameter

# A schema with one of these keywords may accept arguments that its `properties` do not name.
_OPEN_SCHEMA_KEYWORDS = {
    "additionalProperties",
    "patternProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
}


def check_tools(
    run: Trajectory, current_tools: Sequence[ToolSpec] | None, for_recordings: bool
) -> str | None:
    """Check each call against the current tools, or against the run's own if there are none.

    A call that worked but does not fit the current tools masks the rest of the run, because the
    tool has been removed or changed since. Any other call that does not fit masks its step.

    A run that passes is given the current tools, so that its prompt is not out of date. A run from
    a recording keeps its own, and is compared with the current tools only if `for_recordings`.
    """
    is_recording = run.origin.kind == "recording"
    if is_recording and not for_recordings:
        current_tools = None
    tools = current_tools or run.tools
    is_cut = False
    for step in run.steps:
        for call in step.calls:
            problem = _fit_call(call, tools)
            if problem is None:
                continue
            if not current_tools or call.failed or _was_corrected(call, run, tools):
                step.mask(problem)
                continue
            reason = "retired_tool" if problem == "unknown_tool" else "changed_tool"
            if is_recording:
                return reason
            if not is_cut:
                mask_from(run, step, reason)
                is_cut = True
    if current_tools and is_recording:
        # Its requests are trained on as they were sent, and they include the list of tools.
        if _has_outdated_tool(run.tools, current_tools):
            return "changed_tool"
        return None
    run.tools = list(tools)
    return None


def _was_corrected(call: Call, run: Trajectory, tools: Sequence[ToolSpec]) -> bool:
    """Return whether the call got nothing, and the run has a call of the same tool that fits.

    Many tools answer a wrong call with nothing, but so does a write that succeeds. A call that
    fits shows that the tool was then as it is now.
    """
    if call.observation is None or not is_empty_result(call.observation):
        return False
    calls = (other for step in run.steps for other in step.calls if other.tool == call.tool)
    return any(_fit_call(other.model_copy(), tools) is None for other in calls)


def _fit_call(call: Call, tools: Sequence[ToolSpec]) -> str | None:
    """Return why the call fits none of the tools, or None if it fits one.

    A call that fits is changed to use the exact names of the tool and its parameter.
    """
    try:
        tool = find_tool(call.tool, tools)
    except MalformedError:
        return "unknown_tool"
    if tool.inferred:
        return None  # Its schema was derived from the calls, so they always fit.
    arguments = call.arguments
    if list(arguments) == [UNNAMED_PARAMETER] and (parameter := sole_parameter(tool)):
        arguments = {parameter: arguments[UNNAMED_PARAMETER]}
    try:
        checked_call(tool, arguments)
    except MalformedError:
        return "invalid_arguments"
    # JSON Schema allows arguments that it does not name, but a function does not.
    parameters = _parameter_names(tool)
    is_closed = parameters and _OPEN_SCHEMA_KEYWORDS.isdisjoint(tool.parameters)
    if is_closed and not parameters.issuperset(arguments):
        return "invalid_arguments"
    call.tool = tool.name
    call.arguments = arguments
    return None


def _has_outdated_tool(tools: Sequence[ToolSpec], current_tools: Sequence[ToolSpec]) -> bool:
    """Return whether one of `tools` no longer exists, or now has other parameters."""
    current_parameters = {tool.name: _parameter_names(tool) for tool in current_tools}
    return any(
        current_parameters.get(tool.name) != _parameter_names(tool)
        for tool in tools
        if not tool.inferred
    )


def _parameter_names(tool: ToolSpec) -> set[str]:
    return set(tool.parameters.get("properties", ()))
