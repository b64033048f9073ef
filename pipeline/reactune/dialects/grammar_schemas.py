"""Reduces a client's JSON schema to the part that every engine compiles quickly and alike.

What is left out is not lost, because each reply is validated against the whole schema.
"""

import re
from typing import Any, Literal

from reactune_serve.base.json_values import Json

KeyOrder = Literal["listed", "required_first", "any"]

_MAX_DEPTH = 16
_MAX_COUNT = 64
"""A larger bound on a length is left to validation.

A grammar grows with each bound. And vLLM allows no escape, such as a line break, in bounded text.
"""
_MAX_NUMBER = 10**9
_COPIED = ("type", "enum", "const")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_ONE_SCHEMA = ("items", "additionalProperties")
_SCHEMA_LISTS = {"anyOf": "anyOf", "oneOf": "anyOf", "prefixItems": "prefixItems"}
_DEFINITIONS = ("$defs", "definitions")
_LOCAL_REFERENCE = re.compile(r"#(?:/(?:\$defs|definitions)/[\w.-]+)?")
# An anchored pattern with no group, no long repeat, and nothing that could match a quote.
_PLAIN_PATTERN = re.compile(r"\^(?:[\w @#:/+*?\[\]-]|\\[dw.+-]|\{\d\d?(?:,\d?\d?)?\}){1,80}\$")


def grammar_schema(schema: Json, order: KeyOrder = "listed") -> Json:
    """Return the part of `schema` that goes into a grammar with that order of keys."""
    reduced = _reduce(schema, order, _MAX_DEPTH)
    # A reference that leads back to itself before any text would leave the engine no token.
    _drop_leading_references(reduced, "#")
    for keyword in _DEFINITIONS:
        for definition in reduced.get(keyword, {}).values():
            _drop_leading_references(definition, None)
    return reduced


def _reduce(schema: Any, order: KeyOrder, depth: int) -> Json:
    if not isinstance(schema, dict) or not depth:
        return {}

    def reduce(part: Any) -> Json:
        return _reduce(part, order, depth - 1)

    parts = schema.get("allOf")
    if isinstance(parts, list) and len(parts) == 1 and "type" not in schema:
        return reduce(parts[0]) | reduce(schema | {"allOf": None})
    reduced = {keyword: value for keyword, value in schema.items() if _is_kept(keyword, value)}
    if "maxLength" not in reduced:
        reduced.pop("minLength", None)
    for keyword, value in schema.items():
        if keyword in _ONE_SCHEMA:
            reduced[keyword] = value is not False and reduce(value)
        elif keyword in _SCHEMA_LISTS and isinstance(value, list) and value:
            reduced[_SCHEMA_LISTS[keyword]] = [reduce(part) for part in value]
        elif keyword in ("properties", *_DEFINITIONS) and isinstance(value, dict):
            reduced[keyword] = {name: reduce(part) for name, part in value.items()}
    if reduced.get("properties"):
        return _with_keys(reduced, schema.get("required"), order)
    return _left_open(reduced, schema)


def _drop_leading_references(schema: Json, target: str | None) -> None:
    """Remove the references that are inside no object or list: those to `target`, or else all."""
    if target in (None, schema.get("$ref")):
        schema.pop("$ref", None)
    for part in schema.get("anyOf", ()):
        _drop_leading_references(part, target)


def _is_kept(keyword: str, value: Any) -> bool:
    """Return whether a keyword that holds no other schema goes into the grammar as it is."""
    if keyword in _COUNTS:
        return type(value) is int and 0 <= value <= _MAX_COUNT
    if keyword in _BOUNDS:
        return type(value) is int and abs(value) <= _MAX_NUMBER
    if keyword == "$ref":
        return bool(_LOCAL_REFERENCE.fullmatch(str(value)))
    if keyword == "pattern":
        return bool(_PLAIN_PATTERN.fullmatch(str(value)))
    return keyword in _COPIED


def _with_keys(reduced: Json, required: Any, order: KeyOrder) -> Json:
    """Finish an object that lists its keys. It gets no other key, unless its schema asks for it."""
    reduced.pop("anyOf", None)  # Engines differ on which of the two they obey.
    properties = reduced["properties"]
    wanted = set(map(str, required)) if isinstance(required, list) else set()
    names = list(properties)
    if order == "required_first":
        names.sort(key=lambda name: name not in wanted)
    keys = {
        "properties": {name: properties[name] for name in names},
        "required": [name for name in properties if name in wanted],
    }
    result = {"type": "object", "additionalProperties": False} | reduced | keys
    if order == "any" and result["additionalProperties"] is False:
        result["maxProperties"] = len(names)  # Such a grammar would let a key repeat without end.
    return result


def _left_open(reduced: Json, schema: Json) -> Json:
    """Finish a schema that lists no keys. Engines differ on what it allows, so this says it."""
    if "patternProperties" in schema:
        return reduced | {"additionalProperties": {}}
    if reduced.get("type") == "object":
        return {"additionalProperties": {}} | reduced
    if reduced.get("type") == "array":
        return {"items": {}} | reduced
    return reduced
