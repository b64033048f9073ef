"""What the gateway is handed. It knows no dialect and no price itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import Usage

PROMPT_CHANGED = "prompt_changed"
"""The reason to escalate a request that no student was trained for."""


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
    """It repeats a call that has failed."""


class StudentRequest(Protocol):
    """A client's request, rewritten for the student that knows its prompt."""

    @property
    def model(self) -> str:
        """The name under which that student is served."""

    @property
    def request(self) -> Json:
        """`messages` and `tools` without what the student absorbed, and any constraint."""

    @property
    def run_key(self) -> str:
        """The same for every step of a run."""

    @property
    def setback(self) -> str | None:
        """The reason to escalate without asking the student, such as a tool error just before."""

    @property
    def second_guesses(self) -> int:
        """How many next-best replies to try for one that is stuck. 0 if none can be."""

    def check(self, reply: Reply) -> ReplyCheck:
        """Apply the escalation rules to the student's reply."""

    def agrees(self, student: Json, teacher: Json) -> bool:
        """Whether the two messages make the same calls, or give the same answer."""


class Student(Protocol):
    @property
    def name(self) -> str: ...

    def prepare(self, chat: Json) -> StudentRequest | None:
        """None if the request's prompt or tools are not those that the student was trained on."""


class StudentLoader(Protocol):
    def __call__(
        self, models: Sequence[Path], replicas: Sequence[str], *, must_be_up: bool
    ) -> list[Student]:
        """Open model folders, and raise `ReactuneError` if a replica runs something else."""


class Host(Protocol):
    def pin(self, model: Path) -> Path:
        """A copy of a model folder that no later training will change."""

    def serve(self, models: Sequence[Path], in_use: Sequence[str]) -> str:
        """The base URL of a server that runs them, started without stopping those `in_use`."""


class Cache(Protocol):
    """It stores only a hash of `scope`. Both methods may block."""

    def get(self, scope: object, chat: Json) -> tuple[Json, str] | None: ...

    def put(self, scope: object, chat: Json, reply: Json) -> None: ...


class Price(Protocol):
    def __call__(self, model: str, usage: Usage) -> float | None:
        """US dollars, or None for a model without a known price."""
