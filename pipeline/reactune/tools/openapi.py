"""Reads the operations of an OpenAPI 3 or Swagger 2 file as tools."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

import yaml

from reactune.config.agent import OpenApiSettings
from reactune.dialects.messages import RECORD_ERRORS
from reactune.dialects.schemas import read_tools
from reactune.store import yaml_files
from reactune.store.text import read_text
from reactune.tools.http import PATH_PARAMETER, HttpTool, Place
from reactune.tools.openapi_arguments import Argument, UnsupportedError, read_arguments
from reactune.tools.references import expand_references
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import read_key

_METHODS = ("get", "post", "put", "patch", "delete")
_SAFE_PATH = re.compile(r"(?:/(?!\.\.?(?:/|$))[^/?#\\%]*)+")
_MAX_STEM_CHARS = 60  # This leaves room for a suffix such as _2.

_note_once = cache(note)


def openapi_tools(service: OpenApiSettings, folder: Path) -> list[HttpTool]:
    """Return a tool for each operation of a service, or for those in `service.operations`.

    An operation that no tool can call is skipped with a note, unless the user listed it. A
    relative `service.file` is looked for in `folder`.
    """
    path = folder / service.file.expanduser()
    document = _load_document(path)
    if service.api_key_env:
        read_key(service.api_key_env)  # Once it is read, the key is kept out of all that is stored.
    selected = set(service.operations)
    missing = set(selected)
    tools: dict[str, HttpTool] = {}
    for route, method in _list_operations(document):
        try:
            operation_id = str(document["paths"][route][method].get("operationId", ""))
            name = _choose_name(operation_id, method, route, taken=tools)
            if not selected or operation_id in selected or name in selected:
                tools[name] = _make_tool(name, service, document, route, method)
                missing -= {operation_id, name}
        except RECORD_ERRORS as error:
            problem = f"{path}: {method.upper()} {route} cannot be a tool ({error})."
            if selected or not isinstance(error, UnsupportedError):
                raise InputError(f"{problem} Fix it, or list the others in `operations`.") from None
            _note_once(f"{problem} Skipped.")
    if missing:
        raise InputError(f"{path} has no operation {min(missing)}. Use its operationId.")
    if not tools:
        raise InputError(f"{path} has no operation. Export the service's OpenAPI file again.")
    return list(tools.values())


def _load_document(path: Path) -> Json:
    text = read_text(path)
    try:
        if not text.lstrip().startswith("{"):  # JSON makes text of keys such as 200.
            text = json.dumps(yaml_files.load(text, path, yaml_files.JsonLikeLoader), default=str)
        document = json.loads(text)
    except (ValueError, yaml.YAMLError, RecursionError, TypeError) as error:
        line = getattr(error, "lineno", 1)
        if yaml_mark := getattr(error, "problem_mark", None):
            line = yaml_mark.line + 1
        raise InputError(f"{path}:{line}: this is not valid JSON or YAML. Fix that line.") from None
    if not isinstance(document, dict) or not isinstance(document.get("paths"), dict):
        raise InputError(f"{path}:1: this has no `paths`. Give the service's OpenAPI file.")
    return document


def _list_operations(document: Json) -> Iterator[tuple[str, str]]:
    """Yield the route and the method of each operation."""
    for route, path_item in document["paths"].items():
        if isinstance(path_item, dict):
            yield from ((route, method) for method in _METHODS if method in path_item)


def _choose_name(operation_id: str, method: str, route: str, taken: Collection[str]) -> str:
    """Return a free name that providers accept: up to 64 ASCII letters, digits, - and _."""
    text = operation_id
    if not text or not text.isascii():
        text = f"{method} {route}"
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_")[:_MAX_STEM_CHARS]
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _make_tool(
    name: str, service: OpenApiSettings, document: Json, route: str, method: str
) -> HttpTool:
    if not _SAFE_PATH.fullmatch(route):
        raise ValueError("its path could lead away from the base URL")
    path_item = document["paths"][route]
    operation = path_item[method]
    parameters = _read_parameters(path_item, operation, document)
    body = expand_references(operation.get("requestBody", {}), document)
    _refuse_required_headers(parameters, service)
    schema, places = _build_schema(read_arguments(parameters, body))
    unfilled = set(PATH_PARAMETER.findall(route)) - {place.name for place in places.values()}
    if unfilled:
        raise ValueError(f"no parameter fills {{{min(unfilled)}}}")
    media_type = next((kind for kind in body.get("content", ()) if "json" in kind), None)
    (spec,) = read_tools(
        [{"name": name, "description": _describe(operation), "parameters": schema}]
    )
    return HttpTool(spec, service, method.upper(), route, places, media_type)


def _read_parameters(path_item: Json, operation: Json, document: Json) -> list[Json]:
    """Return the parameters of a path and its operation. The operation's replace the path's."""
    declared = [*path_item.get("parameters", ()), *operation.get("parameters", ())]
    expanded = expand_references(declared, document)
    unique = {(parameter["in"], parameter["name"]): parameter for parameter in expanded}
    return list(unique.values())


def _refuse_required_headers(parameters: Iterable[Json], service: OpenApiSettings) -> None:
    """Raise `UnsupportedError` if a header is required, other than the one for the API key."""
    for parameter in parameters:
        name = parameter["name"]
        is_api_key = service.api_key_env and name.lower() == service.api_key_header.lower()
        if parameter["in"] == "header" and parameter.get("required") and not is_api_key:
            raise UnsupportedError(f"it needs the header {name}; a key goes in api_key_header")


def _build_schema(arguments: Iterable[Argument]) -> tuple[Json, dict[str, Place]]:
    """Return the tool's JSON schema, and the place in the request of each of its properties."""
    properties: Json = {}
    places: dict[str, Place] = {}
    required: list[str] = []
    for argument in arguments:
        place = argument.place
        name = place.name or "body"
        if place.name in properties:  # The path and the body may both have an `id`.
            name = f"{place.part}_{place.name}"
        properties[name] = argument.schema
        places[name] = place
        if argument.required:
            required.append(name)
    schema = {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
    return schema, places


def _describe(operation: Json) -> str:
    """Join the summary and the description on one line. If they are equal, use only one."""
    texts = [operation[key] for key in ("summary", "description") if operation.get(key)]
    joined = " ".join(dict.fromkeys(texts))
    return " ".join(joined.split())
