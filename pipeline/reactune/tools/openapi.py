"""Reads the operations of an OpenAPI 3 or Swagger 2 file as tools."""

import json
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import count
from pathlib import Path

import yaml

from reactune.config.agent import OpenApiSettings
from reactune.dialects.messages import UNREADABLE
from reactune.dialects.schemas import read_tools
from reactune.store.text import read_text
from reactune.tools.http import HttpTool, Place
from reactune.tools.references import expand_references
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import read_key

_METHODS = ("get", "post", "put", "patch", "delete")
_SAFE_PATH = re.compile(r"(?:/(?!\.\.?(?:/|$))[^/?#\\%]*)+")
_OF_A_PARAMETER = ("name", "in", "required", "collectionFormat", "allowEmptyValue")
_SEPARATORS = {"csv": ",", "ssv": " ", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}


class _UnsupportedError(ValueError):
    """The operation is sound, but no tool can call it."""


def openapi_tools(service: OpenApiSettings, folder: Path) -> list[HttpTool]:
    path = folder / service.file.expanduser()
    document, tools, missing = _load(path), dict[str, HttpTool](), set(service.operations)
    if service.api_key_env:
        read_key(service.api_key_env)  # From now on it is kept out of all that is stored.
    for route, item in document["paths"].items():
        for method in (method for method in _METHODS if isinstance(item, dict) and method in item):
            try:
                given = str(item[method].get("operationId", ""))
                name = _name(given, method, route, tools)
                if not service.operations or {given, name} & {*service.operations}:
                    tools[name] = _tool(name, service, document, route, method)
                    missing -= {given, name}
            except UNREADABLE as error:
                problem = f"{path}: {method.upper()} {route} cannot be a tool ({error})."
                if service.operations or not isinstance(error, _UnsupportedError):
                    raise InputError(
                        f"{problem} Fix it, or list the others in `operations`."
                    ) from None
                _note_once(f"{problem} Skipped.")
    if missing:
        raise InputError(f"{path} has no operation {min(missing)}. Use its operationId.")
    if not tools:
        raise InputError(f"{path} has no operation. Export the service's OpenAPI file again.")
    return list(tools.values())


def _name(given: str, method: str, route: str, taken: Collection[str]) -> str:
    """Providers take up to 64 ASCII letters, digits, hyphens and underscores."""
    text = given if given and given.isascii() else f"{method} {route}"
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_")[:60]
    return next(name for n in count(1) if (name := f"{stem}_{n}" if n > 1 else stem) not in taken)


_note_once = cache(note)


def _load(path: Path) -> Json:
    text = read_text(path)
    try:
        loaded = json.loads(text) if text.lstrip().startswith("{") else yaml.safe_load(text)
        document = json.loads(json.dumps(loaded, default=str))  # YAML has dates.
    except (ValueError, yaml.YAMLError, RecursionError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else getattr(error, "lineno", 1)
        raise InputError(f"{path}:{line}: this is not valid JSON or YAML. Fix that line.") from None
    if not isinstance(document, dict) or not isinstance(document.get("paths"), dict):
        raise InputError(f"{path}:1: this has no `paths`. Give the service's OpenAPI file.")
    return document


def _tool(name: str, service: OpenApiSettings, document: Json, route: str, method: str) -> HttpTool:
    if not _SAFE_PATH.fullmatch(route):
        raise ValueError("its path could lead away from the base URL")
    item = document["paths"][route]
    operation = item[method]
    given = [*item.get("parameters", ()), *operation.get("parameters", ())]
    parameters = {(p["in"], p["name"]): p for p in expand_references(given, document)}
    properties, places, required = Json(), dict[str, Place](), list[str]()
    body = expand_references(operation.get("requestBody", {}), document)
    for (where, key), each in parameters.items():
        is_key = service.api_key_env and key.lower() == service.api_key_header.lower()
        if where == "header" and each.get("required") and not is_key:
            raise _UnsupportedError(f"it needs the header {key}; a key goes in api_key_header")
    for place, schema, needed in _arguments([*parameters.values()], body):
        argument = (
            f"{place.part}_{place.name}" if place.name in properties else place.name or "body"
        )
        properties[argument], places[argument] = schema, place
        required += [argument] if needed else []
    if unfilled := {*re.findall(r"\{([^{}]+)\}", route)} - {each.name for each in places.values()}:
        raise ValueError(f"no parameter fills {{{min(unfilled)}}}")
    schema = {"type": "object", "properties": properties, "required": required}
    media = next((kind for kind in body.get("content", ()) if "json" in kind), None)
    texts = dict.fromkeys(filter(None, map(operation.get, ("summary", "description"))))
    (spec,) = read_tools(
        [
            {
                "name": name,
                "description": " ".join(" ".join(texts).split()),
                "parameters": schema | {"additionalProperties": False},
            }
        ]
    )
    return HttpTool(spec, service, method.upper(), route, places, media)


def _arguments(parameters: list[Json], body: Json) -> Iterator[tuple[Place, Json, bool]]:
    """Each argument's place and schema, and whether it is required. Never a header."""
    for each in parameters:
        place = {"formData": "form"}.get(each["in"], each["in"])
        schema = each.get("schema") or {k: each[k] for k in each if k not in _OF_A_PARAMETER}
        if place == "body":
            body = each | {"content": {"application/json": each}}
        elif schema.get("type") == "file":
            raise _UnsupportedError("it takes a file")
        elif place == "query" and "properties" in schema:  # Spring's Pageable and its like.
            pattern = f"{each['name']}[{{}}]" if each.get("style") == "deepObject" else "{}"
            for name, field in schema["properties"].items():
                yield Place(place, pattern.format(name)), field, name in schema.get("required", ())
        elif place in ("path", "query", "form"):
            text = {"description": each["description"]} if each.get("description") else {}
            needed = place == "path" or bool(each.get("required"))
            yield Place(place, each["name"], _separator(each)), schema | text, needed
    if not body.get("content"):
        return
    kind = next((k for k in body["content"] if re.search(r"json|urlencoded|\*/\*", k)), None)
    if kind is None:
        raise _UnsupportedError("its body is neither JSON nor a form")
    schema = body["content"][kind].get("schema", {})
    if "properties" not in schema:
        yield Place("body", ""), schema, bool(body.get("required"))
    for name, field in schema.get("properties", {}).items():
        if not field.get("readOnly"):
            place = "form" if "urlencoded" in kind else "json"
            yield Place(place, name), field, name in schema.get("required", ())


def _separator(parameter: Json) -> str | None:
    """What joins a list's items. None repeats the parameter."""
    if "schema" not in parameter:
        return _SEPARATORS.get(parameter.get("collectionFormat", "csv"))
    style = parameter.get("style", "form")
    return None if parameter.get("explode", style == "form") else _SEPARATORS.get(style, ",")
