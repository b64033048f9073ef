"""The file of labels that a person gave in `reactune review`. It is only ever appended to."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Call, Record, Trajectory
from reactune_serve.base.atomic import PRIVATE
from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.base.json_values import Json, loads
from reactune_serve.base.versioned import check_version

Mark = Literal["good", "bad", "unsure"]
Preference = Literal["student", "teacher", "both", "neither"]


class Correction(Record):
    """What a reply should have been: an answer, or calls."""

    answer: str | None = None
    calls: list[Call] = Field(default_factory=list)


class Label(Record):
    """One thing that was done in the review. A later label of a kind and subject replaces it."""

    version: Literal[1] = 1
    kind: Literal["conversation", "reply", "pair", "draw", "undo"]
    """A `draw` says that chance chose a conversation. An `undo` takes back the last label."""
    subject: str = ""
    """A hash that names the conversation, the reply or the pair."""
    replies: list[str] = Field(default_factory=list)
    """The hash of the last reply of each run in a conversation, or of a pair's teacher reply."""
    mark: Mark | None = None
    """What the person said of a conversation or a reply."""
    correction: Correction | None = None
    """What a reply should have been."""
    preference: Preference | None = None
    """Whose reply in a pair is fit to send. One that is merely worse counts as unfit."""
    judge: str | None = None
    """For a draw: a hash of the judge's settings, if its verdicts guided the draw."""
    among: int = 0
    """For a draw: how many conversations there were to draw from."""
    item: str = ""
    """The subject that was on the screen."""
    at: float = Field(default_factory=time.time)
    """When it was done, in Unix time."""


def exchange_key(response_id: str, reply: Json) -> str:
    """Return the hash by which a label names a recorded reply."""
    return fingerprint([response_id, reply])


def reply_keys(run: Trajectory) -> list[str]:
    """Return a hash for each step, which stays the same when a recorded conversation goes on."""
    keys = []
    for index, step in enumerate(run.steps):
        if step.exchange and step.exchange.response_id:
            keys.append(exchange_key(step.exchange.response_id, step.exchange.reply))
        else:
            keys.append(fingerprint([run.id, index]))
    return keys


class LabelFile:
    """The labels in a file, which need not exist. Only one process may add to it at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.draws: dict[str, Label] = {}
        """The draws by their conversation, oldest first."""
        self.history: list[Label] = []
        """The labels that were not undone, oldest first."""
        self._whole_bytes = 0
        self._load()

    def latest(self, kind: str) -> dict[str, Label]:
        """Return the labels of one kind that are in force, by their subject."""
        return {label.subject: label for label in self.history if label.kind == kind}

    def by_reply(self) -> dict[str, list[Label]]:
        """Return the labels that are in force, by the hash of each reply that they concern."""
        labels: dict[str, list[Label]] = {}
        for kind in ("pair", "conversation", "reply"):
            for label in self.latest(kind).values():
                for key in label.replies or [label.subject]:
                    labels.setdefault(key, []).append(label)
        return labels

    def add(self, label: Label) -> None:
        """Append a label. It is on the disk when this returns."""
        fields = label.model_fields_set | {"version", "at"}
        line = label.model_dump_json(include=fields, exclude_none=True).encode()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(PRIVATE)  # A correction may hold private text.
        if self.path.stat().st_size != self._whole_bytes:  # Someone has edited or moved it.
            self._load()
        with self.path.open("r+b") as file:
            file.truncate(self._whole_bytes)  # This drops what a kill or a full disk left.
            file.seek(max(self._whole_bytes - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                line = b"\n" + line
            file.write(line + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self._whole_bytes = file.tell()
        self._remember(label)

    def _load(self) -> None:
        self.draws, self.history, self._whole_bytes = {}, [], 0
        for label in self._read():
            self._remember(label)

    def _remember(self, label: Label) -> None:
        if label.kind == "draw":
            self.draws[label.subject] = label
        elif label.kind != "undo":
            self.history.append(label)
        elif self.history:
            self.history.pop()

    def _read(self) -> Iterator[Label]:
        if not self.path.exists():
            return
        for number, line in enumerate(self.path.read_bytes().splitlines(keepends=True), start=1):
            try:
                text = line.decode("utf-8-sig")
                record = loads(text) if text.strip() else None
            except (ValueError, RecursionError):
                if line.startswith(b"{") and not line.endswith((b"\n", b"\r")):
                    return  # The last line is half written.
                raise self._damaged(number, "this is not a line of JSON in UTF-8") from None
            self._whole_bytes += len(line)
            if record is not None:
                yield self._validate(record, number)

    def _validate(self, record: object, number: int) -> Label:
        if isinstance(record, dict) and "version" in record:
            check_version(record["version"], f"{self.path}:{number}")
        try:
            return Label.model_validate(record)
        except ValidationError as error:
            raise self._damaged(number, first_problem(error)) from None

    def _damaged(self, number: int, problem: str) -> InputError:
        return InputError(
            f"{self.path}:{number}: {problem}. Fix or remove that line, or set review.labels to "
            "another file."
        )
