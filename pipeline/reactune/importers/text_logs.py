"""Cuts a plain text log into one record for each run."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reactune.store.entries import Entry, too_long
from reactune.store.records import NO_LIMIT, bounded_lines
from reactune.store.text import open_text, read_start, undecodable, until_damage

QUESTION = re.compile(r"(?:Question|Query|Task|User|Human|Q|问题|任务|用户) ?\d{0,6}[:：][ \t]*")
ENTERING = re.compile(r"> Entering new ([\w ]{0,128}?) ?chain\.\.\.")
FINISHED = "> Finished chain."
STEP = re.compile(r"^(?:Action|Final Answer) ?\d{0,4}[:：]", re.MULTILINE)

_COLOUR = re.compile(r"\x1b\[[\d;]{0,16}m")
_ENDING = re.compile(r"Final Answer[:：]|Action ?\d{0,4}[:：] ?finish\[|Correct answer:", re.I)
_OPENING = re.compile(r"(?:Thought|Action) ?1?[:：]")
_BANNER = re.compile(r"[#=*-]{5}")


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


def is_text_log(start: str) -> bool:
    return bool(ENTERING.search(start) or STEP.search(uncoloured(start)))


def read_text_log(path: Path, limit: int) -> Iterator[Entry]:
    verbose = bool(ENTERING.search(read_start(path)))
    with open_text(path) as file:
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
        if line and not verbose:  # Only LangChain's colours mean something.
            line = uncoloured(line)
        if splitter.starts_run(line or "-"):
            lead = splitter.lead(held)
            if first:
                yield first - 1, "".join(held) if size <= limit else None
            held, size, first = lead, 0, number + 1
        size += limit + 1 if line is None else len(line)
        if line and first and size <= limit:
            held.append(line)
    if first:
        yield first - 1, "".join(held) if size <= limit else None


class _Questions:
    """A result may quote a question, so one counts only after an ending, a gap or a banner.

    A question without a label is the line before a step that follows an ending and a gap.
    """

    def __init__(self) -> None:
        self._ended = self._after_gap = self._parted = True
        self._last = self._question = ""

    def starts_run(self, line: str) -> bool:
        labelled = bool(QUESTION.match(line.lstrip())) and (self._ended or self._after_gap)
        unlabelled = self._parted and bool(_OPENING.match(line))
        self._question = self._last if unlabelled else ""
        self._ended = bool(_ENDING.match(line)) or (self._ended and not (labelled or unlabelled))
        self._after_gap = not line.strip() or bool(_BANNER.match(line))
        self._parted = self._ended and (self._parted or self._after_gap)
        self._last = line if self._parted and not self._after_gap else ""
        return labelled or unlabelled

    def lead(self, before: list[str]) -> list[str]:
        """The lines that open the run, taken from the end of the one `before`."""
        if self._question:
            del before[-1:]
        return [self._question]


class _Chains:
    """LangChain prints no question, but a script often prints it just before the chain."""

    def __init__(self) -> None:
        self._before = self._last = ""

    def starts_run(self, line: str) -> bool:
        if line.strip():
            self._before, self._last = self._last, line
        entering = ENTERING.search(line)
        return bool(entering and (not entering[1] or "Agent" in entering[1]))

    def lead(self, before: list[str]) -> list[str]:
        return [] if FINISHED in self._before else [self._before]
