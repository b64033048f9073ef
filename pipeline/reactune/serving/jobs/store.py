"""Stores each job as one JSON file, which only its owner can read."""

import re
import uuid
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from reactune.core.trajectory import Call, Trajectory
from reactune.tools import human
from reactune_serve.base.atomic import PRIVATE, write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub
from reactune_serve.base.versioned import read_versioned

Status = Literal["running", "waiting", "done", "stopped"]

_ID_LENGTH = 16
_ID_PATTERN = re.compile(f"[0-9a-f]{{{_ID_LENGTH}}}")
_MAX_QUOTED_CHARS = 40


class UnknownJobError(InputError):
    """No job has the given id."""


class Job(BaseModel):
    """A job is one run that is saved at every step, so that it can pause and continue."""

    version: Literal[1] = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:_ID_LENGTH])
    question: str
    data: Json = {}
    """These are the task's fields that the tools read."""
    status: Status = "running"
    run: Trajectory | None = None
    events: list[Json] = []
    """These say what has happened, in order. Events are only ever added."""

    @property
    def open_question(self) -> Call | None:
        """Return the call that waits for a person's reply, if there is one."""
        if not self.run or self.status != "waiting":
            return None
        for call in self.run.calls:
            if call.tool == human.NAME and call.observation is None:
                return call
        return None

    def summary(self) -> Json:
        """Return the job's state as clients see it, without the events."""
        summary: Json = {
            "id": self.id,
            "status": self.status,
            "answer": None,
            "stopped": None,
            "error": None,
            "asks": None,
            "steps": 0,
            "usage": None,
            "seconds": None,
        }
        run = self.run
        if not run:
            return summary
        summary.update(answer=run.answer, steps=len(run.steps), seconds=run.seconds)
        if self.status != "running":  # A resumed run may still hold the reason for its last stop.
            summary.update(stopped=run.stopped, error=run.error)
        if question := self.open_question:
            summary["asks"] = question.arguments["question"]
        if run.usage:
            summary["usage"] = run.usage.model_dump()
        return summary


class JobStore:
    """Reads and writes the jobs in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, job_id: str) -> Path:
        """Return the path of a job's file, which need not exist."""
        return self.folder / f"{job_id}.json"

    def save(self, job: Job) -> None:
        """Replace the job's file atomically. Known API keys are removed from the text."""
        write_text(self.path(job.id), scrub(job.model_dump_json()) + "\n", mode=PRIVATE)

    def load(self, job_id: str) -> Job:
        """Read a job. The id may come from a client, so it is checked before it becomes a path."""
        if not _ID_PATTERN.fullmatch(job_id) or not self.path(job_id).exists():
            raise UnknownJobError(
                f"There is no run {job_id[:_MAX_QUOTED_CHARS]!r} in {self.folder}. Check the id."
            )
        return read_versioned(self.path(job_id), Job, "Delete it, and ask again.")

    def ids(self) -> list[str]:
        """Return the ids of all saved jobs, sorted."""
        return [path.stem for path in sorted(self.folder.glob("*.json"))]
