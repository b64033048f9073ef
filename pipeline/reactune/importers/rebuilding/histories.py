"""Completes a run of native calls from a log that the gateway did not write.

Such a log may hold only a run's last request, so the earlier steps are known only as its history.
"""

from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.rebuilding.records import RecordedExchange
from reactune.importers.shapes import to_chat_messages
from reactune_serve.protocols.responses import input_items


def restore_history(run: Trajectory, last_exchange: RecordedExchange) -> None:
    """Treat the steps in the history of the run's last request as the model's own.

    They are unmasked, and get back the reasoning and the error marks that plain chat drops. If the
    log lists no tools, those that these steps called are inferred too.
    """
    _restore_steps(run, last_exchange)
    if all(tool.inferred for tool in run.tools):
        _infer_missing_tools(run, last_exchange.record.get("descriptions") or {})


def _restore_steps(run: Trajectory, exchange: RecordedExchange) -> None:
    history = [*exchange.request.get("messages", ()), *input_items(exchange.request)]
    reply_items = exchange.reply.output or [exchange.reply.message]
    messages = to_chat_messages([*history, *reply_items])
    replies = [message for message in messages if message["role"] == "assistant"]
    failed_ids = {message.get("tool_call_id") for message in messages if message.get("is_error")}
    # They are paired from the end, since the first replies may be the prompt's examples.
    for step, reply in zip(reversed(run.steps), reversed(replies), strict=False):
        if not step.reasoning:
            step.reasoning = reply.get("reasoning_content")
        if step.masked == "not_recorded":
            step.masked = None
        for call in step.calls:
            if call.id and call.id in failed_ids:
                call.failed = True


def _infer_missing_tools(run: Trajectory, descriptions: dict[str, str]) -> None:
    """Add the called tools that the run lacks, and give all the descriptions that a trace had."""
    known_names = {tool.name for tool in run.tools}
    guesser = SchemaGuesser()
    guesser.add(call for call in run.calls if call.tool not in known_names)
    run.tools = [
        tool.model_copy(update={"description": descriptions.get(tool.name, tool.description)})
        for tool in (*run.tools, *guesser.tools())
    ]
