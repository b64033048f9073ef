"""Writes text and regular expressions in GBNF, the grammar language of llama.cpp.

Every character but a letter or a digit is escaped, so no text can become part of the grammar.
A grammar matches bytes and not characters, as `model/gguf/bytewise.py` explains.
"""

import re
from collections.abc import Iterable

from reactune_serve.model.gguf.bytewise import spell_bytes

_QUANTIFIER = r"[*+?]|\{\d+(?:,\d*)?\}"
_REGEX_PART = re.compile(
    rf"(?P<set>\[\^?(?:\\.|[^\]\\])+\])|(?P<count>{_QUANTIFIER})\??|(?P<open>\((?:\?:)?)|\\?.",
    re.DOTALL,
)
_SET_PART = re.compile(r"\\?.", re.DOTALL)
_SHORTHANDS = {r"\d": "0-9", r"\w": "0-9A-Za-z_", r"\s": r"\x20\t\r\n"}
_CONTROL_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t"}


class Rules:
    """Collects the rules of one grammar."""

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}

    def reserve(self) -> str:
        """Return the name of a new rule, which others may refer to before it is defined."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = ""
        return name

    def define(self, name: str, body: str) -> str:
        """Give a rule its body, and return its name."""
        self._bodies[name] = body
        return name

    def add(self, body: str) -> str:
        """Add a rule, and return its name."""
        return self.define(self.reserve(), body)

    def __str__(self) -> str:
        return "".join(f"{name} ::= {body}\n" for name, body in self._bodies.items())


def literal(text: str) -> str:
    """Return the expression that matches exactly `text`."""
    return f'"{_escape(spell_bytes(text))}"'


def one_of(expressions: Iterable[str]) -> str:
    """Return the expression that matches any of `expressions`. There must be at least one."""
    body = " | ".join(expressions)
    if not body:
        raise ValueError("a choice has no alternatives")
    return f"({body})"


def from_regex(pattern: str) -> str:
    """Translate a regular expression that has only sets, groups, alternatives and counts."""
    parts = _REGEX_PART.finditer(pattern.removeprefix("^").removesuffix("$"))
    return f"({' '.join(map(_regex_part, parts)) or literal('')})"


def text_before(rules: Rules, word: str, *, then_word: bool) -> str:
    """Return a rule for any text without `word`. With `then_word`, the word must follow it.

    Each rule stands for how many of the word's first characters the text ends with.
    """
    word = spell_bytes(word)
    states = [rules.reserve() for _ in word]
    for matched, state in enumerate(states):
        steps = {char: _overlap(word[:matched] + char, word) for char in dict.fromkeys(word)}
        steps = {char: overlap for char, overlap in steps.items() if overlap}
        choices = [f"[^{_escape(''.join(steps))}] {states[0]}"]
        for char, overlap in steps.items():
            if overlap < len(word):
                choices.append(f"[{_escape(char)}] {states[overlap]}")
            elif then_word:
                choices.append(f"[{_escape(char)}]")
        if not then_word:
            choices.append(literal(""))
        rules.define(state, " | ".join(choices))
    return states[0]


def _overlap(text: str, word: str) -> int:
    """Return the length of the longest start of `word` that `text` ends with."""
    return max(length for length in range(len(word) + 1) if text.endswith(word[:length]))


def _regex_part(part: re.Match[str]) -> str:
    text = part[0]
    if part["set"]:
        opening = "[^" if text.startswith("[^") else "["
        members = _SET_PART.findall(text[len(opening) : -1])
        return f"{opening}{''.join(map(_set_member, members))}]"
    if part["count"]:
        return part["count"]
    if part["open"]:
        return "("
    if text in (")", "|", "."):
        return text
    if text in _SHORTHANDS:
        return f"[{_SHORTHANDS[text]}]"
    return literal(_character(text))


def _set_member(text: str) -> str:
    if text == "-":  # It makes a range.
        return text
    if not text.isascii():
        raise ValueError(f"{text} in a set of characters needs vLLM")
    return _SHORTHANDS.get(text) or _escape(_character(text))


def _character(text: str) -> str:
    """Return the character that one character of a pattern, or its escape, stands for."""
    if text in _CONTROL_ESCAPES:
        return _CONTROL_ESCAPES[text]
    if len(text) > 1 and text[-1].isalnum():
        raise ValueError(f"the escape {text} needs vLLM")
    return text[-1]


def _escape(spelt: str) -> str:
    return re.sub(r"[^0-9A-Za-z]", lambda char: f"\\x{ord(char[0]):02x}", spelt)
