"""The parts of a grammar. It is sent as a *structural tag*: a tree that every engine compiles."""

from reactune.core.json_values import dump
from reactune.dialects.grammar_schemas import grammar_schema
from reactune_serve.base.json_values import Json

_MAX_WHITESPACE = 24
"""The longest run of whitespace between the parts of JSON. It leaves room for indentation."""


def grammar_fields(reply_format: Json | None) -> Json:
    """Return the request fields that force a reply to have this format, or `{}` for None."""
    if reply_format is None:
        return {}
    structural_tag = {"type": "structural_tag", "format": reply_format}
    return {"structured_outputs": {"structural_tag": dump(structural_tag)}}


def exactly(text: str) -> Json:
    """Return the format that allows only `text`, which must not be empty."""
    return {"type": "const_string", "value": text}


def regex(pattern: str) -> Json:
    """Return the format of a pattern that has only sets, groups, alternatives and counts."""
    return {"type": "regex", "pattern": pattern}


def json_value(schema: Json) -> Json:
    """Return the format of JSON that fits `schema`, which is a result of `grammar_schema`."""
    return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _MAX_WHITESPACE}


def ordered_json(schema: Json) -> Json:
    """Return JSON with its keys in the schema's order, or with the required ones first."""
    orders = [grammar_schema(schema), grammar_schema(schema, "required_first")]
    distinct = {dump(order): order for order in orders}
    return one_of([json_value(order) for order in distinct.values()])


def tag(begin: str, content: Json, end: str) -> Json:
    """Return the format of `content` between two texts."""
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def sequence(*elements: Json) -> Json:
    """Return the format of each of `elements` in turn."""
    return {"type": "sequence", "elements": list(elements)}


def one_of(elements: list[Json]) -> Json:
    """Return the format that allows any one of `elements`."""
    if len(elements) == 1:
        return elements[0]
    return {"type": "or", "elements": elements}


def optional(content: Json) -> Json:
    """Return the format that allows `content` or nothing."""
    return {"type": "optional", "content": content}


def repeated(content: Json) -> Json:
    """Return the format that allows `content` once or more."""
    return {"type": "plus", "content": content}
