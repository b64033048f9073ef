"""The tool with which an agent asks a person."""

from reactune.core.json_values import as_text
from reactune.core.trajectory import Call, ToolSpec
from reactune.tools.base import Tool, ToolContext, WaitingError
from reactune_serve.base.json_values import Json

NAME = "AskHumanHelpTool"


class AskHuman(Tool):
    """Lets the model ask the user a question."""

    spec = ToolSpec(
        name=NAME,
        description="Ask the user for something that only they can tell you.",
        parameters={
            "type": "object",
            "properties": {"question": {"type": "string", "description": "what to ask"}},
            "required": ["question"],
        },
    )

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        """Return the task's next prepared reply. If none is left, pause the run for a person."""
        replies = context.task.data.get("replies") or []
        if not isinstance(replies, list):
            replies = [replies]
        questions = [other for other in context.run.calls if other.tool == NAME]
        # Compare by identity, because two calls may ask the same question.
        position = next(index for index, question in enumerate(questions) if question is call)
        if position < len(replies):
            return as_text(replies[position])
        if context.can_wait:
            raise WaitingError
        raise LookupError("nobody is there to answer")
