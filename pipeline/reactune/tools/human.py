"""The tool with which an agent asks a person."""

from typing import TYPE_CHECKING

from reactune.dialects.base import as_text
from reactune.tools.base import Tool, WaitingError
from reactune.trajectory import Call, Json, ToolSpec

if TYPE_CHECKING:
    from reactune.agent.loop import Errand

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

    async def invoke(self, arguments: Json, call: Call, errand: "Errand") -> str:
        """A task's `replies` are used up in order before anyone is asked."""
        given = errand.task.data.get("replies") or []
        replies = given if isinstance(given, list) else [given]
        asked = [each for each in errand.run.calls if each.tool == NAME]
        number = next(number for number, each in enumerate(asked) if each is call)
        if number < len(replies):
            return as_text(replies[number])
        if errand.watch and not errand.nested:
            raise WaitingError
        raise LookupError("nobody is there to answer")
