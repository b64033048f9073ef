"""Translates vLLM's `structured_outputs` into Lark, the grammar language of llguidance.

It covers the formats that Reactune sends. Text from a request appears only as a JSON string.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from llguidance import regex_to_lark

from reactune_serve.base.json_values import Json

_DEFAULT_WHITESPACE = 24
_ANY_TEXT = "/(?s:.*)/"
_SPECIAL_IN_PATTERN = re.compile(r"[\\.+*?()|\[\]{}^$]")
_DATA_KEYWORDS = ("enum", "const")


def to_lark(reply_format: Json) -> str:
    """Return the grammar for the `format` of a structural tag.

    A malformed format raises `LookupError`, `TypeError`, `ValueError` or `AttributeError`.
    """
    translator = _Translator()
    start = translator.translate(reply_format)
    return "\n".join([f"start: {start}", *translator.rules])


class _Translator:
    """Turns each format into an expression, and collects the rules that those refer to."""

    def __init__(self) -> None:
        self.rules: list[str] = []

    def translate(self, part: Json) -> str:
        translators: dict[str, Callable[[Json], str]] = {
            "json_schema": self._json,
            "const_string": lambda part: _literal(part["value"]),
            "optional": lambda part: f"({self.translate(part['content'])})?",
            "regex": lambda part: f"/{regex_to_lark(part['pattern'])}/",
            "any_text": lambda part: self._text_without(part.get("excludes", [])),
            "sequence": lambda part: " ".join(map(self.translate, part["elements"])),
            "or": lambda part: _one_of(map(self.translate, part["elements"])),
            "plus": lambda part: f"({self.translate(part['content'])})+",
            "tag": self._tag,
            "triggered_tags": self._triggered_tags,
        }
        if part["type"] not in translators:
            raise ValueError(f"the format {part['type']!r} needs vLLM")
        return translators[part["type"]](part)

    def _json(self, part: Json) -> str:
        schema = part["json_schema"]
        if part.get("any_order"):
            schema = _in_any_order(schema)
        most = int(part.get("max_whitespace_cnt") or _DEFAULT_WHITESPACE)
        options = {"whitespace_pattern": f"[ \\t\\r\\n]{{1,{most}}}", "coerce_one_of": True}
        return self._rule("json", f"%json {json.dumps(schema | {'x-guidance': options})}")

    def _tag(self, part: Json) -> str:
        return (
            f"{_literal(part['begin'])} {self.translate(part['content'])} {_literal(part['end'])}"
        )

    def _triggered_tags(self, part: Json) -> str:
        (trigger,) = part["triggers"]
        rests = [tag | {"begin": tag["begin"].removeprefix(trigger)} for tag in part["tags"]]
        rest = self._rule("rest", _one_of(map(self._tag, rests)))
        # A lazy rule ends at the first trigger. Any other would read past it.
        text_and_trigger = self._rule("lead", f"{_ANY_TEXT} {_literal(trigger)}", "[lazy]")
        text = self._text_without([trigger])
        first = f"{text_and_trigger} {rest}"
        if part.get("at_least_one"):
            first = f"{_literal(trigger)} {rest}"
        if not part.get("stop_after_first"):
            first += f" ({text_and_trigger} {rest})* {text}"
        if part.get("at_least_one"):
            return first
        return _one_of([first, text])

    def _text_without(self, excluded: list[str]) -> str:
        conditions = [f"~({_ANY_TEXT} {_literal(text)} {_ANY_TEXT})" for text in excluded]
        return self._rule("TEXT", " & ".join([_ANY_TEXT, *conditions]))

    def _rule(self, kind: str, body: str, attributes: str = "") -> str:
        """Add a rule and return its name. Lark reads a name in capitals as one token of text."""
        name = f"{kind}_{len(self.rules)}"
        self.rules.append(f"{name}{attributes}: {body}")
        return name


def _literal(text: str) -> str:
    if not text:
        return ""
    return json.dumps(str(text), ensure_ascii=False)


def _one_of(expressions: Iterable[str]) -> str:
    return f"({' | '.join(expressions)})"


def _in_any_order(schema: Any) -> Any:
    """Let the keys of each object come in any order. As in vLLM, only their number is checked."""
    if isinstance(schema, list):
        return [_in_any_order(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword == "properties" and isinstance(value, dict):
            result[keyword] = {name: _in_any_order(part) for name, part in value.items()}
        elif keyword not in _DATA_KEYWORDS:
            result[keyword] = _in_any_order(value)
    if not result.get("properties"):
        return result
    # llguidance keeps to the order of `properties`, but to none among `patternProperties`.
    properties = result.pop("properties")
    result["patternProperties"] = {_exactly(name): part for name, part in properties.items()}
    result["minProperties"] = len(result.pop("required", ()))
    return result


def _exactly(name: str) -> str:
    escaped = _SPECIAL_IN_PATTERN.sub(r"\\\g<0>", name)
    return f"^{escaped}$"
