"""A filter for answers that nothing in the run supports. They teach a student to invent facts.

The *evidence* is all that stands before the answer: the instructions, the user's turns, and the
arguments and results of the calls.

A *bare value* is a short answer that is not a sentence. It must be found in the evidence. In a
sentence, only the specific parts must be found: numbers, dates, codes and names. A number may also
be rounded, counted, or calculated from two others.

An answer in JSON is judged by its values. Several values are judged as a sentence is, because some
of them may be flags or categories that the reply format defines.
"""

import re
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

from reactune.agent.checkers import numbers
from reactune.core.json_values import dump
from reactune.core.trajectory import Step, Trajectory, with_history
from reactune.core.words import fold, has_chinese, terms
from reactune_serve.base.json_values import loads

# Yes, no, done, or the letter of an option. No tool result needs to contain such an answer.
_CHOICE = re.compile(
    r"\W*(?:(?:yes|no|true|false|both|neither|none|same|ok(?:ay)?|done|success\w*|unknown)\b"
    r"|[a-j](?:\W*$|[.)])|是|否|不|对|好|已|没|都)"
)
_SENTENCE_PUNCTUATION = re.compile(r"[.!?:][\"'”’)*]{0,2}(?:\s|$)|[。！？，：]")
# A few words that report something, such as "Nothing was found." or "Message sent".
_SHORT_SENTENCE = re.compile(
    r"^(?:It|There|Nothing|Your|I|We) [a-z].*[.!]$|^[A-Z][a-z]+ (?:[a-z]+ed|sent|set|done)[.!]?$"
    r"|\d.{0,3}[哦呢啊的了吧亲][。！~]?$"
)
# A capitalised word inside a sentence, other than a month or a weekday.
_NAME = re.compile(
    r"(?<=[a-z,] )(?!Jan|Feb|Mar[c ]|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec|\w{3,6}day)[A-Z]\w{2,}"
)
_JSON_KEY = re.compile(r'"\w{1,64}"\s?:')
_JSON_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
# A mix of capital letters and digits, such as the booking code ZX81QK.
_CODE = re.compile(
    r"(?<![A-Za-z\d])(?=[A-Z\d]{0,16}\d)(?=[A-Z\d]{0,16}[A-Z])[A-Z\d]{5,32}(?![a-z])"
)
_DATE = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d")
_DIGITS = re.compile(r"\d+")
_ASKS_FOR_COUNT = re.compile(r"how many|number of|几|多少[个位名次种]")
_ARITHMETIC = re.compile(r"\d[\s$¥%)]{0,3}[-+*/×x÷^][\s$¥(]{1,3}\d|\d[*+×÷^]\d|= ?[$¥]?\d")

_MAX_BARE_TERMS = 8
_MIN_SENTENCE_TERMS = 3
_STEM_CHARS = 5
"""Only the start of a word is looked for, so that its other forms match too."""
_MAX_COUNT = 20
"""The agent may have got a number up to this by counting."""
_SCALES = (1, 100, 1e-3, 1e-4, 1e-6, 1e-8, 1e-9)
"""A number may be restated as a percentage, or in thousands, 万, millions, 亿 or billions."""
_FLOAT_ERROR = 1e-9

# These limits keep the work small for a very long run or answer.
_MAX_EVIDENCE_TEXTS = 200
_MAX_OPERANDS = 40
_MAX_VALUES = 20
_MAX_NAMES = 100


def unsupported_answer(run: Trajectory) -> None:
    """Mask each answer that follows a tool call and states something that the evidence lacks."""
    texts: list[str] = []
    question = ""
    follows_call = False
    for turn in with_history(run.turns):
        if not isinstance(turn, Step):
            texts += [turn.context, turn.text]
            question = turn.text
            follows_call = False
            continue
        if turn.answer and follows_call and not turn.approved:
            evidence_texts = [run.instructions, *texts[-_MAX_EVIDENCE_TEXTS:]]
            if not _is_supported(turn, evidence_texts, f"{run.question}\n{question}"):
                turn.mask("unsupported_answer")
        follows_call = bool(turn.calls)
        for call in turn.calls:
            texts += [dump(call.arguments), _decode_json_escapes(call.observation or "")]


def _decode_json_escapes(result: str) -> str:
    if "\\u" not in result:
        return result
    return _JSON_ESCAPE.sub(lambda match: chr(int(match[1], 16)), result)


def _read_answer(answer: str) -> tuple[str, bool]:
    """Return the text that an answer states, and whether it is a JSON object of several values."""
    body = answer.strip().removeprefix("```json").strip("`\n ")
    try:
        parsed = loads(body) if body.startswith(("{", "[")) else None
        values = list(_list_values(parsed))
    except (ValueError, RecursionError):
        parsed = None
    if parsed is None:
        return _JSON_KEY.sub("", answer).strip(), False
    stated = [str(value) for value in values if not isinstance(value, bool | None)]
    return "\n".join(stated), "{" in body and len(values) > 1


def _list_values(value: Any) -> Iterator[object]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _list_values(item)
    else:
        yield value


def _is_supported(step: Step, evidence_texts: list[str], question: str) -> bool:
    answer, has_several_values = _read_answer(step.answer or "")
    evidence = fold("\n".join(evidence_texts))
    if _appears_whole(fold(answer), evidence):
        return True

    answer_terms = terms(answer)
    is_bare = not has_several_values and _is_bare_value(answer, answer_terms)
    if is_bare and _CHOICE.match(fold(answer)):
        return True

    stated_numbers = numbers(_CODE.sub(" ", answer))[:_MAX_VALUES]
    # A step that shows its arithmetic may arrive at any number.
    if stated_numbers and not _ARITHMETIC.search(f"{step.thought} {answer}"):
        may_be_counts = not is_bare or bool(_ASKS_FOR_COUNT.search(fold(question)))
        if not _numbers_are_supported(stated_numbers, evidence, may_be_counts):
            return False
    if not _dates_are_supported(answer, evidence) or not _codes_are_supported(answer, evidence):
        return False

    if is_bare:
        names = answer_terms
    elif stated_numbers or _CODE.search(answer) or has_chinese(answer):
        return True  # Its numbers and codes are right, and a name may be spelt out or translated.
    else:
        names = {fold(name) for name in _NAME.findall(answer)}
    if not has_chinese(evidence_texts[-1]):  # A Chinese answer may translate the last result.
        names = {name for name in names if not has_chinese(name) or name in evidence}
    return _names_are_supported(names, evidence, is_bare)


def _appears_whole(answer: str, evidence: str) -> bool:
    """Return whether the answer's first match in the evidence is not part of a longer word."""
    start = evidence.find(answer)
    if start < 0:
        return False
    end = start + len(answer)
    neighbours = evidence[start - 1 : start] + evidence[end : end + 1]
    return not any(char.isascii() and char.isalnum() for char in neighbours)


def _is_bare_value(answer: str, answer_terms: set[str]) -> bool:
    if len(answer_terms) > _MAX_BARE_TERMS:
        return False
    if _SHORT_SENTENCE.search(answer):
        return False
    return len(answer_terms) < _MIN_SENTENCE_TERMS or not _SENTENCE_PUNCTUATION.search(answer)


def _numbers_are_supported(stated: list[float], evidence: str, may_be_counts: bool) -> bool:
    """Return whether at least half of the stated numbers follow from the evidence."""
    known = numbers(evidence)
    known += [abs(number) for number in known if number < 0]
    known += [float(digits) for digits in _DIGITS.findall(evidence)]
    if may_be_counts:
        stated = [number for number in stated if number > _MAX_COUNT]
    unexplained = [number for number in stated if not _follows_from(number, known)]
    return 2 * len(unexplained) <= len(stated)


def _follows_from(number: float, known: list[float]) -> bool:
    """Return whether `number` is known, is a known one rounded, or is calculated from two."""
    if number in known:
        return True
    decimals = len(f"{number:.6f}".rstrip("0").partition(".")[2])
    rounding_error = 0.5 * 10**-decimals + _FLOAT_ERROR
    magnitude = abs(number)
    scaled = (value * scale for value in known if value for scale in _SCALES)
    if number and any(abs(value - magnitude) <= rounding_error for value in scaled):
        return True

    # Too many calculations come close to a whole number by chance, so that must match exactly.
    tolerance = rounding_error if decimals else 0
    latest_first = list(dict.fromkeys(reversed(known)))
    for a, b in combinations_with_replacement(latest_first[:_MAX_OPERANDS], 2):
        results = [a + b, abs(a - b), a * b, (a + b) / 2]
        if a and b and decimals:
            results += [a / b, b / a, 100 * a / b, 100 * b / a]
        if any(abs(result - magnitude) <= tolerance for result in results):
            return True
    return False


def _dates_are_supported(answer: str, evidence: str) -> bool:
    """Return False if both texts have ISO dates, and none of the answer's is in the evidence."""
    dates = _DATE.findall(answer)[:_MAX_VALUES]
    if not dates or not _DATE.search(evidence):
        return True
    return any(date in evidence for date in dates)


def _codes_are_supported(answer: str, evidence: str) -> bool:
    return all(fold(code) in evidence for code in _CODE.findall(answer)[:_MAX_VALUES])


def _names_are_supported(names: set[str], evidence: str, is_bare: bool) -> bool:
    """Return whether the evidence has half the words of a bare value, or one name of a sentence."""
    checked = sorted(name for name in names if len(name) > 1 and not name[0].isdigit())[:_MAX_NAMES]
    if not checked:
        return True
    found = [name for name in checked if _has_word_with_stem(evidence, name[:_STEM_CHARS])]
    if is_bare:
        return 2 * len(found) >= len(checked)
    return bool(found)


def _has_word_with_stem(text: str, stem: str) -> bool:
    return bool(re.search(rf"(?<![a-z]){re.escape(stem)}", text))
