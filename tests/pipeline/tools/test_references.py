"""A student is trained on the expanded schemas, so these tests pin them, key order included."""

import json

import pytest

from reactune.tools.references import expand_references


def ref(name, **siblings):
    return {"$ref": f"#/schemas/{name}", **siblings}


def fields(**properties):
    return {"properties": properties}


TEXT = {"type": "string"}
DOCUMENT = {
    "schemas": {
        "Text": {"title": "Text", "type": "string", "example": "a"},
        "Alias": ref("Text", description="alias"),
        "Pair": fields(title=ref("Text"), body=ref("Text", nullable=True)),
        "Node": fields(name=ref("Text"), next=ref("Node")),
        "NodeAlias": ref("Node"),
        "Owner": fields(pet=ref("Pet")),
        "Pet": fields(owner=ref("Owner", description="cut too")),
        "Itself": ref("Itself"),
        "Ping": ref("Pong"),
        "Pong": ref("Ping"),
        "Deep1": fields(a=ref("Deep2")),
        "Deep2": fields(b=ref("Deep3")),
        "Deep3": fields(direct=ref("Text"), indirect=ref("Alias")),
        "Base": fields(id=ref("Text")) | {"required": ["id"], "description": "base"},
        "Child": {"allOf": [ref("Base")], **fields(age=TEXT), "required": ["age", "id"]},
        "a/b~«c»": TEXT,
    }
}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (ref("Pair"), fields(title=TEXT, body={"type": ["string", "null"]})),
        (
            [ref("Alias", description="own"), ref("Alias"), ref("Text")],
            [TEXT | {"description": "own"}, TEXT | {"description": "alias"}, TEXT],
        ),
        (ref("Node"), fields(name=TEXT, next={})),
        (ref("NodeAlias"), fields(name=TEXT, next={})),
        (ref("Owner"), fields(pet=fields(owner={}))),
        ([ref("Itself"), ref("Ping")], [{}, {}]),
        (ref("Deep1"), fields(a=fields(b=fields(direct=TEXT, indirect={})))),
        (
            ref("Child"),
            fields(id=TEXT, age=TEXT) | {"required": ["id", "age"], "description": "base"},
        ),
        (ref("a~1b~0%C2%ABc%C2%BB"), TEXT),
    ],
)
def test_shared_and_recursive_references(schema, expected):
    before = json.dumps(DOCUMENT)
    assert json.dumps(expand_references(schema, DOCUMENT)) == json.dumps(expected)
    assert json.dumps(DOCUMENT) == before


def test_a_reference_into_a_list():
    assert expand_references({"$ref": "#/list/0"}, {"list": [TEXT]}) == TEXT


@pytest.mark.parametrize(
    ("reference", "problem"),
    [
        ("#/schemas/Missing", "#/schemas/Missing points to nothing"),
        ("#/schemas/Text/type", "does not point to a definition"),
        ("#", "does not point to a definition"),
    ],
)
def test_a_dangling_reference_is_named(reference, problem):
    with pytest.raises(ValueError, match=problem):
        expand_references({"$ref": reference}, DOCUMENT)


def test_no_other_file_or_server_is_read(tmp_path, teacher):
    other = tmp_path / "other.json"
    other.write_text(json.dumps(DOCUMENT))
    for place in (other.as_uri(), str(other), f"{teacher.url}/models"):
        reference = f"{place}#/schemas/Text"
        with pytest.raises(ValueError, match="outside the file") as raised:
            expand_references({"$ref": reference}, DOCUMENT)
        assert str(raised.value) == f"{reference} is outside the file"
    assert not teacher.requests
