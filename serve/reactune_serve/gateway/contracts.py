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
class Verdict:
    message: Json
    """The student's message as the client is to get it."""
    fault: str | None = None
    confidence: float | None = None
    stuck: bool = False
    """It repeats a call that has failed."""


class Assignment(Protocol):
    """One request, as a student is to be asked it."""

    @property
    def request(self) -> Json:
        """`messages` and `tools` without what the student absorbed, and any constraint."""

    @property
    def run_key(self) -> str:
        """The same for every step of a run."""

    @property
    def caution(self) -> str | None:
        """Why the step is the teacher's whatever the student would say."""

    @property
    def second_guesses(self) -> int:
        """How many next-best replies to try for one that is stuck. 0 if none can be."""

    def judge(self, reply: Reply) -> Verdict: ...

    def agrees(self, student: Json, teacher: Json) -> bool: ...


class Student(Protocol):
    @property
    def name(self) -> str: ...

    def assign(self, chat: Json) -> Assignment | None:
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
