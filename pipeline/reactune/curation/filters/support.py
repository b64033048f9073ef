"""Answers that nothing in the run supports. They teach a student to make things up.

A bare value must be found in what the agent was told. In a sentence, only what is specific must
be: numbers, codes and names. A number may also be rounded, counted or worked out from two others.
"""

import re
from itertools import combinations_with_replacement

from reactune.agent.checkers import numbers
from reactune.core.json_values import dump
from reactune.core.trajectory import Step, Trajectory
from reactune.core.words import fold, has_chinese, terms

_VERDICT = re.compile(
    r"\W*(?:(?:yes|no|true|false|both|neither|none|same|ok(?:ay)?|done|success\w*|unknown)\b"
    r"|[a-j](?:\W*$|[.)])|是|否|不|对|好|已|没|都)"
)
_SENTENCE = re.compile(r"[.!?:](?:\s|$)|[。！？，：]")
_NAME = re.compile(
    r"(?<=[a-z,] )(?!Jan|Feb|Mar[c ]|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec|\w{3,6}day)[A-Z]\w{2,}"
)
_JSON_KEY = re.compile(r'"\w{1,64}"\s?:')
_CODE = re.compile(
    r"(?<![A-Za-z\d])(?=[A-Z\d]{0,16}\d)(?=[A-Z\d]{0,16}[A-Z])[A-Z\d]{5,32}(?![a-z])"
)
_DATE = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d")
_COUNTING = re.compile(r"how many|number of|几|多少[个位名次种]")
_WORKING = re.compile(r"\d[\s$¥%)]{0,3}[-+*/×x÷^][\s$¥(]{1,3}\d|\d[*+×÷^]\d|= ?[$¥]?\d")
_BARE_WORDS, _STEM, _MAX_COUNT, _MAX_OPERANDS, _MAX_CHECKED = 8, 5, 20, 40, 20
_MAX_TEXTS = 200


def unsupported_answer(run: Trajectory) -> None:
    told, after_call = [run.instructions], False
    for turn in run.turns:
        if not isinstance(turn, Step):
            told += [turn.context, turn.text]
        elif turn.answer and after_call:
            recent = [told[0], *told[max(1, len(told) - _MAX_TEXTS) :]]
            if not _supported(turn, recent, run.question):
                turn.mask("unsupported_answer")
        after_call = isinstance(turn, Step) and bool(turn.calls)
        for call in turn.calls if isinstance(turn, Step) else ():
            told += [dump(call.arguments), _readable(call.observation or "")]


def _readable(result: str) -> str:
    if "\\u" not in result:
        return result
    return re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), result)


def _supported(step: Step, told: list[str], question: str) -> bool:
    answer, evidence = _JSON_KEY.sub("", step.answer or "").strip(), fold("\n".join(told))
    if _stands_in(fold(answer), evidence):
        return True
    found = terms(answer)
    bare = len(found) <= _BARE_WORDS and not (_SENTENCE.search(answer) and len(found) > 2)
    if bare and _VERDICT.match(fold(answer)):
        return True
    stated = numbers(_CODE.sub(" ", answer))[:_MAX_CHECKED]
    if stated and not _WORKING.search(f"{step.thought} {answer}"):
        known = numbers(evidence)
        known += [abs(n) for n in known if n < 0] + [float(n) for n in re.findall(r"\d+", evidence)]
        counts = not bare or bool(_COUNTING.search(fold(question)))
        odd = [n for n in stated if not (counts and n <= _MAX_COUNT) and not _derived(n, known)]
        if 2 * len(odd) > len([n for n in stated if n > _MAX_COUNT or not counts]):
            return False
    dates = _DATE.findall(answer)[:_MAX_CHECKED]
    if dates and _DATE.search(evidence) and not any(date in evidence for date in dates):
        return False
    if any(fold(code) not in evidence for code in _CODE.findall(answer)[:_MAX_CHECKED]):
        return False
    if not bare and (stated or _CODE.search(answer) or has_chinese(answer)):
        return True  # Its numbers and codes hold, and a name may be spelt out or translated.
    named = found if bare else {fold(name) for name in _NAME.findall(answer)}
    if not has_chinese(told[-1]):  # The answer may be a translation.
        named = {term for term in named if not has_chinese(term) or term in evidence}
    named = {term for term in named if len(term) > 1 and not term[0].isdigit()}
    named = set(sorted(named)[: 5 * _MAX_CHECKED])
    hits = sum(bool(re.search(rf"(?<![a-z]){re.escape(term[:_STEM])}", evidence)) for term in named)
    return not named or 2 * hits >= len(named) or (not bare and hits > 0)


def _stands_in(answer: str, evidence: str) -> bool:
    at = evidence.find(answer)
    around = evidence[at - 1 : at] + evidence[at + len(answer) : at + len(answer) + 1]
    return at >= 0 and not any(char.isascii() and char.isalnum() for char in around)


def _derived(number: float, known: list[float]) -> bool:
    decimals = len(f"{number:.6f}".rstrip("0").partition(".")[2])
    slack = 0.5 * 10**-decimals + 1e-9
    scaled = (n * scale for n in known for scale in (1, 100, 1e-3, 1e-4, 1e-6, 1e-8, 1e-9) if n)
    if number in known or (number and any(abs(n - abs(number)) <= slack for n in scaled)):
        return True
    operands = list(dict.fromkeys(reversed(known)))[:_MAX_OPERANDS]
    for a, b in combinations_with_replacement(operands, 2):
        exact = (a + b, abs(a - b), a * b, (a + b) / 2)
        ratios = (a / b, b / a, 100 * a / b, 100 * b / a) if a and b and decimals else ()
        if any(abs(value - abs(number)) <= (slack if decimals else 0) for value in exact + ratios):
            return True
    return False
