"""The types that hold one run of an agent, whatever dialect it was written in."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from reactune.core.conversations import conversation_key
from reactune.core.delta import apply_delta
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.usage import Usage, total_usage

Cause = Literal["empty", "no_action", "unknown_tool", "incomplete", "invalid_arguments"]
Outcome = Literal["success", "failure", "unverified"]
Role = Literal["teacher", "student"]
Stopped = Literal[
    "answer",
    "max_steps",
    "timeout",
    "format_errors",
    "tool_errors",
    "budget",
    "run_budget",
    "question",
    "context",
    "crashed",
    "error",
]


class Record(BaseModel):
    """The base class of the stored types. An unknown field is an error."""

    model_config = ConfigDict(extra="forbid")


class ToolSpec(Record):
    """A tool, as it is described to the model."""

    name: str
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    """The JSON schema of the tool's arguments."""
    inferred: bool = False
    """True when the schema was guessed from the calls in a log."""


class Call(Record):
    """One call of a tool, with its result."""

    tool: str
    arguments: Json = Field(default_factory=dict)
    observation: str | None = None
    """The result as the model saw it. It is null if the call has not run."""
    failed: bool = False
    """True when the result is an error."""
    id: str | None = None
    """The id that the model's provider gave to the call."""
    delegated: list["Step"] = Field(default_factory=list)
    """The steps of the sub-runs that the call started. They hold only their author and usage."""


class Malformed(Record):
    """A reply that is neither a valid call nor an answer, and the reason why."""

    cause: Cause
    detail: str
    text: str = ""
    """The text of the reply."""
    feedback: str | None = None
    """What the model was told about the mistake, if the run continued."""


class Exchange(Record):
    """The request and reply of a recorded step. `Trajectory.exchanges` rebuilds the request."""

    request_delta: Json
    """How the request differs from that of the previous step, as `core/delta.py` writes it."""
    reply: Json
    """The message that the model replied with."""
    finish_reason: str | None = None
    path: str = "/v1/chat/completions"
    line: int | None = None
    """The line of the recording that holds this exchange."""
    response_id: str | None = None
    escalation: Json | None = None
    """Why the gateway gave this step to the teacher, and what the student had replied."""
    call_type: str | None = None
    """In an evaluation of a user's own agent, the call type that the gateway found."""


class Framing(Record):
    """The position of the client's static prompt in the first request of a recorded run."""

    messages: int = 0
    """How many messages at the start belong wholly to the prompt."""
    head: int = 0
    """How many characters at the start of the next message belong to the prompt."""
    tail: str = ""
    """The prompt's text at the end of the last message before the closing messages."""
    closing: int = 0
    """How many messages at the end belong wholly to the prompt."""


class Step(Record):
    """One reply of the model: tool calls with their results, an answer, or a malformed reply."""

    kind: Literal["step"] = "step"
    thought: str = ""
    calls: list[Call] = Field(default_factory=list)
    answer: str | None = None
    malformed: Malformed | None = None
    reasoning: str | None = None
    """A thinking model's private text. It is stored and never trained on."""
    invented_observation: bool = False
    """True when the model also wrote a tool's result itself. That text was removed."""
    masked: str | None = None
    """Why the student is not trained on this step. The step stays in the run as context."""
    vote: Outcome | None = None
    """What a user's latest vote says of this one reply."""
    approved: bool = False
    """True when a person found the step good in `reactune review`, or wrote it there."""
    by: Role | None = None
    model: str | None = None
    """The model that wrote the step, if the run's origin does not name it."""
    confidence: float | None = None
    """The log-probability of the least likely token in the step's action."""
    cached: str | None = None
    """How the cache matched, if the reply came from there: `exact` or `vector`."""
    usage: Usage | None = None
    seconds: float | None = None
    exchange: Exchange | None = None

    def mask(self, reason: str) -> None:
        """Exclude this step from training. A step that is already masked keeps its reason."""
        self.masked = self.masked or reason


class UserTurn(Record):
    """One message from the user."""

    kind: Literal["user"] = "user"
    text: str
    context: str = ""
    """Passages that the model was shown before the user's text."""
    history: list["Turn"] = Field(default_factory=list)
    """The turns that a task puts before its question. They are context, and no part of the run."""


Turn = Annotated[UserTurn | Step, Field(discriminator="kind")]


class Origin(Record):
    """The source of a run."""

    kind: Literal["model", "reference", "import", "recording", "command"]
    name: str
    """The name of the model, or of the imported file."""
    dialect: str | None = None
    engine: str | None = None
    """The inference server, if the run used an open model."""
    concurrency: int | None = None
    """How many runs were in progress at the same time."""
    file: str | None = None
    line: int | None = None
    id: str | None = None
    """The run's id in the log: the id of its record, trace or session."""


class Trajectory(Record):
    """One run: a conversation between a user and an agent, with its tool calls and outcome."""

    version: Literal[1] = 1
    id: str
    task_id: str | None = None
    """The id of the task that this run attempts."""
    group: str | None = None
    """Runs of one group stay on one side of a split."""
    sample: int = 0
    """The number of this run among the runs of its task, counted from 0."""
    instructions: str = ""
    """The system message, without the tool prompt."""
    tools: list[ToolSpec] = Field(default_factory=list)
    turns: list[Turn]
    outcome: Outcome | None = "unverified"
    """It is null when the infrastructure failed. `error` then says how."""
    error: str | None = None
    checked: str | None = None
    """In an evaluation, this is a hash of the checker and the answer that gave the outcome."""
    judge: str | None = None
    """The model that decided the outcome, if no label or checker did."""
    stopped: Stopped | None = None
    """Why the run ended."""
    started: float | None = None
    """When the run started, in Unix time."""
    seconds: float | None = None
    origin: Origin
    framing: Framing | None = None
    ambiguous: list[str] = Field(default_factory=list)
    """What could not be decided about this run from its recording."""
    warnings: list[str] = Field(default_factory=list)
    output: str | None = None
    """The answer, as the user's own agent printed it."""
    divergence: Json | None = None
    """In a replay, this is the first step that differs from the log (counted from 1), and how."""
    redacted: list[str] = Field(default_factory=list)
    """The kinds of value that curation has replaced. Keys are also replaced on import."""

    @property
    def steps(self) -> list[Step]:
        """Return the model's steps in order, without the user's turns."""
        return [turn for turn in self.turns if turn.kind == "step"]

    @property
    def calls(self) -> list[Call]:
        """Return the tool calls of all steps, in order."""
        return [call for step in self.steps for call in step.calls]

    @property
    def user_texts(self) -> list[str]:
        """Return the text of each user turn in order, with those of a task's history."""
        return [turn.text for turn in with_history(self.turns) if turn.kind == "user"]

    @property
    def conversation_key(self) -> str:
        """Return the identity of the conversation. It is equal where users asked the same."""
        return conversation_key(self.user_texts)

    @property
    def question(self) -> str:
        """Return the text of the first user turn, or an empty string if there is none."""
        return next((turn.text for turn in self.turns if turn.kind == "user"), "")

    @property
    def answer(self) -> str | None:
        """Return the answer that ends the run, or None if the run ends without one."""
        if self.origin.kind == "command":
            return self.output
        if self.turns and isinstance(self.turns[-1], Step):
            return self.turns[-1].answer
        return None

    @property
    def usage(self) -> Usage | None:
        """Return the total usage of the run and its sub-runs, or None if it is not known."""
        return total_usage(step.usage for step in self.replies)

    @property
    def replies(self) -> list[Step]:
        """Return the run's own steps, followed by the steps of its sub-runs."""
        return [*self.steps, *(step for call in self.calls for step in call.delegated)]

    def exchanges(self) -> Iterator[tuple[Json, Json]]:
        """Yield each recorded step's request and reply exactly as they were sent."""
        request: Json = {}
        for step in self.steps:
            if step.exchange:
                request = apply_delta(request, step.exchange.request_delta)
                yield request, step.exchange.reply

    def to_line(self) -> str:
        """Return the stored form: one line of JSON, without fields that have their default."""
        fields = self.model_dump(exclude_defaults=True)
        fields["turns"] = _with_kinds(self.turns, fields["turns"])
        return to_json({"version": self.version, **fields}).decode()


def _with_kinds(turns: Sequence[UserTurn | Step], stored_turns: list[Json]) -> list[Json]:
    """Give each stored turn its `kind`, which was left out because it is a default."""
    result = []
    for turn, stored in zip(turns, stored_turns, strict=True):
        if turn.kind == "user" and turn.history:
            stored["history"] = _with_kinds(turn.history, stored["history"])
        result.append({"kind": turn.kind, **stored})
    return result


def with_history(turns: Iterable[UserTurn | Step]) -> Iterator[UserTurn | Step]:
    """Yield the turns as a model sees them: a task's history comes before its question."""
    for turn in turns:
        if turn.kind == "user":
            yield from turn.history
        yield turn


def breaks_schema(step: Step) -> bool:
    """Return whether a step calls an unknown tool, or has arguments that its tool rejects."""
    return bool(step.malformed and step.malformed.cause in ("unknown_tool", "invalid_arguments"))
