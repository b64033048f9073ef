"""The interfaces that the gateway is given, because it knows no dialect and no price itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import Usage

PROMPT_CHANGED = "prompt_changed"
"""The reason to escalate a request that no student was trained for."""
TEACHERS_CALL_TYPE = "teachers_call_type"
"""The reason to escalate a known call type that no student learnt, or that is routed past them."""
DOUBTS = ("low_confidence", "unsure_write")
"""The reasons to escalate that depend on a confidence threshold."""
UNGROUNDED = "ungrounded_value"
"""The reason to escalate a step with a value that the student should have copied, but invented."""

Difference = Literal["calls", "wording"]
"""How two steps differ. It is `wording` if both are answers: they may still mean the same."""


@dataclass(frozen=True)
class ReplyCheck:
    """What the escalation rules found in a student's reply."""

    message: Json
    """The student's message as the client is to get it."""
    fault: str | None = None
    """The reason to escalate, if there is one."""
    confidence: float | None = None
    """The log-probability of the least likely token of its action."""
    stuck: bool = False
    """Whether the reply repeats a call that has failed."""
    unusable: str | None = None
    """The reason to escalate in every mode, because no client may get this reply."""
    tools: Sequence[str] = ()
    """The tools that it calls."""


class StudentRequest(Protocol):
    """A client's request, rewritten for the student that knows its prompt."""

    @property
    def model(self) -> str:
        """The name under which that student is served."""

    @property
    def call_type(self) -> str:
        """The name of the request's call type."""

    @property
    def request(self) -> Json:
        """The `messages`, `tools` and any constraint, without the prompt that training dropped."""

    @property
    def run_key(self) -> str:
        """A hash of the call type, its slots and the first user turn. Runs may share one."""

    @property
    def is_first_step(self) -> bool:
        """Whether the request holds no earlier step, and so begins a run."""

    @property
    def early_escalation(self) -> str | None:
        """The reason to escalate without asking the student, such as a tool error just before."""

    @property
    def second_guesses(self) -> int:
        """How many next-best replies to try if the reply is stuck. It is 0 if none can be tried."""

    def check(self, reply: Reply) -> ReplyCheck:
        """Apply the escalation rules to the student's reply."""

    def grounding_fields(self, reply: Reply) -> Json:
        """Return the request fields that force real values in place of invented ones, or `{}`."""

    def difference(self, student: Json, teacher: Json) -> Difference | None:
        """Return how two messages differ, or None if they have the same calls or answer."""

    def with_threshold(self, min_logprob: float | None) -> "StudentRequest":
        """Return the same request, with another threshold for the confidence of its reply."""


class Student(Protocol):
    """A tuned model, with the prompts that it was trained on."""

    @property
    def name(self) -> str:
        """The name under which the student is served."""

    @property
    def call_types(self) -> Sequence[str]:
        """The names of the call types that the student knows."""

    def prepare(self, chat: Json) -> StudentRequest | None:
        """Rewrite a request for this student. Returns None if its prompt or tools are unknown.

        `chat` is the result of `as_chat_with_rules`.
        """

    def explain_refusal(self, chat: Json) -> Json:
        """Return the `reason` why `prepare` gave None, with `call_type` and `detail` if known."""


class StudentLoader(Protocol):
    """Turns the model folders of a route into students."""

    def __call__(
        self, models: Sequence[Path], replicas: Sequence[str], *, must_be_up: bool
    ) -> list[Student]:
        """Open model folders, and raise `ReactuneError` if a replica runs something else."""


class Host(Protocol):
    """Serves students for a route that names no replica."""

    def pin(self, model: Path) -> Path:
        """Return the path of a copy of a model folder that no later training will change."""

    def serve(self, models: Sequence[Path], in_use: Sequence[str]) -> str:
        """Return the base URL of a server that runs `models`. Servers `in_use` keep running."""


class Cache(Protocol):
    """A store of the teacher's replies. It keeps only a hash of `scope`. Both methods may block."""

    def get(self, scope: object, chat: Json) -> tuple[Json, str] | None:
        """Return the stored message and how it matched, or None if nothing matches."""

    def put(self, scope: object, chat: Json, reply: Json) -> None:
        """Store `reply` as the message that answers `chat`."""


class Price(Protocol):
    """Prices the teacher's replies."""

    def __call__(self, model: str, usage: Usage) -> float | None:
        """Return the cost in US dollars, or None for a model without a known price."""
