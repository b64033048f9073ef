"""The static part of a client's requests: finding it, and taking it out."""

import json
import re

from pydantic import Field

from reactune.core.trajectory import Framing, ToolSpec
from reactune.prompts.scratchpads import without_open_label
from reactune_serve.base.json_values import Json
from reactune_serve.model.manifest import StoredPrompt

_QUESTION = re.compile(
    r"^[ \t#*]{0,6}(?:Question|New input|New task|Current task|Task|Input|User|Human|"
    r"问题|用户问题|任务)\*{0,2}[:：]\s*",
    re.IGNORECASE | re.MULTILINE,
)
_FORMAT = re.compile(r"^\W{0,4}Action ?\d*[:：]|tool_names|Finish\[", re.MULTILINE)
_FINISH = re.compile(r"Final Answer|Finish\[|TaskCompleteTool")


class Prompt(StoredPrompt):
    """The part that all of one agent's requests have in common, and how to take it out."""

    specs: list[ToolSpec] = Field(default_factory=list)

    @classmethod
    def of(cls, chat: Json, framing: Framing, **fields: object) -> "Prompt":
        messages = chat["messages"]
        static = {
            "messages": messages[: framing.messages],
            "head": messages[framing.messages]["content"][: framing.head],
            "tail": framing.tail,
            "closing": messages[len(messages) - framing.closing :],
            "tools": chat["tools"],
        }
        return cls.model_validate(static | fields)

    def key(self) -> str:
        return json.dumps(
            [self.messages, self.head, self.tail, self.closing, _tool_set(self.tools)]
        )

    def text(self) -> str:
        system = [message["content"] for message in self.messages if message["role"] == "system"]
        return "\n\n".join([*system, self.head]).strip()

    def strip(self, chat: Json) -> list[Json] | None:
        """The messages without this prompt, or None if the request has another."""
        start, end = len(self.messages), len(chat["messages"]) - len(self.closing)
        rest: list[Json] = chat["messages"][start:end]
        if not rest or rest[0]["role"] == "system":
            return None
        if (chat["messages"][:start], chat["messages"][end:]) != (self.messages, self.closing):
            return None
        if _tool_set(chat["tools"]) != _tool_set(self.tools):
            return None
        if not rest[0]["content"].startswith(self.head):
            return None
        rest[0] = rest[0] | {"content": rest[0]["content"][len(self.head) :]}
        if not rest[-1]["content"].endswith(self.tail):
            return None
        rest[-1] = rest[-1] | {"content": rest[-1]["content"].removesuffix(self.tail)}
        return rest


def leading_system(messages: list[Json]) -> int:
    """How many system messages come first. The last message is never counted."""
    others = (i for i, message in enumerate(messages) if message["role"] != "system")
    return next(others, len(messages) - 1)


def find_head(before: list[Json], text: str) -> tuple[int, bool]:
    """Where the question starts in its message, and whether a label says so.

    A prompt shows the format with labels of its own, `Question:` among them. The real one is the
    first after the format's, or the last example's, final answer.
    """
    shown = _FORMAT.search(text)
    if shown and (labels := list(_QUESTION.finditer(text, shown.start()))):
        finish = max((match.end() for match in _FINISH.finditer(text)), default=0)
        return next((label for label in labels if label.start() > finish), labels[-1]).end(), True
    if shown and not any(_FORMAT.search(message["content"]) for message in before):
        return without_open_label(text).rfind("\n") + 1, False
    label = _QUESTION.match(text)
    return label.end() if label else 0, True


def _tool_set(tools: list[Json]) -> list[str]:
    return sorted(json.dumps(tool, sort_keys=True) for tool in tools)
