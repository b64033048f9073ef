"""Checks a call's arguments against its tool's JSON schema, which may come from any log."""

from reactune_serve.base.json_values import Json
from reactune_serve.base.schemas import find_violation

_SIMPLE_KEYS = {"type", "properties", "required", "additionalProperties", "description", "title"}


def schema_violation(schema: Json, arguments: Json) -> str | None:
    """Return a message that says how the arguments break the schema, or None if they fit."""
    if _obviously_fits(schema, arguments):
        return None
    return find_violation(schema, arguments, exact=False)


def _obviously_fits(schema: Json, arguments: Json) -> bool:
    """Skip the slow validator for the usual call: strings for parameters that take any string."""
    if not schema:
        return True
    if not schema.keys() <= _SIMPLE_KEYS or schema.get("type", "object") != "object":
        return False
    properties = schema.get("properties", {})
    for name, value in arguments.items():
        parameter = properties.get(name)
        takes_text = isinstance(parameter, dict) and parameter.get("type") == "string"
        if not (takes_text and isinstance(value, str) and parameter.keys() <= _SIMPLE_KEYS):
            return False
    return all(name in arguments for name in schema.get("required", ()))
