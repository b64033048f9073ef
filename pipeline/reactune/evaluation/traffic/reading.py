"""Follows a growing recording, and keeps a few facts about each conversation of a trial."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from reactune.core.json_values import fingerprint
from reactune.evaluation.traffic.days import expand_record, find_day, open_day
from reactune.importers.sources import list_recorded_days
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.cascade import STUDENT_DOWN, STUDENT_REFUSED, STUDENT_SLOW
from reactune_serve.gateway.contracts import PROMPT_CHANGED, TEACHERS_CALL_TYPE
from reactune_serve.gateway.recent import RecentTable
from reactune_serve.gateway.recording import PATTERN
from reactune_serve.gateway.state import Trial
from reactune_serve.protocols.replies import read_reply

MAX_CONVERSATIONS = 20_000
"""So many of a trial's first conversations are kept, and so many of its latest."""
_MAX_WITH_FEEDBACK = 100_000
"""Of those in between, so many are kept that have feedback."""
_MAX_SHADOW_STEPS = 50_000
_BY_DESIGN = ("risky_tool", TEACHERS_CALL_TYPE)
"""These escalations say nothing about how well the student copes."""
_OUTAGES = (STUDENT_DOWN, STUDENT_SLOW)
_BY_REFERENCE = "previous_response_id"
_BEFORE_THE_COMPARISON = "earlier"
_STREAM_HEAD_CHARACTERS = 2000


class Place(NamedTuple):
    """Where a record is in the recording."""

    day: str
    """The name of its file, without `.gz`."""
    offset: int
    line: int


@dataclass(slots=True)
class Conversation:
    """What the evidence needs to know of one conversation."""

    key: str
    """What chose its side. Without a session header, a text agent's equal questions share one."""
    subject: str
    """Its name in the labels and the judge's verdicts."""
    number: int
    """Its position in the trial, counted from 0."""
    started: float
    ended: float
    """When its latest request was answered."""
    sides: set[str] = field(default_factory=set)
    steps: Counter[str] = field(default_factory=Counter)
    """How many of its steps took part in the comparison, by call type."""
    student_steps: int = 0
    needed_teacher: bool = False
    met_outage: bool = False
    has_unknown_prompt: bool = False
    places: list[Place] = field(default_factory=list)
    response_ids: list[str] = field(default_factory=list)
    votes: dict[str, bool] = field(default_factory=dict)
    """The latest feedback on each reply, and under `""` that on the session."""
    voted: float = 0
    """When the latest feedback came."""

    @property
    def side(self) -> str | None:
        """Its side. It has none if a switch moved it, or if no student knew its prompt."""
        return next(iter(self.sides)) if len(self.sides) == 1 and self.steps else None

    @property
    def call_type(self) -> str:
        """The call type of its first step, which no reply can have changed. It needs a side."""
        return next(iter(self.steps))

    @property
    def feedback(self) -> bool | None:
        """Whether all of its feedback is good, or None if it has none."""
        return all(self.votes.values()) if self.votes else None


class ShadowStep(NamedTuple):
    """How the student's unseen reply to one request compared with the teacher's."""

    subject: str
    call_type: str
    conversation: str
    difference: str | None
    would_escalate: str | None
    confidence: float | None
    tools: tuple[str, ...]
    exchange: Place | None
    place: Place


class TrafficReader:
    """Holds the conversations and the shadow steps of a trial. `refresh` reads what is new."""

    def __init__(self, folder: Path, trial: Trial) -> None:
        self.folder = folder
        self.shadow_steps: deque[ShadowStep] = deque(maxlen=_MAX_SHADOW_STEPS)
        self.shadow_outages = 0
        """How many of the latest shadow steps in a row got no reply from the student."""
        self._times = (trial.started, trial.compared_since)
        first_day = time.strftime("%Y-%m-%d", time.gmtime(trial.started))
        self._next = Place(PATTERN.replace("*", first_day), 0, 1)
        self._first: list[Conversation] = []
        self._with_feedback: deque[Conversation] = deque(maxlen=_MAX_WITH_FEEDBACK)
        self._latest: deque[Conversation] = deque()
        self._by_key: dict[str, Conversation] = {}
        self._earlier_keys: RecentTable[bool] = RecentTable(MAX_CONVERSATIONS)
        self._by_response: dict[str, Conversation] = {}
        self._exchanges: RecentTable[Place] = RecentTable(MAX_CONVERSATIONS)
        self._count = 0
        self._inodes: dict[str, int] = {}
        """The files that were read, by their day."""

    def follows(self, trial: Trial) -> bool:
        """Return whether this reader's evidence is still that of `trial`.

        It is not once `forget` has written a day anew, or a day has been deleted as too old.
        """
        for day, inode in self._inodes.items():
            path = find_day(self.folder, day)
            if not path.exists() or path.stat().st_ino != inode:
                return False
        return self._times == (trial.started, trial.compared_since)

    @property
    def conversations(self) -> list[Conversation]:
        """The conversations in the order in which they began."""
        return [*self._first, *self._with_feedback, *self._latest]

    def refresh(self) -> None:
        """Read the records that were added since the last call."""
        for place, line in self._new_lines():
            # `import` reports a damaged record. Here it is only evidence that is missing.
            with suppress(ValueError, LookupError, TypeError):
                record = orjson.loads(line)
                if record["at"] >= self._times[0]:
                    if record.get("conversation") and _needs_bodies(record):
                        record = expand_record(self.folder, place.day, record)
                    self._add(record, place)

    def _new_lines(self) -> Iterator[tuple[Place, bytes]]:
        for path in list_recorded_days(self.folder):
            day = path.name.removesuffix(".gz")
            if day < self._next.day:
                continue
            if day > self._next.day:
                self._next = Place(day, 0, 1)
            self._inodes.setdefault(day, path.stat().st_ino)
            with open_day(self.folder, day) as file:
                file.seek(self._next.offset)
                for line in file:
                    if not line.endswith(b"\n"):  # It is still being written.
                        break
                    place = self._next
                    self._next = Place(day, place.offset + len(line), place.line + 1)
                    yield place, line

    def _add(self, record: Json, place: Place) -> None:
        if record["kind"] == "feedback":
            self._add_feedback(record)
        elif not record.get("conversation"):
            return
        elif record["kind"] == "exchange":
            self._add_exchange(record, place)
        elif "student_reply" in record:
            self._add_shadow(record, place)
            self.shadow_outages = 0
        elif record["result"] in (*_OUTAGES, STUDENT_REFUSED):
            self.shadow_outages += 1

    def _add_exchange(self, record: Json, place: Place) -> None:
        response_id = _response_id(record.get("response", ""))
        if response_id:
            self._exchanges.put(response_id, place)
        if record["at"] < self._times[1]:
            self._earlier_keys.put(record["conversation"], True)
            return
        reason = record.get("escalation", {}).get("reason")
        conversation = self._find(record, reason) or self._open(record)
        conversation.ended = record["at"]
        conversation.places.append(place)
        if response_id:
            conversation.response_ids.append(response_id)
            self._by_response[response_id] = conversation
        conversation.has_unknown_prompt |= reason == PROMPT_CHANGED
        if "side" in record:
            conversation.steps[record["call_type"]] += 1
            conversation.sides.add(record["side"])
            conversation.student_steps += record["served_by"] == "student"
            conversation.needed_teacher |= bool(reason) and reason not in _BY_DESIGN
            conversation.met_outage |= reason in _OUTAGES
        elif reason == _BY_REFERENCE and conversation.steps:  # The teacher takes every such step.
            conversation.steps[conversation.call_type] += 1

    def _find(self, record: Json, reason: str | None) -> Conversation | None:
        if record.get("opens"):
            return None
        if reason == _BY_REFERENCE and "session" not in record:
            return self._by_response.get(orjson.loads(record["request"])[_BY_REFERENCE])
        return self._by_key.get(record["conversation"])

    def _open(self, record: Json) -> Conversation:
        key, at = record["conversation"], record["at"]
        conversation = Conversation(key, fingerprint([key, at]), self._count, at, at)
        if self._earlier_keys.get(key) and not record.get("opens"):
            conversation.sides.add(_BEFORE_THE_COMPARISON)
        self._count += 1
        self._latest.append(conversation)
        self._by_key[key] = conversation
        if len(self._latest) > MAX_CONVERSATIONS:
            self._retire(self._latest.popleft())
        return conversation

    def _retire(self, conversation: Conversation) -> None:
        if self._by_key.get(conversation.key) is conversation:
            del self._by_key[conversation.key]
        for response_id in conversation.response_ids:
            self._by_response.pop(response_id, None)
        conversation.response_ids.clear()
        if conversation.number < MAX_CONVERSATIONS:
            self._first.append(conversation)
        elif conversation.votes:
            conversation.places.clear()
            self._with_feedback.append(conversation)

    def _add_feedback(self, record: Json) -> None:
        response_id = record.get("response_id", "")
        if response_id:
            conversation = self._by_response.get(response_id)
        else:
            conversation = self._by_key.get(record["session"])
        if conversation:
            conversation.votes[response_id] = record["outcome"] == "success"
            conversation.voted = record["at"]

    def _add_shadow(self, record: Json, place: Place) -> None:
        step = ShadowStep(
            subject=fingerprint([record["response_id"], record["at"]]),
            call_type=record["call_type"],
            conversation=record["conversation"],
            difference=record["difference"],
            would_escalate=record["would_escalate"],
            confidence=record["confidence"],
            tools=tuple(record["tools"]),
            exchange=self._exchanges.get(record["response_id"]),
            place=place,
        )
        self.shadow_steps.append(step)


def _needs_bodies(record: Json) -> bool:
    reason = record.get("escalation", {}).get("reason")
    return "response_parts" in record or reason == _BY_REFERENCE


def _response_id(response: str) -> str | None:
    """Return a reply's id. A stream names it in its first events, so the rest is not read."""
    head, end_of_event, _ = response[:_STREAM_HEAD_CHARACTERS].rpartition("\n\n")
    reply = read_reply(head + end_of_event) if head else None
    if not (reply and reply.id):
        reply = read_reply(response)
    return reply.id if reply else None
