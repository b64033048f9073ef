"""Tells whether a program or a person wrote a message that has the user's role."""

import re
from typing import Literal

Sender = Literal["program", "likely_program", "unknown", "likely_person", "person"]

_RESULT_WORDS = (
    r"observations?|returncode|exit ?code|观察(?:结果)?|工具(?:结果|返回|输出)"
    r"|(?:new )?(?:tool|function|execution|command|api|code|action|terminal)[ _]"
    r"(?:results?|outputs?|responses?|logs|\S{1,64} returned)"
)
_RESULT_LABEL = re.compile(
    rf"\s*(?:\W{{0,2}}(?:{_RESULT_WORDS}) ?\d{{0,4}}\W{{0,2}}[:：>]|\[\w[^\n]{{0,999}}\] Result:)",
    re.IGNORECASE,
)
_LIKE_A_RESULT = re.compile(
    r"\s*(?:<[\w-]{1,32}>|```|[\[{]\s*[\[{(\"'\d\]}]|Traceback"
    r"|(?:\w+ ){0,2}(?:results?|output|stdout|stderr)\b[^\n]{0,20}[:：]"
    r"|(?:执行)?结果[:：]|输出[:：])",
    re.IGNORECASE,
)
_SPEECH = re.compile(
    r"[?？]\s*$|^\W{0,3}(?:thanks?|great|perfect|no,? wait|wait|actually|sorry|ok(?:ay)?,|hm+)\b"
    r"|\b(?:please|can you|could you|I (?:meant?|want|need|get|got)|I'[md])\b|谢谢|我想|请帮|不对",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"[A-Z][a-z]*(?: [\w'’,-]+)+[.!]?|[\u4e00-\u9fff][^\n]*")
_OPENING = re.compile(r"\s*(<\w+>|\{\s*\"\w+\"|[^\n:：]{6,60}[:：])")
_MAX_LINE_LENGTH = 300


def starts_as_result(text: str) -> bool:
    """Return whether a text starts with a label that programs put before a result."""
    return bool(_RESULT_LABEL.match(text))


def find_sender(text: str, reply: str, first_question: str) -> Sender:
    """Return who wrote the text that follows `reply`, as far as its wording shows."""
    if reply.rstrip().endswith(("?", "？")):
        return "person"
    if starts_as_result(text):
        return "program"
    opening = _OPENING.match(first_question)
    if opening and text.lstrip().startswith(opening[1]):
        return "person"  # It is the next input of a task with a fixed form.
    lines = text.strip().splitlines() or [""]
    # A person who pastes an error or some code says something before it or after it.
    edges = [line for line in (lines[0], lines[-1]) if len(line) <= _MAX_LINE_LENGTH]
    if any(_SPEECH.search(line) for line in edges if not line.startswith(("{", "[", "<"))):
        return "person"
    if _LIKE_A_RESULT.match(text):
        return "likely_program"
    is_sentence = len(text) <= _MAX_LINE_LENGTH and _SENTENCE.fullmatch(text.strip())
    return "likely_person" if is_sentence else "unknown"
