import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.agent.escalation import confidence
from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects.terse import TERSE
from reactune.dialects.terse_results import with_tables
from support import spec

TOOLS = [spec("search", query="string"), spec("add", a="number", b="number"), spec("now")]
PIECES = ["//", "\\", "\n", " ", '"', "(", ")", "=", ",", "|", ":", "search(", "now()", "f(x=1)"]
PIECES += [
    "桃",
    "“",
    "”",
    "，",
    "Observation:",
    "null",
    "12",
    "-3.50",
    "{",
    "]",
    "\t",
    "\u2028",
    "a",
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
NAME = st.sampled_from(["search", "now", "a.b-c"]) | TEXT.filter(lambda text: "(" in text)
SCALAR = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | TEXT
VALUE = st.recursive(
    SCALAR, lambda v: st.lists(v, max_size=3) | st.dictionaries(TEXT, v, max_size=3)
)
CALL = st.builds(Call, tool=NAME, arguments=st.dictionaries(TEXT, VALUE, max_size=3))


@given(TEXT, st.lists(CALL, min_size=1, max_size=3))
def test_any_calls_read_back(thought, calls):
    tools = [ToolSpec(name=name, parameters={}) for name in {call.tool for call in calls}]
    step = Step(thought=thought, calls=calls)
    assert TERSE.reads_back(TERSE.render(step, tools), step, tools)


@given(TEXT, TEXT.filter(str.strip), st.sampled_from([TOOLS, None]))
def test_any_answer_reads_back(thought, answer, tools):
    step = Step(thought=thought, answer=answer)
    message = TERSE.render(step, tools)
    assert TERSE.reads_back(message, step, tools)
    assert TERSE.written_thought(thought) in message["content"]


def test_a_step_has_no_labels_and_its_arguments_follow_the_schema():
    calls = [Call(tool="add", arguments={"b": 2, "a": 1.5}), Call(tool="now")]
    written = TERSE.render(Step(thought="Sum.\nThen look.", calls=calls), TOOLS)["content"]
    assert written == "// Sum.\n// Then look.\nadd(a=1.5, b=2)\nnow()"
    assert TERSE.render(Step(answer="15.14(104)"), TOOLS)["content"] == "15.14(104)"
    assert TERSE.render(Step(answer="f(x) = 3"), TOOLS)["content"] == "\\f(x) = 3"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('search(query="ti', "incomplete"),
        ('search(query="tin"', "incomplete"),
        ("search(", "incomplete"),
        ('search("tin")', "invalid_arguments"),
        ('search(query="tin") and more', "invalid_arguments"),
        ('search(query="a", query="b")', "invalid_arguments"),
        ("add(a=1 b=2)", "invalid_arguments"),
        ("search(query=7)", "invalid_arguments"),
        ('find(query="tin")', "unknown_tool"),
        ('I will look.\nsearch(query="tin")', "no_action"),
        ("// Only a thought.", "no_action"),
    ],
)
def test_a_broken_call_is_never_taken_for_an_answer(text, cause):
    assert TERSE.parse(text, TOOLS).malformed.cause == cause


def test_an_answer_that_was_cut_off_is_incomplete():
    assert TERSE.parse("It is", TOOLS, cut_off=True).malformed.cause == "incomplete"


def test_confidence_leaves_out_the_thought_and_nothing_else():
    thought, action = [("//", -0.1), (" Hm", -5), ("\n", -0.1)], [("No", -2), (" Action", -1)]
    assert confidence(thought + action, terse=True) == confidence(action, terse=True) == -2


def read_row(line):
    """The inverse of a table's line, to show that it loses nothing."""
    cells = []
    while line:
        bare = line.partition("|")[0]
        if line[0] in '"[{' or re.fullmatch(r"true|false|null|-?\d+(\.\d+)?(e[+-]?\d+)?", bare):
            value, end = json.JSONDecoder().raw_decode(line)
        else:
            value, end = bare, len(bare)
        cells.append(value)
        line = line[end + 1 :]
    return cells


@given(st.lists(TEXT, min_size=1, max_size=3, unique=True), st.data())
def test_any_table_reads_back(names, data):
    records = data.draw(st.lists(st.fixed_dictionaries(dict.fromkeys(names, VALUE)), min_size=2))
    header, *rows = map(read_row, with_tables(json.dumps(records)).split("\n"))
    assert [dict(zip(header, row, strict=True)) for row in rows] == records


def test_records_inside_a_result_become_a_table_and_numbers_keep_their_digits():
    result = '{"items": [{"id": "007", "usd": 3.50}, {"usd": 1e3, "id": "7"}], "total": 10.0}'
    assert with_tables(result) == '{"total": 10.0}\nitems:\nid|usd\n007|3.50\n"7"|1e3'


@pytest.mark.parametrize(
    "result",
    [
        "plain text",
        '{"a":1.50}',
        '[{"a": 1}]',
        '[{"a": 1}, {"b": 2}]',
        '[{"a": 1, "a": 2}, {"a": 3}]',
        '[{"a": "\\ud800"}, {"a": "b"}]',
        '[{"a": 1}, {"a": 2}',
        "[" * 100_000,
    ],
    ids=lambda result: result[:30],
)
def test_other_results_stay_as_they_are(result):
    assert with_tables(result) == result
