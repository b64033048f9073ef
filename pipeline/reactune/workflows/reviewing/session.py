"""Does what the person at the review page asks for, and returns what the page is to show."""

import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Record, Trajectory
from reactune.curation.reviewed import corrected_step
from reactune.importers.sources import list_recorded_days
from reactune.reporting.review import view
from reactune.store.labels import Correction, Label, LabelFile, Mark, reply_keys
from reactune.workflows.live.evidence import Evidence, saved_trial
from reactune.workflows.reviewing.conversations import (
    CanaryConversations,
    Conversations,
    Listed,
    LoggedConversations,
)
from reactune.workflows.reviewing.pairs import Choice, Pairs, in_shown_order, preference_of
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

Filter = Literal[
    "all", "unlabelled", "good", "bad", "unsure", "judged_bad", "feedback_bad", "judge_differs"
]

_MAX_RESULTS = 50
_SEARCH_SECONDS = 1
"""A search answers after this long, with the place from which to go on."""
_GONE = "That item is no longer under review. Load the page again."
_PAIR_MARKS = {"student": "good", "both": "good", "teacher": "bad", "neither": "bad"}
_JUDGES_MARKS = {"success": "good", "failure": "bad"}


class Show(Record):
    """Asks for one item, or for the next one if it names none."""

    view: Literal["conversations", "pairs"] = "conversations"
    subject: str | None = None


class LabelRequest(Record):
    """Labels a conversation, one of its replies, or a pair."""

    subject: str
    reply: str | None = None
    mark: Mark | None = None
    correction: Correction | None = None
    choice: Choice | None = None


class Search(Record):
    """Asks for the items that hold a text and pass a filter, from the item `start` on."""

    view: Literal["conversations", "pairs"] = "conversations"
    text: str = ""
    only: Filter = "all"
    start: int = Field(default=0, ge=0)


class ReviewSession:
    """Follows the gateway: its canary is shown while there is one, and otherwise the logs."""

    def __init__(
        self, logs: Sequence[Path], config: Config, workdir: str | Path | None, scratch: Path
    ) -> None:
        self._config = config
        self._work = Workdir(config, workdir)
        self._scratch = scratch
        self._labels = LabelFile(config.review.labels)
        self._folder: Path | None = self._work.recording
        if logs:
            self._folder = logs[0] if len(logs) == 1 and logs[0].is_dir() else None
        self._logs = list(logs) or config.logs.files
        if not self._logs and self._folder and list_recorded_days(self._folder):
            self._logs = [self._folder]
        if not self._logs:
            raise InputError(
                "There is nothing to review. Name logs, as in: reactune review traffic"
            )
        self._evidence: Evidence | None = None
        self._compares = False
        self._follow_gateway(ask_judge=True)
        self._conversations()  # Logs are imported now, so that a fault in them stops the command.

    def show(self, request: Show) -> Json:
        """Return an item, or none if all have a label, with the progress of its view."""
        self._follow_gateway()
        source = self._source(request.view)
        subject = request.subject or source.choose()
        item = None
        if subject and isinstance(source, Pairs):
            item = self._show_pair(source, subject)
        elif subject:
            item = view.conversation(subject, _read(source, subject), self._labels)
        progress = source.progress()
        return {"view": request.view, "item": item, "progress": progress}

    def label(self, request: LabelRequest) -> Json:
        """Store a label. After one on a reply the same conversation is shown, else the next."""
        subject = request.subject
        if request.choice:
            pair = Pairs(self._evidence, self._labels).pair(subject)
            if pair is None:
                raise InputError(_GONE)
            preference = preference_of(subject, request.choice)
            replies = reply_keys(pair.run)[-1:]
            self._add(subject, kind="pair", preference=preference, replies=replies)
            return self.show(Show(view="pairs"))
        if not (request.mark or (request.reply and request.correction)):
            raise InputError("Send a mark, a correction or a choice.")
        runs = _read(self._conversations(), subject)
        if request.reply:
            self._label_reply(request, request.reply, runs)
            return self.show(Show(subject=subject))
        replies = [key for run in runs for key in reply_keys(run)[-1:]]
        self._add(subject, kind="conversation", mark=request.mark, replies=replies)
        return self.show(Show())

    def undo(self, _: Record) -> Json:
        """Take back the last label, and show what it was on."""
        if not self._labels.history:
            raise InputError("There is nothing to undo.")
        last = self._labels.history[-1]
        shown = Show(view="pairs" if last.kind == "pair" else "conversations", subject=last.item)
        if self._source(shown.view).read(last.item) is None:
            raise InputError("The last label is on an item that is not under review now.")
        self._labels.add(Label(kind="undo"))
        return self.show(shown)

    def search(self, request: Search) -> Json:
        """Return some `results`, and the `start` from which to get more, if there may be more."""
        source, wanted = self._source(request.view), view.searchable(request.text)
        marks = self._marks(request.view)
        listed = source.listed()
        deadline = time.monotonic() + _SEARCH_SECONDS
        results: list[Json] = []
        for position in range(request.start, len(listed)):
            if len(results) >= _MAX_RESULTS or time.monotonic() > deadline:
                return {"results": results, "start": position}
            each = listed[position]
            mark = marks.get(each.subject)
            if not _passes(request.only, each, mark):
                continue
            runs = source.read(each.subject) or []
            if wanted in view.text_of(runs):
                results.append({"subject": each.subject, "title": view.title(runs), "mark": mark})
        return {"results": results, "start": None}

    def _add(self, item: str, **fields: object) -> None:
        self._labels.add(Label.model_validate({"item": item, "subject": item} | fields))

    def _label_reply(self, request: LabelRequest, reply: str, runs: Sequence[Trajectory]) -> None:
        run = next((run for run in runs if reply in reply_keys(run)), None)
        if run is None:
            raise InputError(_GONE)
        if request.correction:  # This refuses now what training could not use.
            corrected_step(run, reply_keys(run).index(reply), request.correction)
        mark = "bad" if request.correction else request.mark
        self._add(
            request.subject, kind="reply", subject=reply, mark=mark, correction=request.correction
        )

    def _show_pair(self, pairs: Pairs, subject: str) -> Json:
        pair = pairs.pair(subject)
        if pair is None:
            raise InputError(_GONE)
        label = self._labels.latest("pair").get(subject)
        chosen = None
        if label:
            choices = get_args(Choice)
            chosen = next(c for c in choices if preference_of(subject, c) == label.preference)
        return view.pair(subject, pair.run, in_shown_order(subject, pair), chosen)

    def _marks(self, view_name: str) -> dict[str, str | None]:
        """Return the person's mark on each item. For a pair, it is the mark on the student."""
        if view_name == "pairs":
            pairs = self._labels.latest("pair").items()
            return {subject: _PAIR_MARKS.get(str(label.preference)) for subject, label in pairs}
        return {key: label.mark for key, label in self._labels.latest("conversation").items()}

    def _source(self, view_name: str) -> Conversations | Pairs:
        if view_name == "pairs":
            return Pairs(self._evidence, self._labels)
        return self._conversations()

    def _conversations(self) -> Conversations:
        if self._evidence and self._compares:
            return CanaryConversations(self._evidence, self._config, self._labels)
        return self._logged

    @cached_property
    def _logged(self) -> LoggedConversations:
        return LoggedConversations(
            self._logs, self._config, self._labels, self._work.path, self._scratch
        )

    def _follow_gateway(self, *, ask_judge: bool = False) -> None:
        saved = saved_trial(self._folder) if self._folder else None
        if self._folder is None or saved is None:
            return
        route, trial = saved
        self._compares = route.compares
        self._evidence = self._evidence or Evidence(self._config, self._folder, trial)
        self._evidence.refresh(trial)
        if ask_judge and not trial.auto:  # In an automatic trial, the gateway asks.
            self._evidence.opinions.ask_all(self._evidence.cases_for_judge(route))


def _read(source: Conversations | Pairs, subject: str) -> list[Trajectory]:
    runs = source.read(subject)
    if runs is None:
        raise InputError(_GONE)
    return runs


def _passes(only: Filter, item: Listed, mark: str | None) -> bool:
    judges_mark = _JUDGES_MARKS.get(str(item.judged))
    special = {
        "all": True,
        "unlabelled": mark is None,
        "judged_bad": judges_mark == "bad",
        "feedback_bad": item.feedback is False,
        "judge_differs": {mark, judges_mark} == {"good", "bad"},
    }
    return special.get(only, mark == only)
