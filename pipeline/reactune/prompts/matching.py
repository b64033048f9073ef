"""Matches a request against one call type, and cuts the call type's fixed text out of it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from reactune.prompts.prompt import Prompt
from reactune.prompts.slots import SlotCheck
from reactune.prompts.templates import Template, split_at
from reactune.prompts.units import count_words, sentences
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.requests import as_chat

_MAX_TURN_LINES = 20

Part = Literal["text", "turn", "slot", "tools", "reply_format"]


@dataclass(frozen=True)
class Match:
    """A request of a known call type."""

    prompt: Prompt
    slots: dict[str, str]
    """The values of the slots that stand outside the user's turns."""
    messages: list[Json]
    """The conversation without the call type's fixed text."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """What the student saw in training, for each value that was redacted from the fixed text."""

    def slot_texts(self) -> list[str]:
        """Return the values of the slots, and any system messages inside the conversation."""
        reminders = (message["content"] for message in self.messages if message["role"] == "system")
        return [*self.slots.values(), *reminders]


@dataclass(frozen=True)
class Mismatch:
    """Why a request is not of a call type. It counts as false, and holds no text of the request."""

    part: Part
    detail: str
    prompt: Prompt | None = None
    """The call type that has the request's fixed text, if one has."""

    def __bool__(self) -> bool:
        return False


OTHER_TEXT = Mismatch("text", "No call type has this fixed text.")


class Matcher:
    """Matches requests against one call type, in time that is linear in their size."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._opening = [self._parse(message["content"]) for message in prompt.messages]
        self._closing = [self._parse(message["content"]) for message in prompt.closing]
        head = self._parse(prompt.head)
        self._head = Template((*head.pieces, ""), head.names)  # The user's words follow it.
        self._turn = self._parse(prompt.turn)
        self._checks = {name: SlotCheck(slot) for name, slot in prompt.slots.items()}
        self._reminders = SlotCheck(prompt.reminders) if prompt.reminders else None
        lines = (line.strip() for piece in self._turn.pieces for line in sentences(piece))
        self._turn_lines = [line for line in lines if count_words(line)][:_MAX_TURN_LINES]
        self._versions: defaultdict[str, list[Json]] = defaultdict(list)
        for tool in prompt.tools:
            self._versions[tool["function"]["name"]].append(tool)
        self._required_tools = self._versions.keys() - set(prompt.optional_tools)

    def match(self, chat: Json) -> Match | Mismatch:
        """Return the request without its fixed text, or the first part in which it differs."""
        values: list[tuple[str, str]] = []
        messages = self._cut_fixed_text(chat["messages"], values)
        if messages is None:
            return OTHER_TEXT
        if self.prompt.turn and (mismatch := self._cut_turn_templates(messages)) is not None:
            return mismatch
        if self._reminders and not all(
            self._reminders.accepts(message["content"])
            for message in messages
            if message["role"] == "system"
        ):
            return Mismatch("slot", "A later system message has changed.", self.prompt)
        slots: dict[str, str] = {}
        for name, value in values:
            if slots.setdefault(name, value) != value or not self._checks[name].accepts(value):
                detail = f"The slot {name} holds another kind of text than in the recording."
                return Mismatch("slot", detail, self.prompt)
        if difference := self._compare_tools(chat["tools"]):
            return Mismatch("tools", difference, self.prompt)
        if not takes_reply_format(self.prompt, chat):
            return Mismatch("reply_format", "It asks for another reply format.", self.prompt)
        return Match(self.prompt, slots, messages)

    def _parse(self, text: str) -> Template:
        return Template.parse(text, self.prompt.slots)

    def _cut_fixed_text(
        self, messages: list[Json], values: list[tuple[str, str]]
    ) -> list[Json] | None:
        """Return the conversation inside the prompt, and add the slots' values to `values`."""
        prompt = self.prompt
        start, end = len(self._opening), len(messages) - len(self._closing)
        if start >= end or messages[start]["role"] == "system":
            return None
        own = zip([*prompt.messages, *prompt.closing], self._opening + self._closing, strict=True)
        for message, (stored, template) in zip(messages[:start] + messages[end:], own, strict=True):
            found = split_at(template.pieces, message["content"])
            if found is None or message | {"content": ""} != stored | {"content": ""}:
                return None
            values += zip(template.names, found, strict=True)

        rest = messages[start:end]
        found = split_at(self._head.pieces, rest[0]["content"])
        if found is None:
            return None
        rest[0] = rest[0] | {"content": found.pop()}
        values += zip(self._head.names, found, strict=True)
        if not rest[-1]["content"].endswith(prompt.tail):
            return None
        rest[-1] = rest[-1] | {"content": rest[-1]["content"].removesuffix(prompt.tail)}
        if not prompt.later_system and any(message["role"] == "system" for message in rest):
            return None
        return rest

    def _cut_turn_templates(self, messages: list[Json]) -> Mismatch | None:
        """Replace each user turn that has the template by its slots, or say why that fails.

        One such turn is enough, since a client may put only the first or the latest in it.
        """
        edited = Mismatch("turn", "The template around the user's words has changed.", self.prompt)
        has_template = False
        for index, message in enumerate(messages):
            if message["role"] != "user":
                continue
            found = split_at(self._turn.pieces, message["content"])
            if found is None:
                kept_lines = sum(line in message["content"] for line in self._turn_lines)
                if kept_lines and 2 * kept_lines >= len(self._turn_lines):
                    return edited
                continue
            values = list(zip(self._turn.names, found, strict=True))
            if not all(self._checks[name].accepts(value) for name, value in values):
                return edited
            content = found[0] if len(found) == 1 else "\n".join(slot_lines(self.prompt, values))
            messages[index] = message | {"content": content}
            has_template = True
        return None if has_template else OTHER_TEXT

    def _compare_tools(self, tools: list[Json]) -> str | None:
        names = set()
        for tool in tools:
            name = tool["function"]["name"]
            if name not in self._versions:
                return "It has a new tool."
            if tool not in self._versions[name]:
                return f"The tool {name} has changed."
            if name in names:
                return f"It has the tool {name} twice."
            names.add(name)
        if missing := self._required_tools - names:
            return f"It lacks the tool {min(missing)}."
        return None


def opening_chat(opening: Json) -> Json:
    """Return the preamble of Reactune's own loop as a request, with an empty question."""
    messages = [*opening["messages"], {"role": "user", "content": ""}]
    return as_chat(CHAT, opening | {"messages": messages})


def reply_format_of(chat: Json) -> Json:
    """Return the format that a request asks its reply to have."""
    reply_format: Json = chat.get("rules", {}).get("response_format") or {"type": "text"}
    return reply_format


def takes_reply_format(prompt: Prompt, chat: Json) -> bool:
    """Return whether a request asks for the reply format of a call type."""
    if prompt.reply_format is None:  # A student that saw no schema cannot be expected to fill one.
        return "schema" not in reply_format_of(chat)
    return reply_format_of(chat) == prompt.reply_format


def slot_lines(prompt: Prompt, values: list[tuple[str, str]]) -> list[str]:
    """Return the slots as the student reads them. It is not sent a slot's usual value."""
    lines = [
        f"{name}: {value.strip()}".rstrip()
        for name, value in values
        if value != prompt.slots[name].usual and (value.strip() or prompt.slots[name].usual)
    ]
    return list(dict.fromkeys(lines))
