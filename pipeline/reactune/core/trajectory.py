"""One run of an agent, independent of the dialect in which it was written."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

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
    model_config = ConfigDict(extra="forbid")


class ToolSpec(Record):
    name: str
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    """A JSON schema."""
    inferred: bool = False
    """True when the schema was guessed from the calls in a log."""


class Call(Record):
    tool: str
    arguments: Json = Field(default_factory=dict)
    observation: str | None = None
    """The result as the model saw it. None if the call has not run."""
    failed: bool = False
    """The result is an error."""
    id: str | None = None
    """What the provider called it."""
    delegated: list["Step"] = Field(default_factory=list)
    """The steps of its sub-runs, with nothing but their author and usage."""


class Malformed(Record):
    """Why a reply is neither a call nor an answer."""

    cause: Cause
    detail: str
    text: str = ""
    """The reply."""
    feedback: str | None = None
    """What the model was told about it, if the run went on."""


class Exchange(Record):
    """A step's request and reply. `Trajectory.exchanges` gives the request back whole."""

    request_delta: Json
    """How the request differs from the last step's, as `core/delta.py` writes it."""
    reply: Json
    """The message."""
    finish_reason: str | None = None
    path: str = "/v1/chat/completions"
    line: int | None = None
    """Where a recording holds it."""
    response_id: str | None = None
    escalation: Json | None = None
    """Why the gateway gave this step to the teacher, and what the student had said."""


class Framing(Record):
    """Which part of a recorded run's first request is its client's static prompt."""

    messages: int = 0
    """So many leading messages,"""
    head: int = 0
    """so many characters of the next one,"""
    tail: str = ""
    """this end of the last but for those that close it,"""
    closing: int = 0
    """and so many whole messages at the end."""


class Step(Record):
    """One reply of the model: calls, or an answer that ends its turn, or a malformed reply."""

    kind: Literal["step"] = "step"
    thought: str = ""
    calls: list[Call] = Field(default_factory=list)
    answer: str | None = None
    malformed: Malformed | None = None
    reasoning: str | None = None
    """A thinking model's private text. It is stored and never trained on."""
    invented_observation: bool = False
    """The model went on to write a result itself, which was cut off."""
    masked: str | None = None
    """Why this step is context only and no training target."""
    by: Role | None = None
    model: str | None = None
    """Where the run's origin does not name it."""
    confidence: float | None = None
    """The log-probability of the least likely token of its action."""
    cached: str | None = None
    """How the cache matched, if the reply came from there: `exact` or `vector`."""
    usage: Usage | None = None
    seconds: float | None = None
    exchange: Exchange | None = None

    def mask(self, reason: str) -> None:
        """Keep this step as context only. The first reason stands."""
        self.masked = self.masked or reason


class UserTurn(Record):
    kind: Literal["user"] = "user"
    text: str
    context: str = ""
    """Passages that the model was shown before it."""


Turn = Annotated[UserTurn | Step, Field(discriminator="kind")]


class Origin(Record):
    kind: Literal["model", "reference", "import", "recording", "command"]
    name: str
    """The model's name, or the imported file's."""
    dialect: str | None = None
    engine: str | None = None
    """What served an open model."""
    concurrency: int | None = None
    """The runs that were in flight at once."""
    file: str | None = None
    line: int | None = None
    id: str | None = None
    """What the log calls the run: its record's, trace's or session's id."""


class Trajectory(Record):
    version: Literal[1] = 1
    id: str
    task_id: str | None = None
    """The task that it is a run of."""
    group: str | None = None
    """Runs of one group stay on one side of a split."""
    sample: int = 0
    """Which of its task's runs it is."""
    instructions: str = ""
    """The system message, without the tool prompt."""
    tools: list[ToolSpec] = Field(default_factory=list)
    turns: list[Turn]
    outcome: Outcome | None = "unverified"
    """None when the infrastructure failed; `error` then says how."""
    error: str | None = None
    checked: str | None = None
    """In an evaluation: a hash of the checker and the answer that gave the outcome."""
    judge: str | None = None
    """The model whose opinion the outcome is, where no label or checker gave one."""
    stopped: Stopped | None = None
    """Why the run ended."""
    started: float | None = None
    """Unix time."""
    seconds: float | None = None
    origin: Origin
    framing: Framing | None = None
    ambiguous: list[str] = Field(default_factory=list)
    """What the recording left open about this run."""
    warnings: list[str] = Field(default_factory=list)
    output: str | None = None
    """The answer as a user's own agent printed it."""
    divergence: Json | None = None
    """In a replay: the first step that differs from the log's, counted from 1, and how."""
    redacted: list[str] = Field(default_factory=list)
    """The kinds of value that curation has replaced. Keys are also replaced on import."""

    @property
    def steps(self) -> list[Step]:
        return [turn for turn in self.turns if turn.kind == "step"]

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]

    @property
    def user_texts(self) -> list[str]:
        return [turn.text for turn in self.turns if turn.kind == "user"]

    @property
    def question(self) -> str:
        return next((turn.text for turn in self.turns if turn.kind == "user"), "")

    @property
    def answer(self) -> str | None:
        last = self.turns[-1] if self.turns else None
        if self.origin.kind == "command":
            return self.output
        return last.answer if isinstance(last, Step) else None

    @property
    def usage(self) -> Usage | None:
        return total_usage(step.usage for step in self.replies)

    @property
    def replies(self) -> list[Step]:
        """Its steps and those of its sub-runs."""
        return [*self.steps, *(step for call in self.calls for step in call.delegated)]

    def exchanges(self) -> Iterator[tuple[Json, Json]]:
        """Yield each recorded step's request and reply exactly as they crossed the wire."""
        request: Json = {}
        for step in self.steps:
            if step.exchange:
                request = apply_delta(request, step.exchange.request_delta)
                yield request, step.exchange.reply

    def to_line(self) -> str:
        """The stored form: one line of JSON that leaves defaults out."""
        fields = self.model_dump(exclude_defaults=True)
        turns = zip(self.turns, fields["turns"], strict=True)
        fields["turns"] = [{"kind": turn.kind, **stored} for turn, stored in turns]
        return to_json({"version": self.version, **fields}).decode()


def breaks_schema(step: Step) -> bool:
    return bool(step.malformed and step.malformed.cause in ("unknown_tool", "invalid_arguments"))
