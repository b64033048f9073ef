"""Completes a run of native calls from a log that the gateway did not write."""

from collections.abc import Sequence

from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.rebuilding.records import RecordedExchange
from reactune.importers.shapes import plain_messages
from reactune_serve.protocols.requests import input_items


def restore_history(run: Trajectory, seen: Sequence[RecordedExchange]) -> None:
    """Its earlier steps are the model's own, with reasoning and errors that plain chat drops."""
    last = seen[-1]
    listed = [*last.request.get("messages", ()), *input_items(last.request)]
    messages = plain_messages([*listed, *(last.reply.output or [last.reply.message])])
    said = [message for message in messages if message["role"] == "assistant"]
    failed = {message.get("tool_call_id") for message in messages if message.get("is_error")}
    for step, message in zip(reversed(run.steps), reversed(said), strict=False):
        step.reasoning = step.reasoning or message.get("reasoning_content")
        step.masked = None if step.masked == "not_recorded" else step.masked
        for call in step.calls:
            call.failed = call.failed or bool(call.id and call.id in failed)
    if all(tool.inferred for tool in run.tools):
        guesser, known = SchemaGuesser(), {tool.name for tool in run.tools}
        guesser.add(call for call in run.calls if call.tool not in known)
        descriptions = last.record.get("descriptions") or {}
        run.tools = [
            tool.model_copy(update={"description": descriptions.get(tool.name, tool.description)})
            for tool in (*run.tools, *guesser.tools())
        ]
