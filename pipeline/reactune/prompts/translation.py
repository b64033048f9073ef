"""Translates between a client's dialect and the terse dialect, which only its student sees."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from reactune.core.json_values import as_text
from reactune.core.trajectory import Malformed, Step, breaks_schema
from reactune.dialects import DIALECTS
from reactune.dialects.calls import sole_parameter
from reactune.dialects.messages import strip_observation_label
from reactune.dialects.terse import TERSE
from reactune.prompts.clients import Client
from reactune.prompts.scratchpads import without_open_label
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape


def to_terse(messages: Sequence[Json], client: Client) -> list[Json]:
    """Return a client's conversation in the terse dialect. A training `weight` is kept.

    Each step becomes an assistant message, and its results become one user message.
    """
    reader = replace(client, lenient=True)  # After a handoff, the history calls other tools.
    translated: list[Json] = []
    step = Step()
    for role, group in groupby(client.split_steps(messages), lambda message: message["role"]):
        if role == "tool":
            translated.append({"role": "user", "content": _write_results(list(group), step)})
            continue
        for message in group:
            if role == "assistant":
                step = reader.read(message)
                translated.append(_write_reply(message, step, client))
            elif role == "user":
                translated.append(message | {"content": _write_input(message, step, client)})
                step = Step()
            else:
                translated.append(message)
    escaped: list[Json] = escape(translated)  # Reading JSON may have decoded a control token.
    return escaped


def terse_thoughts(messages: Sequence[Json]) -> Iterator[str]:
    """Yield the thought of each reply in a terse conversation, as it is written there."""
    for message in messages:
        if message["role"] == "assistant":
            yield TERSE.written_thought(TERSE.parse(message, None).thought)


def read_terse(message: Json, client: Client, *, cut_off: bool = False) -> Step:
    """Return the step in a student's terse reply. It is malformed if `client` could not take it."""
    step = TERSE.parse(message, client.schemas, cut_off=cut_off)
    if len(step.calls) > 1 and not client.dialect.native:
        detail = "Make one call at a time."
        text = TERSE.render(step, client.tools)["content"]
        return Step(malformed=Malformed(cause="invalid_arguments", detail=detail, text=text))
    return step


def write_for_client(step: Step, client: Client) -> Json:
    """Return a step that is not malformed as the message that the client's teacher would write."""
    message = client.dialect.render(step, client.tools)
    if client.dialect.name != "react":
        return message
    text = message["content"]
    if client.short_answer and step.answer is not None:
        text = f"\n{text}".replace("\nFinal Answer:", "\nAnswer:", 1).removeprefix("\n")
    if client.raw_inputs and step.calls:
        (call,) = step.calls
        names = [sole_parameter(tool) for tool in client.tools if tool.name == call.tool]
        if len(call.arguments) == 1 and (not names or names == list(call.arguments)):
            (value,) = call.arguments.values()
            before_input, label, _ = text.rpartition("\nAction Input: ")
            text = before_input + label + as_text(value)
    return message | {"content": text}


def translate_reply(message: Json, client: Client) -> Json | None:
    """Return a student's terse reply in the client's dialect, or None if that cannot be exact.

    A call that does not fit its tool is translated too, so that the caller can decide about it.
    """
    step = read_terse(message, client)
    if breaks_schema(step):
        client = replace(client, tools=(), knows_tools=False)
        step = read_terse(message, client)
    if step.malformed:
        return None
    translated = write_for_client(step, client)
    read_back = client.read(translated)
    calls = [(call.tool, call.arguments) for call in read_back.calls]
    if (calls, read_back.answer) != ([(c.tool, c.arguments) for c in step.calls], step.answer):
        return None
    return translated


def after_open_label(message: Json, chat: Json) -> Json:
    """Leave out a reply's first label, if the request ends with it as LangChain's do."""
    request_end = chat["messages"][-1]["content"].rstrip()
    if without_open_label(request_end) == request_end:
        return message
    return message | {"content": (message["content"] or "").removeprefix("Thought:")}


def translates_exactly(reply: Json, chat: Json, client: Client) -> bool:
    """Return whether the gateway could have written a teacher's reply, but for its spacing.

    A client's parser may be strict, so a text client gets only a form that it is known to accept.
    """
    step = client.read(reply)
    if step.malformed:
        return False
    if client.dialect.native:
        return True
    written = after_open_label(write_for_client(step, client), chat)
    original = after_open_label(reply, chat)
    return same_but_for_spacing(written["content"], original["content"])


def same_but_for_spacing(first: str, second: str) -> bool:
    """Return whether two texts are equal once their white space is removed."""
    return "".join(first.split()) == "".join(second.split())


def _write_reply(message: Json, step: Step, client: Client) -> Json:
    if step.malformed:
        reply = {"role": "assistant", "content": step.malformed.text or "(empty)"}
    else:
        reply = TERSE.render(step, client.tools)
    if "weight" in message:
        reply["weight"] = message["weight"]
    return reply


def _write_input(message: Json, previous: Step, client: Client) -> str:
    """Return the text of a user message: a result, feedback on a mistake, or the user's words."""
    text: str = message["content"]
    for dialect in DIALECTS.values():  # Feedback must not explain another dialect to the student.
        text = text.removesuffix(f" {dialect.reminder}")
    if client.dialect.native:
        return text
    text = without_open_label(text)
    if previous.calls:
        return TERSE.observation(strip_observation_label(text))
    return text


def _write_results(messages: list[Json], step: Step) -> str:
    """Join the results of one step. Several are numbered, in the order of the step's calls."""
    numbers = {call.id: number for number, call in enumerate(step.calls, start=1)}
    if len(messages) == 1 and len(step.calls) <= 1:
        return TERSE.observation(messages[0]["content"])
    results = [
        (numbers.get(message.get("tool_call_id"), position), TERSE.observation(message["content"]))
        for position, message in enumerate(messages, start=1)
    ]
    return "\n\n".join(f"[{number}] {text}" for number, text in sorted(results))
