"""Rebuilds runs from recorded exchanges. It reads again, so that no request stays in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.core.delta import make_delta
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import (
    Exchange,
    Origin,
    Step,
    ToolSpec,
    Trajectory,
    UserTurn,
)
from reactune.dialects import DIALECTS
from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.messages import ERROR, FINISHING_TOOLS, UNREADABLE, BadRecordError, cause_of
from reactune.dialects.schemas import read_tools
from reactune.importers.rebuilding.chains import find_runs
from reactune.importers.rebuilding.histories import restore_history
from reactune.importers.rebuilding.linking import Link, Linker, Node
from reactune.importers.rebuilding.openings import Openings
from reactune.importers.rebuilding.records import (
    Labels,
    Place,
    RecordedExchange,
    chained_ids,
    is_recorded,
    read_traffic,
)
from reactune.importers.rejects import Reject
from reactune.prompts.clients import Client, dialect_of, results_of, shows_short_answer
from reactune.prompts.listed_tools import listed_tools
from reactune.prompts.prompt import Prompt
from reactune_serve.base.errors import first_problem
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import counting

LogSource = Callable[[], Iterable[tuple[Place, Any] | Reject]]


def rebuild(source: LogSource) -> Iterator[Trajectory | Reject]:
    linker, openings, labels, nodes = Linker(), Openings(), Labels(), list[Node]()
    chained = chained_ids(source())
    for item in counting("link", read_traffic(source(), labels, chained)):
        if isinstance(item, Reject):
            yield item
            continue
        nodes.append(linker.add(item))
        if not nodes[-1].link:
            openings.add(nodes[-1], item.chat)
    runs, unused = find_runs(nodes)
    yield from (Reject(*node.place, cause, unused=True) for node, cause in unused.items())
    for run in runs:
        openings.learn(run)
    by_last = {max(node.number for node in run): run for run in runs}
    needed = Counter(node.number for run in runs for node in run)
    held: dict[int, RecordedExchange] = {}
    for item in read_traffic(source(), Labels(), chained):
        if isinstance(item, Reject) or item.number not in needed:
            continue
        held[item.number] = item
        if run := by_last.get(item.number, []):
            try:
                yield _trajectory(run, [held[node.number] for node in run], openings, labels)
            except ValidationError as error:
                yield Reject(*run[0].place, first_problem(error))
            except UNREADABLE as error:
                yield Reject(*run[0].place, cause_of(error))
        for node in run:
            needed[node.number] -= 1
            if not needed[node.number]:
                del held[node.number]


def _trajectory(
    nodes: Sequence[Node], seen: Sequence[RecordedExchange], openings: Openings, labels: Labels
) -> Trajectory:
    first, links = seen[0], [node.link for node in nodes[1:]]
    framing, certain = openings.framing(nodes[0], first.chat, links[0] if links else None)
    prompt = Prompt.of(first.chat, framing, dialect="")
    system = [message["content"] for message in prompt.messages if message["role"] == "system"]
    text = prompt.text()
    client = _client(text, seen, openings.called_tools(nodes[0]))
    # The gateway sees every step. Another log may hold only a run's last request.
    whole_history = client.dialect.native and not is_recorded(first.record)
    client = replace(client, lenient=whole_history)
    opening = prompt.strip(first.chat)
    if not opening or not any(message["role"] == "user" for message in opening):
        raise BadRecordError("the request holds no user's message")
    turns = _as_history(client.turns(opening))
    flags = [flag for node in nodes for flag in node.flags] + ([] if certain else ["question"])
    before: Json = {}
    for node, exchange, link in zip_longest(nodes, seen, links):
        step, *later = _step(client, node, exchange, link, flags)
        assert isinstance(step, Step)
        step.exchange, before = _exchange(exchange, before), exchange.request
        turns += [step, *_as_history(later)]
    run = Trajectory(
        id=fingerprint([_mark(first), _mark(seen[-1])]),
        instructions=text if "\n" in prompt.head.strip() else "\n\n".join(system),
        tools=[tool for tool in client.tools if tool.name not in FINISHING_TOOLS],
        turns=turns,
        framing=framing,
        origin=Origin(
            kind="recording",
            name=str(first.request.get("model") or Path(first.place[0]).name),
            file=Path(first.place[0]).name,
            line=first.place[1],
            dialect=client.dialect.name,
            id=str(name)
            if (name := first.record.get("session") or first.record.get("id"))
            else None,
        ),
    )
    if whole_history:
        restore_history(run, seen)
    run.stopped = None if run.answer is None else "answer"
    run.outcome = "failure" if run.answer is None else "unverified"
    _label(run, nodes, seen, labels, flags)
    run.ambiguous = sorted(set(flags))
    return run


def _mark(seen: RecordedExchange) -> tuple[str, int, str | int]:
    """Tells exchanges apart, also on one line, and stays the same when their file is gzipped."""
    file, line = seen.place
    return Path(file).name.removesuffix(".gz"), line, seen.reply.id or seen.number


def _client(prompt: str, seen: Sequence[RecordedExchange], called: list[ToolSpec]) -> Client:
    dialect = dialect_of([exchange.reply.message for exchange in seen], seen[0].chat)
    offered = {t["function"]["name"]: t for exchange in seen for t in exchange.chat["tools"]}
    if offered and (dialect.native or not listed_tools(prompt)):
        return Client(DIALECTS["tools"], read_tools([*offered.values()]))
    tools = {tool.name: tool for tool in listed_tools(prompt)}
    for tool in called:
        names = tool.parameters["properties"]
        if UNNAMED_PARAMETER in names and len(names) > 1:  # It is sent both text and objects.
            tool = tool.model_copy(update={"parameters": {}})
        listed = tools.setdefault(tool.name, tool)
        if not listed.parameters:
            tools[tool.name] = tool.model_copy(update={"description": listed.description})
    raw_inputs = dialect.name == "react" and "action_input" not in prompt
    return Client(dialect, [*tools.values()], raw_inputs, shows_short_answer(prompt))


def _step(
    client: Client, node: Node, seen: RecordedExchange, link: Link | None, flags: list[str]
) -> list[UserTurn | Step]:
    """The step of one exchange, then whatever else the next request added."""
    reply, following = node.twins.reply, link.following if link else []
    said, cut_off = seen.reply.message | reply, seen.reply.cut_off
    step, rejected = client.parse(said, cut_off), bool(link and link.rejected)
    ran = following and not (
        rejected or ERROR.match(following[0]["content"].removeprefix("Observation:"))
    )
    if (
        ran
        and step.malformed
        and step.malformed.cause == "invalid_arguments"
        and not client.dialect.native
    ):
        # A prompt's listing says less than a schema, and the client took these arguments.
        step = replace(client, tools=()).parse(said, cut_off)
    if reply.get("tool_calls") and following and following[0]["role"] == "user":
        results = results_of(reply["tool_calls"], following[0]["content"])
        flags += ["joined_results"] if step.calls and not results else []
        following = [*results, *following[1:]]
    if step.answer is not None and (rejected or reply.get("tool_calls")):
        following = [] if rejected else [m for m in following if m["role"] != "tool"]
    turns = client.turns([reply, *following], step)
    if link and link.ambiguous:
        flags.append("which_reply_was_continued")
    if link and link.hides_a_step(client.tools):
        flags.append("unrecorded_step")
    if seen.reply.choices > 1 and not link:
        flags.append("which_choice_was_used")
    if rejected:
        step.masked = "rejected_by_client"
    elif seen.record.get("served_by") == "student":
        step.masked = "students_own"
    elif seen.record.get("served_by") == "cache":
        step.masked = "cached"
    step.by = "student" if seen.record.get("served_by") == "student" else None
    step.usage, step.seconds = seen.reply.usage, _number(seen.record.get("seconds"))
    step.confidence = _number(seen.record.get("confidence"))
    return turns


def _number(value: Any) -> float | None:
    """Another program's log may mean something else by the same key."""
    return value if type(value) in (int, float) and isfinite(value) else None


def _exchange(seen: RecordedExchange, before: Json) -> Exchange:
    return Exchange.model_validate(
        {
            "request_delta": make_delta(before, seen.request),
            "reply": seen.reply.message,
            "finish_reason": seen.reply.finish_reason,
            "path": seen.path,
            "line": seen.place[1],
            "response_id": seen.reply.id,
            "escalation": seen.record.get("escalation"),
        }
    )


def _as_history(turns: Sequence[UserTurn | Step]) -> list[UserTurn | Step]:
    for turn in turns:
        if isinstance(turn, Step):
            turn.masked = "not_recorded"
    return list(turns)


def _label(
    run: Trajectory,
    nodes: Sequence[Node],
    seen: Sequence[RecordedExchange],
    labels: Labels,
    flags: list[str],
) -> None:
    given = []
    if label := labels.by_session.get(str(seen[0].record.get("session") or "")):
        given.append(label)
    for node, exchange in zip(nodes, seen, strict=True):
        if label := labels.by_exchange.get(exchange.number):
            given.append(label)
            if node is not nodes[-1] and len({n.request_key for n in node.twins.children}) > 1:
                flags.append("which_run_was_labelled")
    if given:
        run.outcome = max(given)[1]
