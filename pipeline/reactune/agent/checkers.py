"""Decide whether an answer is right. Numbers are compared as numbers, Chinese by character."""

import math
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal

from reactune.core.words import CJK, normalized
from reactune.store.tasks import Task

Checker = Callable[[str, Task], bool | None]
"""Takes the answer and its task. None means that it cannot tell, and the run is unverified."""

# A dash is a sign only before a number that no letter or digit precedes, so 6-1 is no negative.
_NUMBER = r"(?:(?<![a-z\d])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_TOKEN = re.compile(rf"({_NUMBER})|[{CJK}]|[^\W\d_{CJK}]+[+#]*")
_ARTICLES = {"a", "an", "the"}


def tokens(text: str) -> list[str]:
    found = [
        f"{Decimal(match[1].replace(',', '')):f}" if match[1] else match[0]
        for match in _TOKEN.finditer(_fold(text))
    ]
    found = [token.rstrip("0").rstrip(".") if "." in token else token for token in found]
    # "A" can be the whole answer, and so can a symbol.
    return [t for t in found if t not in _ARTICLES] or found or _fold(text).split()


def numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in re.findall(_NUMBER, _fold(text))]


def token_f1(answer: str, expected: str) -> float:
    given, wanted = Counter(tokens(answer)), Counter(tokens(expected))
    shared = (given & wanted).total()
    return 2 * shared / (given.total() + wanted.total()) if shared else 0.0


def exact(answer: str, task: Task) -> bool | None:
    """The same words and numbers, whatever the case, punctuation and articles."""
    return None if task.answer is None else tokens(answer) == tokens(task.answer)


def numeric(tolerance: float = 1e-6) -> Checker:
    """The answer's last number, leaving aside those that it repeats from the question."""

    def check(answer: str, task: Task) -> bool | None:
        wanted, given = numbers(task.answer or ""), numbers(answer)
        if not wanted:
            return None
        asked = set(numbers(task.question)) - {wanted[-1]}
        given = [number for number in given if number not in asked]
        return bool(given) and math.isclose(given[-1], wanted[-1], rel_tol=tolerance)

    return check


def f1(threshold: float = 0.8) -> Checker:
    def check(answer: str, task: Task) -> bool | None:
        return None if task.answer is None else token_f1(answer, task.answer) >= threshold

    return check


def _fold(text: str) -> str:
    return normalized("NFKC", text).casefold().replace("−", "-")
