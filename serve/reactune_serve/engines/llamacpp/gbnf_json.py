"""Translates a JSON schema into GBNF. It covers the keywords that Reactune puts in a grammar."""

import json
import math
from typing import Any

from reactune_serve.base.json_values import Json
from reactune_serve.engines.llamacpp.gbnf_text import Rules, from_regex, literal, one_of

_DEFAULT_WHITESPACE = 24
_MAX_LISTED_INTEGERS = 256
"""A range of at most so many integers is written out. A larger one is left to validation."""
_QUOTE = literal('"')
_CHARACTER = (
    r'[^"\\\x00-\x1f\x80-\xff] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})'
    r" | [\xc2-\xdf] [\x80-\xbf] | [\xe0-\xef] [\x80-\xbf]{2} | [\xf0-\xf4] [\x80-\xbf]{3}"
)
"""One character of a string: ASCII, an escape, or two to four bytes of UTF-8."""
_INTEGER = '"-"? ("0" | [1-9] [0-9]{0,18})'
_SCALARS = {
    "integer": _INTEGER,
    "number": _INTEGER + ' ("." [0-9]{1,18})? ([eE] [+-]? [0-9]{1,3})?',
    "boolean": '"true" | "false"',
    "null": '"null"',
}
_ALL_TYPES = ("object", "array", "string", "number", "boolean", "null")


class JsonTranslator:
    """Translates the `json_schema` format of a structural tag, and adds its rules to `rules`."""

    def __init__(self, rules: Rules, part: Json) -> None:
        self._rules = rules
        self._root: Json = part["json_schema"]
        self._any_order = bool(part.get("any_order"))
        most = int(part.get("max_whitespace_cnt") or _DEFAULT_WHITESPACE)
        self._space = rules.add(rf"[ \t\r\n]{{0,{most}}}")
        self._comma = rules.add(f'{self._space} "," {self._space}')
        self._character = rules.add(_CHARACTER)
        self._references: dict[str, str] = {}
        self._any_value: str | None = None

    def translate(self) -> str:
        """Return the name of the rule for the whole schema."""
        return self._reference("#")

    def _reference(self, target: str) -> str:
        if target not in self._references:
            self._references[target] = self._rules.reserve()
            schema = self._root
            for key in target.split("/")[1:]:
                schema = schema[key]
            self._rules.define(self._references[target], self._value(schema))
        return self._references[target]

    def _value(self, schema: Any) -> str:
        if schema is True or not schema:
            return self._anything()
        if "$ref" in schema:
            return self._reference(schema["$ref"])
        if "const" in schema:
            return _constant(schema["const"])
        if "enum" in schema:
            return one_of(map(_constant, schema["enum"]))
        if "anyOf" in schema:
            return one_of(map(self._value, schema["anyOf"]))
        kinds = schema.get("type", _ALL_TYPES)
        if isinstance(kinds, str):
            kinds = [kinds]
        return self._rules.add(one_of(self._of_type(kind, schema) for kind in kinds))

    def _anything(self) -> str:
        if not self._any_value:
            self._any_value = self._rules.reserve()
            body = one_of(self._of_type(kind, {}) for kind in _ALL_TYPES)
            self._rules.define(self._any_value, body)
        return self._any_value

    def _of_type(self, kind: str, schema: Json) -> str:
        if kind == "object":
            return self._enclose("{", self._members(schema), "}")
        if kind == "array":
            return self._enclose("[", self._items(schema), "]")
        if kind == "string":
            return self._string(schema)
        if kind == "integer" and (integers := _listed_integers(schema)) is not None:
            return one_of(map(_constant, integers))
        return f"({_SCALARS[kind]})"

    def _enclose(self, opening: str, contents: tuple[str, bool], closing: str) -> str:
        """Put brackets around `contents`: an expression, and whether it may be left out."""
        expression, may_be_empty = contents
        inside = ""
        if expression:
            inside = f"({expression} {self._space})" + "?" * may_be_empty
        return f"{literal(opening)} {self._space} {inside} {literal(closing)}"

    def _string(self, schema: Json) -> str:
        if "pattern" in schema and schema["pattern"].isascii():
            return f"{_QUOTE} {from_regex(schema['pattern'])} {_QUOTE}"
        count = _count(schema.get("minLength", 0), schema.get("maxLength"))
        return f"{_QUOTE} {self._character}{count} {_QUOTE}"

    def _list_of(self, item: str, least: int, most: int | None) -> tuple[str, bool]:
        """Return from `least` to `most` of `item`, with commas between them."""
        if most == 0:
            return "", True
        if most == 1:
            return item, not least
        count = _count(max(least - 1, 0), most and most - 1)
        return f"{item} ({self._comma} {item}){count}", not least

    def _items(self, schema: Json) -> tuple[str, bool]:
        other = schema.get("items", True)
        if first := schema.get("prefixItems"):
            listed = f" {self._comma} ".join(map(self._value, first))
            if other is not False and schema.get("maxItems") != len(first):
                listed += f" ({self._comma} {self._value(other)})*"
            return listed, False
        if other is False:
            return "", True
        item = self._rules.add(self._value(other))
        return self._list_of(item, schema.get("minItems", 0), schema.get("maxItems"))

    def _member(self, key: str, schema: Any) -> str:
        return self._rules.add(f'{key} {self._space} ":" {self._space} {self._value(schema)}')

    def _members(self, schema: Json) -> tuple[str, bool]:
        required = set(schema.get("required", ()))
        members = [
            (self._member(_constant(name), part), name in required)
            for name, part in schema.get("properties", {}).items()
        ]
        others = schema.get("additionalProperties", True)
        if self._any_order and members:  # As in vLLM, only the number of keys is checked.
            choices = [member for member, _ in members]
            if others is not False:
                choices.append(self._member(self._string({}), others))
            any_member = self._rules.add(one_of(choices))
            return self._list_of(any_member, len(required), schema.get("maxProperties"))
        if others is not False:
            other_members, _ = self._list_of(self._member(self._string({}), others), 1, None)
            members.append((self._rules.add(other_members), False))
        return self._in_order(members)

    def _in_order(self, members: list[tuple[str, bool]]) -> tuple[str, bool]:
        """Join `members`, which are pairs of a rule and whether it is required."""
        # `whole` matches the members from here on, and `rest` does so after an earlier member.
        whole, rest, may_be_empty = "", "", True
        for member, is_required in reversed(members):
            from_here = f"{member} {rest}"
            if whole and not is_required:
                from_here += f" | {whole}"
            whole = self._rules.add(from_here)
            optional = "?" * (not is_required)
            rest = self._rules.add(f"({self._comma} {member}){optional} {rest}")
            may_be_empty &= not is_required
        return whole, may_be_empty


def _constant(value: Any) -> str:
    return literal(json.dumps(value, ensure_ascii=False))


def _count(least: int, most: int | None) -> str:
    if most is None:
        return f"{{{least},}}"
    if most < least:
        raise ValueError(f"no length is at least {least} and at most {most}")
    return f"{{{least},{most}}}"


def _listed_integers(schema: Json) -> range | None:
    """Return the integers that a schema allows, or None if they are too many to list."""
    lowest = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + 1)
    highest = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - 1)
    if highest - lowest >= _MAX_LISTED_INTEGERS:
        return None
    return range(lowest, highest + 1)
