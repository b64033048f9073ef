"""Reads the operations of an OpenAPI 3 or Swagger 2 file as tools."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from reactune.config.schema import OpenApiSettings
from reactune.importers.messages import UNREADABLE
from reactune.importers.schemas import read_tools
from reactune.store.text import read_text
from reactune.tools.http import HttpTool
from reactune.trajectory import Json
from reactune_serve.errors import InputError

_METHODS = ("get", "post", "put", "patch", "delete")
_SAFE_PATH = re.compile(r"(?:/(?!\.\.?(?:/|$))[^/?#\\%]*)+")
_NOISE = ("title", "example", "examples", "xml", "discriminator", "externalDocs", "nullable")
_OF_A_PARAMETER = ("name", "in", "required", "collectionFormat", "allowEmptyValue")
_MAX_REFERENCES = 4


def openapi_tools(service: OpenApiSettings, folder: Path) -> list[HttpTool]:
    path = folder / service.file.expanduser()
    document = _load(path)
    tools = {}
    for route, item in document["paths"].items():
        for method in (method for method in _METHODS if isinstance(item, dict) and method in item):
            try:
                name = item[method].get("operationId") or f"{method}_{route}"
                name = re.sub(r"[^\w-]+", "_", name).strip("_").replace("__", "_")[:64]
                if not service.operations or name in service.operations:
                    tools[name] = _tool(name, service, document, route, method)
            except UNREADABLE as error:
                raise InputError(
                    f"{path}: {method.upper()} {route} cannot be a tool ({error}). Fix it, or list "
                    "the others in `operations`."
                ) from None
    if missing := [name for name in service.operations if name not in tools]:
        raise InputError(f"{path} has no operation {missing[0]}. Use its operationId.")
    if not tools:
        raise InputError(f"{path} has no operation. Export the service's OpenAPI file again.")
    return list(tools.values())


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
    parameters = {(p["in"], p["name"]): p for p in _resolved(given, document)}
    properties, places, required = Json(), dict[str, tuple[str, str]](), list[str]()
    body = _resolved(operation.get("requestBody", {}), document)
    for place, key, schema, needed in _arguments([*parameters.values()], body):
        argument = f"{place}_{key}" if key in properties else key or "body"
        properties[argument], places[argument] = schema, (place, key)
        required += [argument] if needed else []
    if unfilled := {*re.findall(r"\{([^{}]+)\}", route)} - {key for _, key in places.values()}:
        raise ValueError(f"no parameter fills {{{min(unfilled)}}}")
    schema = {"type": "object", "properties": properties, "required": required}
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
    return HttpTool(spec, service, method.upper(), route, places)


def _arguments(parameters: list[Json], body: Json) -> Iterator[tuple[str, str, Json, bool]]:
    """Each argument's place, name and schema, and whether it is required. Never a header."""
    for each in parameters:
        place = {"formData": "form"}.get(each["in"], each["in"])
        if place == "body":
            body = each | {"content": {"application/json": each}}
        elif place in ("path", "query", "form"):
            schema = each.get("schema") or {k: each[k] for k in each if k not in _OF_A_PARAMETER}
            text = {"description": each["description"]} if each.get("description") else {}
            yield place, each["name"], schema | text, place == "path" or bool(each.get("required"))
    if not body.get("content"):
        return
    kind = next((k for k in body["content"] if re.search(r"json|urlencoded|\*/\*", k)), None)
    if kind is None:
        raise ValueError("its body is neither JSON nor a form")
    schema = body["content"][kind].get("schema", {})
    if "properties" not in schema:
        yield "body", "", schema, bool(body.get("required"))
    for name, field in schema.get("properties", {}).items():
        if not field.get("readOnly"):
            place = "form" if "urlencoded" in kind else "json"
            yield place, name, field, name in schema.get("required", ())


def _resolved(value: Any, document: Json, inside: tuple[str, ...] = ()) -> Any:
    """With the file's own references written out. Nothing is fetched."""
    if isinstance(value, list):
        return [_resolved(item, document, inside) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(reference := value.get("$ref"), str):
        if not reference.startswith("#/"):
            raise ValueError(f"{reference} is outside the file")
        if reference in inside or len(inside) >= _MAX_REFERENCES:
            return {}
        target: Any = document
        for key in reference[2:].split("/"):
            target = target[key.replace("~1", "/").replace("~0", "~")]
        rest = {key: item for key, item in value.items() if key != "$ref"}
        return _resolved(target | rest, document, (*inside, reference))
    return {
        key: {name: _resolved(field, document, inside) for name, field in item.items()}
        if key == "properties"
        else _resolved(item, document, inside)
        for key, item in value.items()
        if key not in _NOISE
    }
