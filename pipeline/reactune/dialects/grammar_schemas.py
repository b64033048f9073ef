"""Reduces a client's JSON schema to the part that every engine compiles quickly and alike.

What is left out is not lost, because each reply is validated against the whole schema.
"""

import re
from typing import Any

from reactune_serve.base.json_values import Json

_MAX_DEPTH = 16
_MAX_COUNT = 256
"""A grammar grows with each bound on a length, so a larger bound is left to validation."""
_MAX_NUMBER = 10**9
_COPIED = ("type", "enum", "const")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_ONE_SCHEMA = ("items", "additionalProperties")
_SCHEMA_LISTS = {"anyOf": "anyOf", "oneOf": "anyOf", "prefixItems": "prefixItems"}
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")
_LOCAL_REFERENCE = re.compile(r"#(?:/(?:\$defs|definitions)/[\w.-]+)?")
# An anchored pattern with no group, no long repeat, and nothing that could match a quote.
_PLAIN_PATTERN = re.compile(r"\^(?:[\w @#:/+*?\[\]-]|\\[dw.+-]|\{\d\d?(?:,\d?\d?)?\}){1,80}\$")


def grammar_schema(schema: Json, *, required_first: bool = False) -> Json:
    """Return the part of `schema` that goes into a grammar.

    A grammar wants keys in the order of `properties`. `required_first` moves optional ones last.
    """
    return _reduce(schema, required_first, _MAX_DEPTH)


def _reduce(schema: Any, required_first: bool, depth: int) -> Json:
    if not isinstance(schema, dict) or not depth:
        return {}

    def reduce(part: Any) -> Json:
        return _reduce(part, required_first, depth - 1)

    parts = schema.get("allOf")
    if isinstance(parts, list) and len(parts) == 1 and "type" not in schema:
        schema = schema | reduce(parts[0])
    reduced = {keyword: value for keyword, value in schema.items() if _is_kept(keyword, value)}
    for keyword, value in schema.items():
        if keyword in _ONE_SCHEMA:
            reduced[keyword] = value is not False and reduce(value)
        elif keyword in _SCHEMA_LISTS and isinstance(value, list):
            reduced[_SCHEMA_LISTS[keyword]] = [reduce(part) for part in value]
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            reduced[keyword] = {name: reduce(part) for name, part in value.items()}
    if reduced.get("properties"):
        return _with_keys(reduced, schema.get("required"), required_first)
    return _left_open(reduced, schema)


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


def _with_keys(reduced: Json, required: Any, required_first: bool) -> Json:
    """Finish an object that lists its keys. It gets no other key, unless its schema asks for it."""
    reduced.pop("anyOf", None)  # Engines differ on which of the two they obey.
    properties = reduced["properties"]
    wanted = set(map(str, required)) if isinstance(required, list) else set()
    names = list(properties)
    if required_first:
        names.sort(key=lambda name: name not in wanted)
    keys = {
        "properties": {name: properties[name] for name in names},
        "required": [name for name in properties if name in wanted],
    }
    return {"type": "object", "additionalProperties": False} | reduced | keys


def _left_open(reduced: Json, schema: Json) -> Json:
    """Finish a schema that lists no keys. Engines differ on what it allows, so this says it."""
    if "patternProperties" in schema:
        return reduced | {"additionalProperties": {}}
    if reduced.get("type") == "object":
        return {"additionalProperties": {}} | reduced
    return reduced
