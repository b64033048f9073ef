"""Builds the trajectory of one run from its linked exchanges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import zip_longest
from math import isfinite
from pathlib import Path
from typing import Any

from reactune.core.delta import make_delta
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Exchange, Origin, Step, ToolSpec, Trajectory, UserTurn
from reactune.dialects import DIALECTS
from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.messages import ERROR, FINISHING_TOOLS, BadRecordError
from reactune.dialects.schemas import read_tools
from reactune.importers.rebuilding.framing import PromptSplit
from reactune.importers.rebuilding.graph import Link, Node
from reactune.importers.rebuilding.histories import restore_history
from reactune.importers.rebuilding.records import Labels, RecordedExchange, is_gateway_record
from reactune.importers.votes import apply_votes
from reactune.prompts.clients import Client, dialect_of, results_of, shows_short_answer
from reactune.prompts.listed_tools import listed_tools
from reactune.prompts.prompt import Prompt
from reactune_serve.base.json_values import Json, dumps, loads
from reactune_serve.protocols.table import PROTOCOLS


def build_trajectory(
    nodes: Sequence[Node],
    exchanges: Sequence[RecordedExchange],
    split: PromptSplit,
    labels: Labels,
) -> Trajectory:
    """Return the run that the exchanges make up. `nodes` has the node of each, in the same order.

    Whatever the traffic leaves uncertain is listed in the run's `ambiguous` field.
    """
    first, last = exchanges[0], exchanges[-1]
    links = [node.link for node in nodes[1:]]  # Each shows what followed the reply before it.
    framing = split.find_framing(first.chat, links[0] if links else None)
    prompt = Prompt.from_chat(first.chat, framing, dialect="")
    client = _infer_client(prompt.text(), exchanges, split.infer_tools())
    # The gateway sees every step. Another log may hold only a run's last request.
    trusts_history = client.dialect.native and not is_gateway_record(first.record)
    client = replace(client, lenient=trusts_history)

    flags = {flag for node in nodes for flag in node.flags}
    if not split.is_question_certain():
        flags.add("question")
    turns = _read_opening_turns(client, prompt, first.chat)
    previous_request: Json = {}
    for node, exchange, link in zip_longest(nodes, exchanges, links):
        step, later_turns = _read_step(client, node.group.reply, exchange, link, flags)
        step.exchange = _make_stored_exchange(exchange, previous_request)
        previous_request = exchange.request
        _mask_as_unrecorded(later_turns)
        turns += [step, *later_turns]

    run = Trajectory(
        id=make_run_id(first, last),
        instructions=_read_instructions(prompt),
        tools=[tool for tool in client.tools if tool.name not in FINISHING_TOOLS],
        turns=turns,
        framing=framing,
        started=_as_finite_number(first.record.get("at")),
        origin=_make_origin(first, client.dialect.name),
    )
    if trusts_history:
        restore_history(run, last)
    _set_outcome(run, exchanges, labels)
    if _has_label_on_shared_step(nodes, labels):
        flags.add("which_run_was_labelled")
    run.ambiguous = sorted(flags)
    return run


def make_run_id(first: RecordedExchange, last: RecordedExchange) -> str:
    """Return the id of the run that starts and ends with these exchanges."""
    return fingerprint([_identify(first), _identify(last)])


def _identify(exchange: RecordedExchange) -> tuple[str, int, str | int]:
    """Tell exchanges apart, even on one line, in a way that gzipping their file does not change."""
    file, line = exchange.location
    return Path(file).name.removesuffix(".gz"), line, exchange.reply.id or exchange.number


def _make_origin(first: RecordedExchange, dialect_name: str) -> Origin:
    file, line = first.location
    file_name = Path(file).name
    own_id = first.record.get("session") or first.record.get("id")
    return Origin(
        kind="recording",
        name=str(first.request.get("model") or first.record.get("deployment") or file_name),
        file=file_name,
        line=line,
        dialect=dialect_name,
        id=str(own_id) if own_id else None,
    )


def _read_instructions(prompt: Prompt) -> str:
    """Return the system messages, and the text before the question if it has several lines."""
    if "\n" in prompt.head.strip():
        return prompt.text()
    system = [message["content"] for message in prompt.messages if message["role"] == "system"]
    return "\n\n".join(system)


def _infer_client(
    prompt_text: str, exchanges: Sequence[RecordedExchange], called_tools: list[ToolSpec]
) -> Client:
    """Work out the dialect and the tools with which the client read the replies."""
    dialect = dialect_of([exchange.reply.message for exchange in exchanges], exchanges[0].chat)
    request_tools: dict[str, Json] = {}
    previous = None
    for exchange in exchanges:
        listed = [exchange.request.get(key) for key in ("tools", "functions")]
        if listed != previous:
            request_tools |= {tool["function"]["name"]: tool for tool in exchange.chat["tools"]}
        previous = listed
    if request_tools and (dialect.native or not listed_tools(prompt_text)):
        return Client(DIALECTS["tools"], _read_tools(dumps(list(request_tools.values()))))
    tools = _merge_tools(listed_tools(prompt_text), called_tools)
    raw_inputs = dialect.name == "react" and "action_input" not in prompt_text
    return Client(dialect, tools, raw_inputs, shows_short_answer(prompt_text))


@lru_cache(maxsize=32)
def _read_tools(listed: bytes) -> tuple[ToolSpec, ...]:
    """Most runs have the same tools, and checking their schemas is slow."""
    return tuple(read_tools(loads(listed)))


def _merge_tools(prompt_tools: Sequence[ToolSpec], called_tools: list[ToolSpec]) -> list[ToolSpec]:
    """Complete the prompt's list with the tools and the parameters that only the calls show."""
    tools = {tool.name: tool for tool in prompt_tools}
    for called in called_tools:
        parameters = called.parameters["properties"]
        if UNNAMED_PARAMETER in parameters and len(parameters) > 1:
            # The tool is sent both text and objects, so no one schema fits it.
            called = called.model_copy(update={"parameters": {}})
        known = tools.setdefault(called.name, called)
        if not known.parameters:
            tools[called.name] = called.model_copy(update={"description": known.description})
    return list(tools.values())


def _read_opening_turns(client: Client, prompt: Prompt, chat: Json) -> list[UserTurn | Step]:
    """Return the turns of a run's first request, without the client's prompt."""
    messages = prompt.strip(chat)
    if not messages or not any(message["role"] == "user" for message in messages):
        raise BadRecordError("the request holds no user's message")
    turns = client.turns(messages)
    _mask_as_unrecorded(turns)
    return turns


def _mask_as_unrecorded(turns: Sequence[UserTurn | Step]) -> None:
    """Mask steps that are known only from a later request, so that they are not trained on."""
    for turn in turns:
        if isinstance(turn, Step):
            turn.masked = "not_recorded"


def _read_step(
    client: Client, reply: Json, exchange: RecordedExchange, link: Link | None, flags: set[str]
) -> tuple[Step, list[UserTurn | Step]]:
    """Return the step of one exchange, and the other turns that the next request added.

    `link` is that of the next request, and None for the last step. Doubts are added to `flags`.
    """
    step = _parse_reply(client, exchange.reply.message | reply, exchange.reply.cut_off, link)
    following: list[Json] = []
    if link:
        following = _prepare_following(reply, step, link, flags)
    # The first turn is `step` itself, unless what follows makes the client read the reply anew.
    first_turn, *later_turns = client.turns([reply, *following], step)
    assert isinstance(first_turn, Step)

    if link and link.ambiguous:
        flags.add("which_reply_was_continued")
    if link and link.hides_a_step(client.tools):
        flags.add("unrecorded_step")
    if exchange.reply.choices > 1 and not link:
        flags.add("which_choice_was_used")
    _copy_recorded_details(first_turn, exchange)
    if link and link.is_rejection:
        first_turn.masked = "rejected_by_client"
    return first_turn, later_turns


def _parse_reply(client: Client, message: Json, cut_off: bool, link: Link | None) -> Step:
    step = client.parse(message, cut_off)
    has_invalid_arguments = step.malformed and step.malformed.cause == "invalid_arguments"
    if has_invalid_arguments and not client.dialect.native and _call_succeeded(link):
        # A prompt's listing says less than a schema, and the client took these arguments.
        return replace(client, tools=()).parse(message, cut_off)
    return step


def _call_succeeded(link: Link | None) -> bool:
    """Return whether the next request shows a result that is not an error."""
    if link is None or not link.following or link.is_rejection:
        return False
    return not ERROR.match(link.following[0]["content"].removeprefix("Observation:"))


def _prepare_following(reply: Json, step: Step, link: Link, flags: set[str]) -> list[Json]:
    """Return the messages after a reply, with joined results split and no rejection."""
    following = link.following
    native_calls = reply.get("tool_calls")
    if native_calls and following and following[0]["role"] == "user":
        # Some clients join all the results into one user message.
        results = results_of(native_calls, following[0]["content"])
        if step.calls and not results:
            flags.add("joined_results")
        following = [*results, *following[1:]]
    if step.answer is not None and link.is_rejection:
        return [message for message in following[1:] if message["role"] != "tool"]
    return following


def _copy_recorded_details(step: Step, exchange: RecordedExchange) -> None:
    """Copy the reply's usage, time and confidence, and mask it if the teacher did not serve it."""
    served_by = exchange.record.get("served_by")
    if served_by == "student":
        step.by = "student"
        step.masked = "students_own"
    elif served_by == "cache":
        step.masked = "cached"
    elif PROTOCOLS[exchange.api_path].teacher_only_feature(exchange.request) == "prefill":
        step.masked = "prefill"  # It is only the rest of a reply that the client began.
    step.usage = exchange.reply.usage
    step.seconds = _as_finite_number(exchange.record.get("seconds"))
    step.confidence = _as_finite_number(exchange.record.get("confidence"))


def _as_finite_number(value: Any) -> float | None:
    """Return None for all but a finite number: another program may use the same key otherwise."""
    return value if type(value) in (int, float) and isfinite(value) else None


def _make_stored_exchange(exchange: RecordedExchange, previous_request: Json) -> Exchange:
    _, line = exchange.location
    return Exchange.model_validate(
        {
            "request_delta": make_delta(previous_request, exchange.request),
            "reply": exchange.reply.message,
            "finish_reason": exchange.reply.finish_reason,
            "path": exchange.api_path,
            "line": line,
            "response_id": exchange.reply.id,
            "escalation": exchange.record.get("escalation"),
        }
    )


def _set_outcome(run: Trajectory, exchanges: Sequence[RecordedExchange], labels: Labels) -> None:
    """Give each reply its vote, and the run its latest label.

    Of the votes, only one on the last reply labels the run. Without a label, a run that has no
    answer is a failure. But another program's log may well end at a call.
    """
    recorded = [index for index, step in enumerate(run.steps) if step.exchange]
    votes = {
        index: labels.votes[exchange.number].outcome
        for index, exchange in zip(recorded, exchanges, strict=True)
        if exchange.number in labels.votes
    }
    apply_votes(run, votes)
    run.outcome = "unverified"
    if run.answer is not None:
        run.stopped = "answer"
    elif is_gateway_record(exchanges[0].record) or not run.steps[-1].calls:
        run.outcome = "failure"
    session = str(exchanges[0].record.get("session") or "")
    candidates = [labels.by_session.get(session), labels.votes.get(exchanges[-1].number)]
    candidates += [labels.by_exchange.get(exchange.number) for exchange in exchanges]
    if run_labels := [label for label in candidates if label]:
        run.outcome = max(run_labels).outcome


def _has_label_on_shared_step(nodes: Sequence[Node], labels: Labels) -> bool:
    """Return whether a label names a step that another run has too, and so may be that run's."""
    return any(node.is_shared and node.number in labels.by_exchange for node in nodes[:-1])
