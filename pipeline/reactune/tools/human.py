"""The tool with which an agent asks a person."""

from reactune.core.json_values import as_text
from reactune.core.trajectory import Call, ToolSpec
from reactune.tools.base import Tool, ToolContext, WaitingError
from reactune_serve.base.json_values import Json

NAME = "AskHumanHelpTool"


class AskHuman(Tool):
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
        """A task's `replies` are used up in order before anyone is asked."""
        given = context.task.data.get("replies") or []
        replies = given if isinstance(given, list) else [given]
        asked = [each for each in context.run.calls if each.tool == NAME]
        number = next(number for number, each in enumerate(asked) if each is call)
        if number < len(replies):
            return as_text(replies[number])
        if context.can_wait:
            raise WaitingError
        raise LookupError("nobody is there to answer")
