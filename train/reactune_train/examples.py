"""Reads chat examples as `reactune format` writes them: one JSON object on each line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.model.control_tokens import escape


class Message(BaseModel):
    """A message is one turn of a chat in OpenAI's format, with a weight for training."""

    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    weight: float = Field(default=1, ge=0, exclude=True)
    """This scales the loss of an assistant turn. With 0, the turn is context only."""
    tool_calls: list[dict[str, Any]] | None = None


class Example(BaseModel):
    """An example is one conversation to train on."""

    version: Literal[1] = 1
    id: str = ""
    """Neighbouring rows with the same id are one run, and are trained in one batch."""
    group: str = ""
    """Rows of one group are either all trained on, or all held back for the dev loss."""
    messages: list[Message] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    thoughts: list[str] = []
    """For each assistant turn, this holds the part of its content that is the thought."""
    rejected: Message | None = None
    """This is a worse reply in place of the last turn, for preference training."""

    def targets(self) -> list[int]:
        """Return the indices of the messages that are trained on.

        The first message is never one of them, because it has no prompt.
        """
        return [
            index
            for index, message in enumerate(self.messages)
            if index > 0 and message.role == "assistant" and message.weight
        ]

    def chat(self) -> list[dict[str, Any]]:
        """Return the messages as plain dicts, without their weights."""
        return [message.model_dump(exclude_none=True) for message in self.messages]

    def escaped_chat(self) -> list[dict[str, Any]]:
        """Return the messages as a server gets them, with control tokens in the text escaped.

        The model's own replies are not escaped. If one holds a control token, the tokenizer drops
        the example.
        """
        messages = []
        for message in self.chat():
            if message["role"] != "assistant":
                message = escape(message)
            messages.append(message)
        return messages


def read_examples(path: Path) -> Iterator[Example]:
    """Yield the examples in a file. One without an id gets its file name and line number."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Write it with: reactune format")
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                example = Example.model_validate_json(line)
            except ValidationError as error:
                raise InputError(
                    f"{path}:{number}: this is no chat example ({first_problem(error)}). "
                    "Fix the line, or write the file with: reactune format"
                ) from None
            example.id = example.id or f"{path.name}:{number}"
            yield example
