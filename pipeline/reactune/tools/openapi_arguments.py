"""Turns the parameters and the body of an OpenAPI operation into a tool's arguments."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reactune.tools.http import Place
from reactune_serve.base.json_values import Json

# Swagger 2 writes a parameter's schema in the parameter itself, next to these keys.
_NON_SCHEMA_KEYS = ("name", "in", "required", "collectionFormat", "allowEmptyValue")
_SEPARATORS = {"csv": ",", "ssv": " ", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}
_JSON_OR_FORM = re.compile(r"json|urlencoded|\*/\*")


class UnsupportedError(ValueError):
    """The operation is valid, but a tool cannot call it."""


class Argument(NamedTuple):
    """Describes one value that the model supplies: where it goes, and what it must look like."""

    place: Place
    schema: Json
    required: bool


def read_arguments(parameters: Iterable[Json], body: Json) -> Iterator[Argument]:
    """Yield an operation's arguments. A header is never one of them.

    The references in `parameters` and `body` must already be expanded.
    """
    for parameter in parameters:
        if parameter["in"] == "body":  # Swagger 2 lists the body as a parameter.
            body = parameter | {"content": {"application/json": parameter}}
        else:
            yield from _parameter_arguments(parameter)
    if body.get("content"):
        yield from _body_arguments(body)


def _parameter_arguments(parameter: Json) -> Iterator[Argument]:
    part = parameter["in"]
    if part == "formData":
        part = "form"
    schema = parameter.get("schema")
    if not schema:
        schema = {key: value for key, value in parameter.items() if key not in _NON_SCHEMA_KEYS}
    if schema.get("type") == "file":
        raise UnsupportedError("it takes a file")
    if part == "query" and "properties" in schema:
        yield from _query_object_arguments(parameter, schema)
    elif part in ("path", "query", "form"):
        if parameter.get("description"):
            schema = schema | {"description": parameter["description"]}
        required = part == "path" or bool(parameter.get("required"))
        yield Argument(Place(part, parameter["name"], _separator(parameter)), schema, required)


def _query_object_arguments(parameter: Json, schema: Json) -> Iterator[Argument]:
    """Yield an argument for each field of an object in the query, such as Spring's Pageable."""
    for name, field in schema["properties"].items():
        query_name = name
        if parameter.get("style") == "deepObject":
            query_name = f"{parameter['name']}[{name}]"
        yield Argument(Place("query", query_name), field, name in schema.get("required", ()))


def _body_arguments(body: Json) -> Iterator[Argument]:
    """Yield an argument for each field of the body, or one for a body that has no fields."""
    media_type = next((kind for kind in body["content"] if _JSON_OR_FORM.search(kind)), None)
    if media_type is None:
        raise UnsupportedError("its body is neither JSON nor a form")
    schema = body["content"][media_type].get("schema", {})
    if "properties" not in schema:
        yield Argument(Place("body", ""), schema, bool(body.get("required")))
    part = "form" if "urlencoded" in media_type else "json"
    for name, field in schema.get("properties", {}).items():
        if not field.get("readOnly"):
            yield Argument(Place(part, name), field, name in schema.get("required", ()))


def _separator(parameter: Json) -> str | None:
    """Return the text that joins a list's items, or None to repeat the parameter for each."""
    if "schema" not in parameter:  # Swagger 2
        return _SEPARATORS.get(parameter.get("collectionFormat", "csv"))
    style = parameter.get("style", "form")
    if parameter.get("explode", style == "form"):
        return None
    return _SEPARATORS.get(style, ",")
