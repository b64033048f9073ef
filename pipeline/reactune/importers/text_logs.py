"""Cuts a plain text log into one record for each run."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reactune.store.entries import Entry, too_long
from reactune.store.records import NO_LIMIT, bounded_lines
from reactune.store.text import open_text, undecodable, until_damage

QUESTION = re.compile(r"(?:Question|问题) ?\d{0,6}[:：][ \t]*")
ENTERING = re.compile(r"> Entering new (\w*) ?chain\.\.\.")
FINISHED = "> Finished chain."
STEP = re.compile(r"^(?:Action|Final Answer) ?\d{0,4}[:：]", re.MULTILINE)

_ENDING = re.compile(r"Final Answer[:：]|Action ?\d{0,4}[:：] ?finish\[|Correct answer:", re.I)
_BANNER = re.compile(r"[#=*-]{5}")


def is_text_log(start: str) -> bool:
    return bool(ENTERING.search(start) or STEP.search(start))


def read_text_log(path: Path, limit: int) -> Iterator[Entry]:
    with open_text(path) as file:
        verbose = bool(ENTERING.search(file.read(1 << 16)))
        file.seek(0)
        lines = until_damage(bounded_lines(file, limit), path)
        for line, text in split_runs(lines, verbose, limit):
            if text is None:
                yield Entry(line, problem=too_long(limit))
            elif undecodable(text) is not None:
                yield Entry(line, problem="this is not UTF-8 text")
            else:
                yield Entry(line, {"text": text})


def runs_in(text: str, verbose: bool) -> Iterator[str]:
    lines = enumerate(text.replace("\r\n", "\n").splitlines(keepends=True))
    return (run for _, run in split_runs(lines, verbose) if run)


def split_runs(
    lines: Iterable[tuple[int, str | None]], verbose: bool, limit: int = NO_LIMIT
) -> Iterator[tuple[int, str | None]]:
    """Each run's first line and its text, which is None if it is too long."""
    splitter, held, size, first = _Chains() if verbose else _Questions(), list[str](), 0, 0
    for number, line in lines:
        if splitter.starts_run(line or "-"):
            if first:
                yield first - 1, "".join(held) if size <= limit else None
            held, size, first = splitter.lead(), 0, number + 1
        size += limit + 1 if line is None else len(line)
        if line and first and size <= limit:
            held.append(line)
    if first:
        yield first - 1, "".join(held) if size <= limit else None


class _Questions:
    """A result may quote a question, so one counts only after an ending, a gap or a banner."""

    def __init__(self) -> None:
        self._ended = self._after_gap = True

    def starts_run(self, line: str) -> bool:
        starts = bool(QUESTION.match(line.lstrip())) and (self._ended or self._after_gap)
        self._ended = bool(_ENDING.match(line)) or (self._ended and not starts)
        self._after_gap = not line.strip() or bool(_BANNER.match(line))
        return starts

    def lead(self) -> list[str]:
        return []


class _Chains:
    """LangChain prints no question, but a script often prints it just before the chain."""

    def __init__(self) -> None:
        self._before = self._last = ""

    def starts_run(self, line: str) -> bool:
        if line.strip():
            self._before, self._last = self._last, line
        entering = ENTERING.search(line)
        return bool(entering and (not entering[1] or "Agent" in entering[1]))

    def lead(self) -> list[str]:
        return [] if FINISHED in self._before else [self._before]
