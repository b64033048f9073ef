"""Takes the prompts from runs and requests, as the samples from which call types are learnt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from reactune.config.data import RECORDED
from reactune.core.trajectory import Framing, Trajectory
from reactune.dialects import get_dialect
from reactune.dialects.conversation import preamble
from reactune.dialects.messages import FINISHING_TOOLS
from reactune.prompts.matching import opening_chat, reply_format_of
from reactune.prompts.prompt import Prompt, count_leading_system, find_question_start
from reactune.prompts.recorded import prompt_of, recorded_steps
from reactune_serve.base.json_values import Json

_MAX_SAMPLES_PER_RUN = 4
"""A prompt that holds the time differs at each step, and a long run must not outweigh others."""


@dataclass(frozen=True)
class Sample:
    """The prompt of one request exactly as it was sent, with no slots."""

    prompt: Prompt
    first_turn: str = ""
    """The first user message, if the client may have put it in a template."""
    reminders: tuple[str, ...] = ()
    """The system messages in the middle of the conversation."""
    steps: int = 1
    """How many steps its run has."""

    @property
    def tool_names(self) -> list[str]:
        """Return the names of the tools that the request offers, or that its prompt lists."""
        names = [tool["function"]["name"] for tool in self.prompt.tools]
        names = names or [spec.name for spec in self.prompt.specs]
        return [name for name in names if name not in FINISHING_TOOLS]


def infer_framing(chat: Json) -> Framing:
    """Return where the prompt of a request ends, as far as this one request shows it."""
    messages = chat["messages"]
    system_count = count_leading_system(messages)
    head, _ = find_question_start(messages[:system_count], messages[system_count]["content"])
    return Framing(messages=system_count, head=head)


def sample_of_request(chat: Json) -> Sample:
    """Return the sample of a first request that has native tools, or none."""
    return _make_sample(chat, infer_framing(chat), dialect="tools")


def logged_dialect(run: Trajectory) -> str:
    """Return the dialect in which the run's requests are closest to those that were sent."""
    if run.origin.kind == "recording":
        return RECORDED
    return run.origin.dialect or "tools"


def samples_of(run: Trajectory, dialect: str) -> list[Sample]:
    """Return the samples of a run as it is written in `dialect`, which may be `recorded`."""
    if dialect == RECORDED:
        return list(_recorded_samples(run)) if any(step.exchange for step in run.steps) else []
    chat = opening_chat(preamble(get_dialect(dialect), run.instructions, run.tools))
    framing = Framing(messages=len(chat["messages"]) - 1)
    return [Sample(Prompt.from_chat(chat, framing, dialect=dialect, specs=run.tools))]


def _recorded_samples(run: Trajectory) -> Iterator[Sample]:
    """Yield a sample for each different prompt in a recorded run, such as after a handoff."""
    first = prompt_of(run)
    fields = first.model_dump(include={"dialect", "inputs"}) | {"specs": first.specs}
    fields["thoughts"] = any(step.thought and step.calls for step in run.steps)
    framing = Framing(
        messages=len(first.messages), head=len(first.head), tail=first.tail,
        closing=len(first.closing),
    )  # fmt: skip
    example_count = sum(message["role"] != "system" for message in first.messages)
    seen: list[tuple[Prompt, set[str]]] = []
    for _, chat, _ in recorded_steps(run):
        if not example_count:
            framing.messages = count_leading_system(chat["messages"])
        if len(chat["messages"]) <= framing.messages + framing.closing:
            continue
        sample = _make_sample(chat, framing, **fields)
        if (sample.prompt, set(sample.reminders)) not in seen:
            seen.append((sample.prompt, set(sample.reminders)))
            yield replace(sample, steps=len(run.steps))
        if len(seen) == _MAX_SAMPLES_PER_RUN:
            return


def _make_sample(chat: Json, framing: Framing, **fields: object) -> Sample:
    messages = chat["messages"]
    conversation = messages[framing.messages : len(messages) - framing.closing]
    reminders = tuple(m["content"] for m in conversation if m["role"] == "system")
    prompt = Prompt.from_chat(
        chat,
        framing,
        reply_format=reply_format_of(chat),
        later_system=bool(reminders),
        **fields,
    )
    # In a text dialect, a client may add the steps to the user's message.
    is_whole_turn = prompt.dialect == "tools" and not (prompt.head or prompt.tail)
    if is_whole_turn and conversation[0]["role"] == "user":
        return Sample(prompt, conversation[0]["content"], reminders)
    return Sample(prompt, reminders=reminders)
