"""Asks the judge about conversations and pairs of replies, and stores what it says."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from reactune.config.data import JudgeSettings, RedactSettings
from reactune.core.json_values import fingerprint
from reactune.curation.judge import OVER_BUDGET, Judge
from reactune.evaluation.traffic.contents import read_pair, read_runs
from reactune.evaluation.traffic.reading import Conversation, ShadowStep
from reactune.parallel.concurrency import run_concurrently
from reactune.redaction import Redactor
from reactune_serve.base.atomic import PRIVATE
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import meter, note
from reactune_serve.base.versioned import VERSION

FILE = "judged.jsonl"
_FIRST_WAIT_S = 60

Case = Conversation | ShadowStep


def judge_key(settings: JudgeSettings) -> str | None:
    """Return a hash of the settings that decide the judge's verdicts, or None with no judge."""
    if not settings.base_url:
        return None
    parts: list[object] = [settings.model or settings.base_url, settings.criteria]
    if settings.result_chars:  # Without it, the key is the one that stored verdicts have.
        parts.append(settings.result_chars)
    return fingerprint(parts)


class Opinions:
    """The verdicts of one judge on a recording. They are stored in the recording's folder."""

    def __init__(self, folder: Path, settings: JudgeSettings, redact: RedactSettings) -> None:
        self.key = judge_key(settings)
        self.tokens_spent = 0
        self.is_over_budget = False
        self._folder = folder
        self._settings = settings
        self._redact = redact
        self._verdicts: dict[str, str] = {}
        self._failures: dict[str, tuple[float, float]] = {}
        """For each case that got no reply: when to ask again, and how long that wait is."""
        self._bytes_read = 0

    def read(self) -> Mapping[str, str]:
        """Return `success`, `failure` or `unsure` by subject, also as other processes got them."""
        with suppress(FileNotFoundError), (self._folder / FILE).open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                self._bytes_read += len(line)
                with suppress(ValueError, LookupError, TypeError):  # A kill may cut a line.
                    record = orjson.loads(line)
                    if (record["version"], record["judge"]) == (VERSION, self.key):
                        self._verdicts.setdefault(record["subject"], record["verdict"])
        return self._verdicts

    def unjudged(self, cases: Sequence[Case]) -> list[Case]:
        """Return the cases that the judge can still be asked about."""
        if not self.key or self.is_over_budget:
            return []
        now = time.monotonic()
        waiting = {subject for subject, (until, _) in self._failures.items() if until > now}
        done = self.read().keys() | waiting
        return [case for case in cases if case.subject not in done]

    def ask_all(self, cases: Sequence[Case]) -> None:
        """Ask about every case that has no verdict yet, and show the progress."""
        if cases := self.unjudged(cases):
            with meter("judge", len(cases), at_once=self._settings.concurrency) as progress:
                note(asyncio.run(self._ask(cases, progress.advance, None)))

    def ask_for(self, cases: Sequence[Case], seconds: float) -> None:
        """Ask about the cases that have no verdict yet, in order, for so many seconds."""
        if cases := self.unjudged(cases):
            asyncio.run(self._ask(cases, lambda: None, seconds))

    async def _ask(
        self, cases: Sequence[Case], on_done: Callable[[], None], seconds: float | None
    ) -> str:
        judge = Judge(self._settings, Redactor.from_settings(self._redact), self.tokens_spent)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    ask = partial(self._ask_one, judge, on_done)
                    await run_concurrently(ask, cases, self._settings.concurrency)
        finally:
            self.tokens_spent = judge.tokens_spent
            await judge.close()
        return judge.summary()

    async def _ask_one(self, judge: Judge, on_done: Callable[[], None], case: Case) -> None:
        if not self.is_over_budget:
            messages = self._question(judge, case)
            verdict = await judge.decide(messages) if messages else None
            self.is_over_budget = bool(judge.counts[OVER_BUDGET])
            if verdict:
                self._store(case.subject, verdict.name or "unsure")
            elif not self.is_over_budget:
                _, wait_s = self._failures.get(case.subject, (0, _FIRST_WAIT_S))
                self._failures[case.subject] = (time.monotonic() + wait_s, 4 * wait_s)
        on_done()

    def _question(self, judge: Judge, case: Case) -> list[Json] | None:
        if isinstance(case, Conversation):
            runs = read_runs(self._folder, case.places)
            # A session may also hold side calls, such as one for a title.
            return judge.about_run(max(runs, key=lambda run: len(run.steps))) if runs else None
        pair = read_pair(self._folder, case)
        if pair is None or pair.student.answer is None or pair.run.answer is None:
            return None
        return judge.about_pair(pair.run, pair.student.answer)

    def _store(self, subject: str, verdict: str) -> None:
        record = {"version": VERSION, "judge": self.key, "subject": subject, "verdict": verdict}
        path = self._folder / FILE
        path.touch(PRIVATE)
        with path.open("ab", buffering=0) as file:
            file.write(orjson.dumps(record) + b"\n")
