"""JSON schemas and patterns as the real llama.cpp follows them. test_grammars.py has the tags."""

import json
import re

import pytest

from llama_server import grammar_judge, needs_llamacpp
from reactune.dialects.grammar_schemas import grammar_schema
from reactune_serve.base.schemas import find_violation
from reactune_serve.engines.llamacpp.gbnf import to_gbnf

pytestmark = needs_llamacpp

INTEGER = {"type": "integer"}
ABC = dict.fromkeys("abc", INTEGER)
SCHEMAS = [
    {},
    INTEGER,
    INTEGER | {"minimum": -12, "exclusiveMaximum": 100},
    {"type": ["number", "null"]},
    {"type": "boolean"},
    {"enum": ['q"\\\n桃', 100, None]},
    {"type": "string"},
    {"type": "string", "minLength": 1, "maxLength": 4},
    {"type": "string", "pattern": r"^[A-Z]{2}-\d+$"},
    {"type": "array", "items": INTEGER, "minItems": 1, "maxItems": 2},
    {"type": "array", "items": INTEGER, "maxItems": 1},
    {"type": "array", "prefixItems": [INTEGER, INTEGER], "minItems": 2, "items": False},
    {"type": "array", "items": {"$ref": "#"}},
    {"type": "object", "additionalProperties": INTEGER},
    {"anyOf": [INTEGER, {"$ref": "#/$defs/s"}], "$defs": {"s": {"type": "string"}}},
    *(
        {"type": "object", "properties": ABC, "required": list(keys), "additionalProperties": False}
        for keys in ("", "a", "b", "c", "ac")
    ),
]
VALUES = [-12, -13, 99, 100, 1.5, -2e-7, True, None, "", "AB-12", "AB-", 'q"\\\n桃', "桃子桃子"]
VALUES += [[], [1], [1, 2], [1, 2, 3], ["a"], [[], [[]]], {}, {"d": 1}, {"a": "x"}]
VALUES += [dict.fromkeys(keys, 1) for keys in ("a", "b", "c", "ab", "ac", "bc", "abc")]
NOT_JSON = ["[1,]", '{"a": 1,}', '{,"b": 1}', '{"a": 1 "b": 1}', "007", '"a\nb"', '"\\x"']
TEXTS = ["aab", "abab", "aaab!", "x]-^y", "\\\\", "桃桃", "a\nb", "ab_9"]


def dump(value):
    return json.dumps(value, ensure_ascii=False)


@pytest.fixture(scope="module")
def accepted():
    with grammar_judge([*map(dump, VALUES), *NOT_JSON, *TEXTS]) as accepts:
        yield lambda part, texts: [text for text in texts if accepts(to_gbnf(part), text)]


@pytest.mark.parametrize("schema", SCHEMAS, ids=dump)
def test_a_grammar_allows_what_its_schema_does(accepted, schema):
    valid = [dump(value) for value in VALUES if not find_violation(schema, value, exact=True)]
    part = {"type": "json_schema", "json_schema": grammar_schema(schema)}
    assert accepted(part, [*map(dump, VALUES), *NOT_JSON]) == valid


@pytest.mark.parametrize(
    "pattern", ["(ab)+|a+?b", r"[^\n]*", r"x[\]^-]{3}y", r"\\+", "桃{1,2}", r"\w*", r"(?:a\s)?b"]
)
def test_a_grammar_allows_what_its_pattern_does(accepted, pattern):
    matching = [text for text in TEXTS if re.fullmatch(pattern, text, re.ASCII)]
    assert accepted({"type": "regex", "pattern": pattern}, TEXTS) == matching != []


@pytest.mark.parametrize("word", ["aab", "aba", "桃", "]-^", "b"])
def test_a_word_is_excluded_even_after_a_false_start(accepted, word):
    without = [text for text in TEXTS if word not in text]
    assert accepted({"type": "any_text", "excludes": [word]}, TEXTS) == without
