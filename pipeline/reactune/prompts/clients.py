"""Reads replies and histories in the way that another program's agent loop reads them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Step, ToolSpec, UserTurn, breaks_schema
from reactune.dialects import Dialect, get_dialect
from reactune.dialects.base import Tools, message_text
from reactune.dialects.calls import sole_parameter
from reactune.dialects.messages import (
    ERROR,
    detect_dialect,
    finishing_call_to_answer,
    is_error,
    read_messages,
)
from reactune.dialects.schemas import read_tools
from reactune.dialects.transcript import split_transcripts
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.prompts.prompt import Prompt, count_leading_system
from reactune.prompts.scratchpads import split_scratchpad, without_open_label
from reactune_serve.base.json_values import Json

CALLS_AS_TEXT = "Calling tools:\n"
"""In its history, smolagents writes this line and then a reply's calls as Python text."""

_SHORT_ANSWER = re.compile(r"^Answer:", re.MULTILINE)


@dataclass(frozen=True)
class Client:
    """The dialect, the tools and the parsing rules of another program's agent."""

    dialect: Dialect
    tools: Sequence[ToolSpec]
    raw_inputs: bool = False
    """Classic ReAct passes the input on as text, so a tool that takes text may be sent JSON."""
    short_answer: bool = False
    """LlamaIndex labels the answer `Answer:` instead of `Final Answer:`."""
    lenient: bool = False
    """Keep a call that does not fit the tools, because a log may list only some of them."""
    knows_tools: bool = False
    """If `tools` is empty, there are none. Otherwise they are unknown, and any call is read."""

    @property
    def schemas(self) -> Tools:
        """Return the tools as a dialect takes them."""
        return self.tools if self.tools or self.knows_tools else None

    def parse(self, message: Json, cut_off: bool = False) -> Step:
        """Return the step that this client would read in a reply."""
        return finishing_call_to_answer(self.read(message, cut_off))

    def read(self, message: Json, cut_off: bool = False) -> Step:
        """Do what `parse` does, but leave the call of a finishing tool as a call."""
        if self.short_answer:
            text = _SHORT_ANSWER.sub("Final Answer:", message_text(message), count=1)
            message = message | {"content": text}
        step = self.dialect.parse(message, self.schemas, cut_off=cut_off)
        if self.raw_inputs and step.malformed and step.malformed.cause == "invalid_arguments":
            step = self._parse_json_as_text(message, cut_off) or step
        if self.lenient and breaks_schema(step):
            step = self.dialect.parse(message, None, cut_off=cut_off)
        return step

    def split_steps(self, messages: Sequence[Json]) -> list[Json]:
        """Return a conversation in which each step and each result has its own message."""
        chat = list(with_native_calls(messages))
        if self.dialect.native or not chat:
            return chat
        return self._split_joined_steps(chat)

    def turns(self, messages: Sequence[Json], first: Step | None = None) -> list[UserTurn | Step]:
        """Return the turns in the messages of a request, from which the prompt was removed.

        If `first` is given, the messages are a reply and what followed it, and `first` is that
        reply, already parsed.
        """

        def parse(message: Json) -> Step:
            if first and message is messages[0]:
                return first
            return self.parse(message)

        chat = list(with_native_calls(messages)) if first else self.split_steps(messages)
        turns = read_messages(chat, self.dialect, None, parse).turns
        for turn in turns:
            self._clean_turn(turn)
        return turns

    def history(self, messages: Sequence[Json]) -> list[UserTurn | Step]:
        """Return the turns of a request. After a handoff, they may call tools that it lacks."""
        return replace(self, lenient=True).turns(messages)

    def _split_joined_steps(self, messages: list[Json]) -> list[Json]:
        """Give each step and each result its own message, where the client joined them."""
        if self.dialect.stop:  # A result may be appended to the reply's own message.
            messages = list(split_transcripts(messages))
        follows_reply = len(messages) > 1 and messages[-2]["role"] == "assistant"
        is_result = follows_reply and self.parse(messages[-2]).answer is None
        if is_result or messages[-1]["role"] != "user":
            return messages
        return [*messages[:-1], *split_scratchpad(messages[-1])]

    def _clean_turn(self, turn: UserTurn | Step) -> None:
        """Remove the labels that the client added, and mark the calls that failed."""
        if isinstance(turn, UserTurn):
            turn.text = without_open_label(turn.text).strip()
            return
        for call in turn.calls:
            if call.observation and self.dialect.name == "json":
                call.observation = call.observation.removeprefix("Observation: ")
            call.failed = is_error(call.observation or "")

    def _parse_json_as_text(self, message: Json, cut_off: bool) -> Step | None:
        """Read a JSON input as the text of the tool's one string parameter, if it has one."""
        step = self.dialect.parse(message, None, cut_off=cut_off)
        if len(step.calls) != 1:
            return None
        (call,) = step.calls
        tool = next((tool for tool in self.tools if tool.name == call.tool), None)
        if tool is None:
            return None
        name = sole_parameter(tool)
        properties = tool.parameters.get("properties", {})
        if not name or name in call.arguments or properties.get(name, {}).get("type") != "string":
            return None
        call.arguments = {name: dump(call.arguments)}
        return step


def dialect_of(replies: Sequence[Json], chat: Json) -> Dialect:
    """Return the dialect of the replies. If they show none, return the one that `chat` asks for."""
    dialect = detect_dialect(replies)
    if not dialect.native or chat["tools"] or any(reply.get("tool_calls") for reply in replies):
        return dialect
    prompt = chat["messages"][: count_leading_system(chat["messages"]) + 1]
    return detect_dialect([message | {"role": "assistant"} for message in prompt])


def client_of(prompt: Prompt, tools: list[Json] | None = None) -> Client:
    """Return the client that sends this prompt. `tools` are those of one request."""
    tools = prompt.tools if tools is None else tools
    specs = read_tools(tools) if tools else prompt.specs
    raw_inputs = prompt.dialect == "react" and prompt.inputs == "text"
    return Client(get_dialect(prompt.dialect), specs, raw_inputs, shows_short_answer(prompt.text()))


def shows_short_answer(prompt: str) -> bool:
    """Return whether a ReAct prompt asks for `Answer:` instead of `Final Answer:`."""
    return bool(_SHORT_ANSWER.search(prompt)) and "Action Input:" in prompt


def with_native_calls(messages: Sequence[Json]) -> Iterator[Json]:
    """Yield the messages with native calls and tool messages, where smolagents rewrote them.

    It writes calls as Python text, and joins their results into one user message.
    """
    pending_calls: list[Json] = []
    for message in messages:
        if pending_calls and message["role"] == "user":
            yield from results_of(pending_calls, message["content"]) or [message]
            pending_calls = []
            continue
        thought, marker, calls_text = message["content"].rpartition(CALLS_AS_TEXT)
        if message["role"] == "assistant" and marker and (calls := _read_calls(calls_text)):
            message = {"role": "assistant", "content": thought.strip(), "tool_calls": calls}
        pending_calls = message.get("tool_calls", [])
        yield message


def results_of(calls: Sequence[Json], text: str) -> list[Json]:
    """Return a tool message for each call, or none if `text` cannot be split with certainty."""
    text = re.sub(r"\AObservation:\s", "", text)
    results = text.split("\n")
    if len(calls) == 1 or ERROR.match(text):
        results = [text] * len(calls)
    if len(results) != len(calls):
        return []
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": result}
        for call, result in zip(calls, results, strict=True)
    ]


def _read_calls(text: str) -> list[Json]:
    """Return the native calls in a list that is written as Python text, or none if it is not."""
    calls = []
    try:
        entries, _ = read_value(text)
        for entry in entries:
            if entry["id"] and entry["function"]["name"]:
                arguments = as_text(entry["function"]["arguments"])
                calls.append(entry | {"function": entry["function"] | {"arguments": arguments}})
    except (ValueSyntaxError, TypeError, KeyError):
        return []
    return calls
