"""The built-in checkers. They compare numbers as numbers, and Chinese by character."""

import math
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Concatenate

from reactune.core.words import CJK, normalized
from reactune.store.tasks import Task

Checker = Callable[Concatenate[str, Task, ...], bool | None]
"""Says whether an answer to a task is right. None means unknown, and the run is unverified.

A further parameter that is annotated `Trajectory`, or with a `State`, gets the run or its state.
"""

# A dash is a minus sign only if no letter or digit comes before it, so 6-1 has no negative number.
_NUMBER = r"(?:(?<![a-z\d])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_TOKEN = re.compile(rf"({_NUMBER})|[{CJK}]|[^\W\d_{CJK}]+[+#]*")
_ARTICLES = {"a", "an", "the"}


def tokens(text: str) -> list[str]:
    """Split `text` into lower-case words, numbers and Chinese characters, without articles."""
    folded = _fold(text)
    all_tokens = [_normalize_token(match) for match in _TOKEN.finditer(folded)]
    if not all_tokens:  # The whole answer may be a symbol.
        return folded.split()
    without_articles = [token for token in all_tokens if token not in _ARTICLES]
    return without_articles or all_tokens  # The whole answer may be "A".


def numbers(text: str) -> list[float]:
    """Return the numbers in `text`, in order."""
    return [float(number.replace(",", "")) for number in re.findall(_NUMBER, _fold(text))]


def token_f1(answer: str, expected: str) -> float:
    """Return the F1 score of the tokens that two texts share, from 0 to 1."""
    answer_counts = Counter(tokens(answer))
    expected_counts = Counter(tokens(expected))
    shared = (answer_counts & expected_counts).total()
    if not shared:
        return 0.0
    return 2 * shared / (answer_counts.total() + expected_counts.total())


def exact(answer: str, task: Task) -> bool | None:
    """Check for the same words and numbers. Case, punctuation and articles are ignored."""
    if task.answer is None:
        return None
    return tokens(answer) == tokens(task.answer)


def numeric(tolerance: float = 1e-6) -> Checker:
    """Return a checker that compares the answer's last number, within a relative `tolerance`.

    It skips numbers that the answer only repeats from the question.
    """

    def check(answer: str, task: Task) -> bool | None:
        expected_numbers = numbers(task.answer or "")
        if not expected_numbers:
            return None
        expected = expected_numbers[-1]
        from_question = set(numbers(task.question)) - {expected}
        candidates = [number for number in numbers(answer) if number not in from_question]
        if not candidates:
            return False
        return math.isclose(candidates[-1], expected, rel_tol=tolerance)

    return check


def f1(threshold: float = 0.8) -> Checker:
    """Return a checker that passes an answer whose token F1 reaches `threshold`."""

    def check(answer: str, task: Task) -> bool | None:
        if task.answer is None:
            return None
        return token_f1(answer, task.answer) >= threshold

    return check


def _fold(text: str) -> str:
    """Remove differences of case, character width and the form of the minus sign."""
    return normalized("NFKC", text).casefold().replace("−", "-")


def _normalize_token(match: re.Match[str]) -> str:
    """Return a word as it is, and a number in one form: 1,488.210 becomes 1488.21."""
    if not match[1]:
        return match[0]
    number = f"{Decimal(match[1].replace(',', '')):f}"
    if "." in number:
        return number.rstrip("0").rstrip(".")
    return number
