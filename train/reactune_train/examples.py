"""Chat examples as `reactune format` writes them: one JSON object a line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.model.control_tokens import escape


class Message(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    weight: float = Field(1, ge=0, exclude=True)
    """On an assistant turn, 0 makes it context only."""
    tool_calls: list[dict[str, Any]] | None = None


class Example(BaseModel):
    version: Literal[1] = 1
    id: str = ""
    """Neighbouring rows with one id are one run, and train in one batch."""
    group: str = ""
    """Rows of one group stay on one side of the dev split."""
    messages: list[Message] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    thoughts: list[str] = []
    """For each assistant turn, the part of its content that is the thought."""
    rejected: Message | None = None
    """For preference training: a worse reply in place of the last turn."""

    def targets(self) -> list[int]:
        """The positions of the turns that are trained on."""
        turns = enumerate(self.messages)
        return [at for at, turn in turns if at and turn.role == "assistant" and turn.weight]

    def chat(self) -> list[dict[str, Any]]:
        return [message.model_dump(exclude_none=True) for message in self.messages]

    def escaped_chat(self) -> list[dict[str, Any]]:
        """As a server is sent it. A reply that spells a control token is left to be refused."""
        return [turn if turn["role"] == "assistant" else escape(turn) for turn in self.chat()]


def read_examples(path: Path) -> Iterator[Example]:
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
