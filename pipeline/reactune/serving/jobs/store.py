"""One JSON file a job, which only its owner can read."""

import re
import uuid
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from reactune.core.trajectory import Call, Trajectory
from reactune.tools import human
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub
from reactune_serve.base.versioned import (
    read_versioned,
)

Status = Literal["running", "waiting", "done", "stopped"]


class UnknownJobError(InputError):
    pass


class Job(BaseModel):
    version: Literal[1] = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])
    question: str
    data: Json = {}
    """The task fields that the tools read."""
    status: Status = "running"
    run: Trajectory | None = None
    events: list[Json] = []
    """What has happened, in order. It only grows."""

    @property
    def open_question(self) -> Call | None:
        calls = self.run.calls if self.run and self.status == "waiting" else []
        return next((c for c in calls if c.tool == human.NAME and c.observation is None), None)

    def summary(self) -> Json:
        run, asked = self.run, self.open_question
        ended = None if self.status == "running" else run
        return {
            "id": self.id,
            "status": self.status,
            "answer": run.answer if run else None,
            "stopped": ended.stopped if ended else None,
            "error": ended.error if ended else None,
            "asks": asked.arguments["question"] if asked else None,
            "steps": len(run.steps) if run else 0,
            "usage": run.usage.model_dump() if run and run.usage else None,
            "seconds": run.seconds if run else None,
        }


class Jobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, job_id: str) -> Path:
        return self.folder / f"{job_id}.json"

    def save(self, job: Job) -> None:
        write_text(self.path(job.id), scrub(job.model_dump_json()) + "\n", mode=0o600)

    def load(self, job_id: str) -> Job:
        if not re.fullmatch(r"[0-9a-f]{16}", job_id) or not self.path(job_id).exists():
            raise UnknownJobError(
                f"There is no run {job_id[:40]!r} in {self.folder}. Check the id."
            )
        return read_versioned(self.path(job_id), Job, "Delete it, and ask again.")

    def ids(self) -> list[str]:
        return [path.stem for path in sorted(self.folder.glob("*.json"))]
