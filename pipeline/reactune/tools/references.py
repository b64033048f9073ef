"""Expands the `$ref` references of an OpenAPI file into self-contained schemas.

A student is trained on these schemas, so a change in the output changes its prompt. That is why
jsonref follows one reference at a time here. Its `replace_refs` skips over a reference that points
to another reference, which would move the place where a deep or recursive schema is cut.
"""

from typing import Any

from reactune_serve.base.json_values import Json

_MAX_DEPTH = 4
_NOISE_KEYS = ("title", "example", "examples", "xml", "discriminator", "externalDocs", "nullable")


def expand_references(value: Any, document: Json, parents: tuple[str, ...] = ()) -> Any:
    """Return a copy of `value` in which each reference into `document` is written out.

    `parents` holds the references that led to `value`. A reference that repeats one of them, or
    lies too deep, becomes `{}`. Keys that do not help a model are dropped, `nullable` becomes a
    type, and `allOf` is merged. Nothing is fetched, and no other file is read: such a reference
    raises `ValueError`, as does one that points to nothing.
    """
    if isinstance(value, list):
        return [expand_references(item, document, parents) for item in value]
    if not isinstance(value, dict):
        return value
    reference = value.get("$ref")
    if not isinstance(reference, str):
        return _expand_object(value, document, parents)
    is_cut = reference in parents or len(parents) >= _MAX_DEPTH
    if is_cut and reference.startswith("#/"):  # Another file is an error at any depth.
        return {}
    siblings = {key: item for key, item in value.items() if key != "$ref"}
    target = _follow(reference, document)
    return expand_references(target | siblings, document, (*parents, reference))


class _UnexpandedDocument:
    """A document that jsonref can index. It is no mapping, so jsonref leaves its `$ref`s alone."""

    def __init__(self, document: Json) -> None:
        self._document = document

    def __getitem__(self, key: str) -> Any:
        return self._document[key]


class _OutsideFileError(ValueError):
    """A reference names another file or a URL."""


def _follow(reference: str, document: Json) -> Json:
    """Return the object that `reference` points to, as it is written in `document`."""
    import jsonref  # It imports requests, which would slow the start of every command.

    def load_own_file_only(uri: str) -> _UnexpandedDocument:
        # jsonref's default loader would open any URL or file.
        if uri:
            raise _OutsideFileError(f"{reference} is outside the file")
        return _UnexpandedDocument(document)

    try:
        target = jsonref.JsonRef({"$ref": reference}, loader=load_own_file_only).__subject__
    except jsonref.JsonRefError as error:
        if isinstance(error.cause, _OutsideFileError):
            raise error.cause from None
        raise ValueError(f"{reference} points to nothing in the file") from None
    if not isinstance(target, dict):
        raise ValueError(f"{reference} does not point to a definition")
    return target


def _expand_object(value: Json, document: Json, parents: tuple[str, ...]) -> Json:
    """Expand and simplify an object that is not itself a reference."""
    expanded: Json = {}
    for key, item in value.items():
        if key == "properties":  # Its keys are field names, so a field named "title" stays.
            expanded[key] = {
                name: expand_references(field, document, parents) for name, field in item.items()
            }
        elif key not in _NOISE_KEYS:
            expanded[key] = expand_references(item, document, parents)
    if value.get("nullable") and isinstance(expanded.get("type"), str):
        expanded["type"] = [expanded["type"], "null"]
    for base in expanded.pop("allOf", ()):  # This is how a class extends another.
        expanded = _inherit(expanded, base)
    return expanded


def _inherit(schema: Json, base: Json) -> Json:
    """Return `schema` with the keys and fields of `base` added. Its own values win."""
    fields = base.get("properties", {}) | schema.get("properties", {})
    required = [*base.get("required", ()), *schema.get("required", ())]
    merged = base | schema
    if fields:
        merged["properties"] = fields
        merged["required"] = list(dict.fromkeys(required))
    return merged
