"""Writes a run as its client sent it: one row, split where the client rewrote its history."""

from collections.abc import Iterator
from itertools import takewhile

from reactune.core.trajectory import Framing, Step, Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.prompts.call_ids import with_numbered_calls
from reactune.prompts.prompt import Prompt, leading_system
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape
from reactune_serve.protocols.requests import CHAT, as_chat


def recorded_steps(run: Trajectory) -> Iterator[tuple[Step, Json, Json]]:
    """Each recorded step with its request and its reply, both as plain chat."""
    steps = (step for step in run.steps if step.exchange)
    for step, (request, reply) in zip(steps, run.exchanges(), strict=True):
        assert step.exchange
        (said,) = as_chat(CHAT, {"messages": [{"role": "assistant"} | reply]})["messages"]
        yield step, as_chat(step.exchange.path, request), said


def prompt_of(run: Trajectory) -> Prompt:
    steps = list(recorded_steps(run))
    if not steps:
        raise UnrepresentableError("not_recorded")
    chat, calling = steps[0][1], [(s, reply["content"]) for s, _, reply in steps if s.calls]
    if any("action_input" in text for _, _, reply in steps if (text := reply["content"])):
        inputs = "blob"
    else:
        as_objects = all(f'"{n}"' in text for s, text in calling for n in s.calls[0].arguments)
        inputs = "object" if as_objects or run.origin.dialect != "react" else "text"
    return Prompt.of(
        chat,
        run.framing or Framing(messages=leading_system(chat["messages"])),
        dialect=run.origin.dialect or "tools",
        specs=run.tools,
        inputs=inputs,
    )


def student_request(chat: Json, prompt: Prompt | None) -> Json | None:
    """A request as a student sees it: without `prompt`, if it absorbed that.

    None if the request has another prompt.
    """
    if prompt:
        chat = {"messages": prompt.strip(chat), "tools": []}
    if not chat["messages"]:
        return None
    tools = {"tools": chat["tools"]} if chat["tools"] else {}
    request: Json = escape({"messages": with_numbered_calls(chat["messages"])} | tools)
    return request


def recorded_rows(run: Trajectory, absorbed: Prompt | None) -> list[Json]:
    dialect, rows = get_dialect(run.origin.dialect or "tools"), list[Json]()
    for step, chat, said in recorded_steps(run):
        if step.malformed or step.masked or step.invented_observation:
            continue
        request = student_request(chat, absorbed)
        if request is None:
            raise UnrepresentableError("prompt_changes_within_the_run")
        messages = [
            m | {"weight": 0} if m["role"] == "assistant" else m for m in request["messages"]
        ]
        if not rows:
            _train_on_history(messages, run, step)
        thoughts = [""] * sum("weight" in message for message in messages)
        if rows and _extends(request, rows[-1]):
            last = rows.pop()
            messages[: len(last["messages"])] = last["messages"]
            thoughts[: len(last["thoughts"])] = last["thoughts"]
        if step.reasoning:
            said["content"] = said["content"].rpartition("</think>")[2].lstrip()
        thought = escape(dialect.written_thought(step.thought))
        said = with_numbered_calls([*request["messages"], said])[-1]
        ending = {"messages": [*messages, escape(said) | {"weight": 1}]}
        rows.append(request | ending | {"thoughts": [*thoughts, thought]})
    if not rows:
        raise UnrepresentableError("no_target")
    return rows


def _train_on_history(messages: list[Json], run: Trajectory, first: Step) -> None:
    """A log may hold only a run's last request, whose history is the model's own all the same."""
    earlier = list(takewhile(lambda step: step is not first, run.steps))
    said = [message for message in messages if "weight" in message]
    for step, message in zip(reversed(earlier), reversed(said), strict=False):
        message["weight"] = int(not (step.exchange or step.masked or step.malformed))


def _extends(request: Json, row: Json) -> bool:
    said = [{k: v for k, v in message.items() if k != "weight"} for message in row["messages"]]
    return request.get("tools") == row.get("tools") and request["messages"][: len(said)] == said
