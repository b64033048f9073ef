"""Cuts a plain text log, ReAct's or LangChain's, into one record for each run."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reactune.store.entries import Entry, too_long
from reactune.store.records import NO_LIMIT, bounded_lines
from reactune.store.text import explain_gzip_errors, open_text, read_start, undecodable

QUESTION_LABEL = re.compile(
    r"(?:Question|Query|Task|User|Human|Q|问题|任务|用户) ?\d{0,6}[:：][ \t]*"
)
STEP_LABEL = re.compile(r"^(?:Action|Final Answer) ?\d{0,4}[:：]", re.MULTILINE)
CHAIN_START = re.compile(r"> Entering new ([\w ]{0,128}?) ?chain\.\.\.")
CHAIN_END = "> Finished chain."

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]{0,16}m")
_RUN_END = re.compile(r"Final Answer[:：]|Action ?\d{0,4}[:：] ?finish\[|Correct answer:", re.I)
_FIRST_STEP = re.compile(r"(?:Thought|Action) ?1?[:：]")
_BANNER = re.compile(r"[#=*-]{5}")
_ORDINARY_LINE = "-"
"""Stands for a line that cannot be inspected. It starts no run and is no gap."""


def strip_colours(text: str) -> str:
    """Return the text without a terminal's colour codes."""
    return _COLOUR_CODE.sub("", text)


def is_text_log(start: str) -> bool:
    """Return whether the start of a file shows a LangChain chain or a ReAct step."""
    return bool(CHAIN_START.search(start) or STEP_LABEL.search(strip_colours(start)))


def read_text_log(path: Path, max_size: int) -> Iterator[Entry]:
    """Yield a record `{"text": ...}` for each run in a file, or why the run cannot be read."""
    is_langchain = bool(CHAIN_START.search(read_start(path)))
    with open_text(path) as file:
        lines = explain_gzip_errors(bounded_lines(file, max_size), path)
        for line_number, text in _split_lines(lines, is_langchain, max_size):
            if text is None:
                yield Entry(line_number, problem=too_long(max_size))
            elif undecodable(text) is not None:
                yield Entry(line_number, problem="this is not UTF-8 text")
            else:
                yield Entry(line_number, {"text": text})


def split_text(text: str, is_langchain: bool) -> Iterator[str]:
    """Yield the text of each run in a log that is already in memory."""
    lines = enumerate(text.replace("\r\n", "\n").splitlines(keepends=True))
    return (run for _, run in _split_lines(lines, is_langchain, NO_LIMIT) if run)


def _split_lines(
    lines: Iterable[tuple[int, str | None]], is_langchain: bool, max_size: int
) -> Iterator[tuple[int, str | None]]:
    """Yield each run's first line number and its text. None is a line or run that is too long."""
    splitter = _LangChainSplitter() if is_langchain else _ReactSplitter()
    first_number: int | None = None  # None until the first run has started.
    run_lines: list[str] = []
    size = 0

    def join_run() -> str | None:
        if size > max_size:
            return None
        return "".join(run_lines)

    for number, line in lines:
        if line and not is_langchain:  # Only LangChain's colours mean something.
            line = strip_colours(line)
        if splitter.starts_run(line or _ORDINARY_LINE):
            opening_lines = splitter.take_opening_lines(run_lines)
            if first_number is not None:
                yield first_number, join_run()
            first_number, run_lines, size = number, opening_lines, 0
        if line is None:
            size = max_size + 1
        else:
            size += len(line)
        if line and first_number is not None and size <= max_size:
            run_lines.append(line)
    if first_number is not None:
        yield first_number, join_run()


class _ReactSplitter:
    """Finds where each run starts in ReAct text, one line at a time.

    A result may quote a question. So a labelled question starts a run only if the run before it has
    ended, or if it follows a *gap*: a blank line or a banner. A question without a label is the
    line before a first step, where that step comes after the end of a run and a gap.
    """

    def __init__(self) -> None:
        self._run_has_ended = True
        self._follows_gap = True
        self._is_between_runs = True
        """Whether a run has ended, and there has been a gap since."""
        self._possible_question = ""
        self._unlabelled_question = ""

    def starts_run(self, line: str) -> bool:
        """Take the next line, and return whether a new run starts at it."""
        may_start = self._run_has_ended or self._follows_gap
        has_label = may_start and bool(QUESTION_LABEL.match(line.lstrip()))
        is_first_step = self._is_between_runs and bool(_FIRST_STEP.match(line))
        is_start = has_label or is_first_step
        self._unlabelled_question = self._possible_question if is_first_step else ""

        if _RUN_END.match(line):
            self._run_has_ended = True
        elif is_start:
            self._run_has_ended = False
        is_gap = not line.strip() or bool(_BANNER.match(line))
        self._follows_gap = is_gap
        self._is_between_runs = self._run_has_ended and (self._is_between_runs or is_gap)
        self._possible_question = line if self._is_between_runs and not is_gap else ""
        return is_start

    def take_opening_lines(self, previous_run: list[str]) -> list[str]:
        """Return the new run's unlabelled question, and remove it from the previous run's lines."""
        if not self._unlabelled_question:
            return []
        del previous_run[-1:]
        return [self._unlabelled_question]


class _LangChainSplitter:
    """Finds where each agent's chain starts in LangChain's output, one line at a time."""

    def __init__(self) -> None:
        self._previous_line = ""
        self._current_line = ""

    def starts_run(self, line: str) -> bool:
        """Take the next line, and return whether it starts an agent's chain or an unnamed one."""
        if line.strip():
            self._previous_line, self._current_line = self._current_line, line
        start = CHAIN_START.search(line)
        if start is None:
            return False
        chain_name = start[1]
        return not chain_name or "Agent" in chain_name

    def take_opening_lines(self, previous_run: list[str]) -> list[str]:
        """Return the line before the chain, where a script often prints the question."""
        if CHAIN_END in self._previous_line:
            return []
        return [self._previous_line]
