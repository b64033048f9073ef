"""Finds the static part of a client's requests, and removes it from a request."""

import json
import re

from pydantic import Field

from reactune.core.trajectory import Framing, ToolSpec
from reactune.prompts.scratchpads import without_open_label
from reactune.prompts.templates import Template
from reactune_serve.base.json_values import Json, dumps
from reactune_serve.model.manifest import StoredPrompt

_QUESTION = re.compile(
    r"^[ \t#*]{0,6}(?:Question|New input|New task|Current task|Task|Input|User|Human|"
    r"问题|用户问题|任务)\*{0,2}[:：]\s*",
    re.IGNORECASE | re.MULTILINE,
)
_FORMAT = re.compile(r"^\W{0,4}Action ?\d*[:：]|tool_names|Finish\[", re.MULTILINE)
_FINISH = re.compile(r"Final Answer|Finish\[|TaskCompleteTool")


class Prompt(StoredPrompt):
    """The prompt of one request or, with slots, of all the requests of a call type."""

    specs: list[ToolSpec] = Field(default_factory=list)

    @classmethod
    def from_chat(cls, chat: Json, framing: Framing, **fields: object) -> "Prompt":
        """Return the prompt that `framing` marks in a request. `fields` are its other fields."""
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
        """Return a text that is equal for equal prompts, whatever the order of their tools."""
        return json.dumps(
            [self.messages, self.head, self.tail, self.closing, _tool_set(self.tools)]
        )

    def text(self) -> str:
        """Return the system messages and the text before the question, joined."""
        system = [message["content"] for message in self.messages if message["role"] == "system"]
        return "\n\n".join([*system, self.head]).strip()

    def texts(self) -> list[str]:
        """Return each text that may have slots, in order."""
        opening = [message["content"] for message in self.messages]
        return [*opening, self.head, self.turn, *(message["content"] for message in self.closing)]

    def fixed_text(self) -> str:
        """Return all of the prompt's text, without its slots."""
        templates = (Template.parse(text, self.slots) for text in (*self.texts(), self.tail))
        return "\n".join(" ".join(template.pieces) for template in templates).strip()

    def strip(self, chat: Json) -> list[Json] | None:
        """Return a request's messages without this prompt, or None if it has another prompt.

        This compares exactly. `matching.py` matches a prompt that has slots.
        """
        start, end = len(self.messages), len(chat["messages"]) - len(self.closing)
        rest: list[Json] = chat["messages"][start:end]
        if not rest or rest[0]["role"] == "system":
            return None
        if (chat["messages"][:start], chat["messages"][end:]) != (self.messages, self.closing):
            return None
        tools = chat["tools"]
        if dumps(tools) != dumps(self.tools) and _tool_set(tools) != _tool_set(self.tools):
            return None
        if not rest[0]["content"].startswith(self.head):
            return None
        rest[0] = rest[0] | {"content": rest[0]["content"][len(self.head) :]}
        if not rest[-1]["content"].endswith(self.tail):
            return None
        rest[-1] = rest[-1] | {"content": rest[-1]["content"].removesuffix(self.tail)}
        return rest


def count_leading_system(messages: list[Json]) -> int:
    """Return how many system messages come first. The last message is never counted."""
    for index, message in enumerate(messages):
        if message["role"] != "system":
            return index
    return len(messages) - 1


def find_question_start(before: list[Json], text: str) -> tuple[int, bool]:
    """Return where the question starts in `text`, and whether that is certain or only a guess.

    `before` holds the messages before `text`. A prompt that shows the reply format has labels of
    its own, and `Question:` may be one of them. The real label is the first one after the last
    final answer in the format or its examples.
    """
    if reply_format := _FORMAT.search(text):
        labels = list(_QUESTION.finditer(text, reply_format.start()))
        if labels:
            examples_end = max((match.end() for match in _FINISH.finditer(text)), default=0)
            later_labels = (label for label in labels if label.start() > examples_end)
            return next(later_labels, labels[-1]).end(), True
        if not any(_FORMAT.search(message["content"]) for message in before):
            last_line_start = without_open_label(text).rfind("\n") + 1
            return last_line_start, False
    if label := _QUESTION.match(text):
        return label.end(), True
    return 0, True


def _tool_set(tools: list[Json]) -> list[str]:
    return sorted(json.dumps(tool, sort_keys=True) for tool in tools)
