"""Reads replies and histories as another program's agent loop means them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Step, ToolSpec, UserTurn, breaks_schema
from reactune.dialects import Dialect, get_dialect
from reactune.dialects.base import message_text
from reactune.dialects.calls import sole_parameter
from reactune.dialects.messages import ERROR, detect_dialect, finishing, is_error, read_messages
from reactune.dialects.schemas import read_tools
from reactune.dialects.transcript import split_transcripts
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.prompts.prompt import Prompt, leading_system
from reactune.prompts.scratchpads import unroll, without_open_label
from reactune_serve.base.json_values import Json

_SHORT_ANSWER = re.compile(r"^Answer:", re.MULTILINE)
CALLS_AS_TEXT = "Calling tools:\n"


@dataclass(frozen=True)
class Client:
    dialect: Dialect
    tools: Sequence[ToolSpec]
    raw_inputs: bool = False
    """Classic ReAct hands its input over as text, so a tool that takes text may be sent JSON."""
    short_answer: bool = False
    """LlamaIndex ends with `Answer:`."""
    lenient: bool = False
    """Keep a call that does not fit the tools, which a log may list only in part."""

    def parse(self, message: Json, cut_off: bool = False) -> Step:
        if self.short_answer:
            text = _SHORT_ANSWER.sub("Final Answer:", message_text(message), count=1)
            message = message | {"content": text}
        step = self.dialect.parse(message, self.tools or None, cut_off=cut_off)
        if self.raw_inputs and step.malformed and step.malformed.cause == "invalid_arguments":
            step = self._as_raw_text(message, cut_off) or step
        if self.lenient and breaks_schema(step):
            step = self.dialect.parse(message, None, cut_off=cut_off)
        return finishing(step)

    def turns(self, messages: Sequence[Json], first: Step | None = None) -> list[UserTurn | Step]:
        """The turns of a request without its prompt, or of a reply, `first`, and what followed."""

        def parse(message: Json) -> Step:
            return first if first and message is messages[0] else self.parse(message)

        unrolled = list(with_native_calls(messages))
        if self.dialect.stop and not first:  # A result may be appended to the reply's own message.
            unrolled = list(split_transcripts(unrolled))
        has_reply = len(unrolled) > 1 and unrolled[-2]["role"] == "assistant"
        is_result = has_reply and parse(unrolled[-2]).answer is None
        if not (self.dialect.native or first or is_result) and unrolled[-1]["role"] == "user":
            unrolled[-1:] = unroll(unrolled[-1])
        turns = read_messages(unrolled, self.dialect, None, parse).turns
        for turn in turns:
            if isinstance(turn, UserTurn):
                turn.text = without_open_label(turn.text).strip()
            else:
                for call in turn.calls:
                    if call.observation and self.dialect.name == "json":
                        call.observation = call.observation.removeprefix("Observation: ")
                    call.failed = is_error(call.observation or "")
        return turns

    def _as_raw_text(self, message: Json, cut_off: bool) -> Step | None:
        step = self.dialect.parse(message, None, cut_off=cut_off)
        if len(step.calls) != 1:
            return None
        (call,) = step.calls
        tool = next((tool for tool in self.tools if tool.name == call.tool), None)
        name = tool and sole_parameter(tool)
        properties = tool.parameters.get("properties", {}) if tool else {}
        if not name or name in call.arguments or properties.get(name, {}).get("type") != "string":
            return None
        call.arguments = {name: dump(call.arguments)}
        return step


def dialect_of(replies: Sequence[Json], chat: Json) -> Dialect:
    """That of the replies or, if none shows one, that which the request asks for."""
    dialect = detect_dialect(replies)
    if not dialect.native or chat["tools"] or any(reply.get("tool_calls") for reply in replies):
        return dialect
    prompt = chat["messages"][: leading_system(chat["messages"]) + 1]
    return detect_dialect([message | {"role": "assistant"} for message in prompt])


def client_of(prompt: Prompt) -> Client:
    specs = read_tools(prompt.tools) if prompt.tools else prompt.specs
    raw_inputs = prompt.dialect == "react" and prompt.inputs == "text"
    return Client(get_dialect(prompt.dialect), specs, raw_inputs, shows_short_answer(prompt.text()))


def shows_short_answer(prompt: str) -> bool:
    return bool(_SHORT_ANSWER.search(prompt)) and "Action Input:" in prompt


def with_native_calls(messages: Sequence[Json]) -> Iterator[Json]:
    """Undo smolagents' rewriting: calls become Python text, and their results one user message."""
    waiting: list[Json] = []
    for message in messages:
        if waiting and message["role"] == "user":
            yield from results_of(waiting, message["content"]) or [message]
            waiting = []
            continue
        thought, marker, listed = message["content"].rpartition(CALLS_AS_TEXT)
        if message["role"] == "assistant" and marker and (calls := _read_calls(listed)):
            message = {"role": "assistant", "content": thought.strip(), "tool_calls": calls}
        waiting = message.get("tool_calls", [])
        yield message


def results_of(calls: Sequence[Json], text: str) -> list[Json]:
    """A tool message for each call, or none if the joined text cannot be split with certainty."""
    text = re.sub(r"\AObservation:\s", "", text)
    whole = len(calls) == 1 or ERROR.match(text)
    parts = [text] * len(calls) if whole else text.split("\n")
    if len(parts) != len(calls):
        return []
    pairs = zip(calls, parts, strict=True)
    return [{"role": "tool", "tool_call_id": call["id"], "content": part} for call, part in pairs]


def _read_calls(text: str) -> list[Json]:
    with suppress(ValueSyntaxError, TypeError, KeyError):
        return [
            call
            | {"function": call["function"] | {"arguments": as_text(call["function"]["arguments"])}}
            for call in read_value(text)[0]
            if call["id"] and call["function"]["name"]
        ]
    return []
