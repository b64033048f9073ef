"""Input beyond a limit is rejected, or handled in part. benchmarks/fuzz.py times the rest."""

import json

import pytest

import reactune
from reactune.redaction import Redactor
from reactune_serve.engines.api.tool_calls import split_tool_calls
from support import read_lines, write_lines

ASKED = {"role": "user", "content": "Hi"}
SAID = {"role": "assistant", "content": "Hello."}


def calling(*names):
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in names]
    return [ASKED, SAID | {"tool_calls": calls}, *({"role": "tool", "content": "x"} for _ in names)]


def nested(depth):
    return f'{{"messages": [{json.dumps(ASKED)}], "x": {"[" * depth}{"]" * depth}}}'


def exchange(request):
    return {"request": request, "response": {"choices": [{"message": SAID}]}}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda n: {"messages": [ASKED, SAID] * (1000 + n)}, "more than 2,000 messages"),
        (
            lambda n: exchange({"messages": [ASKED, SAID] * (999 + n) + [ASKED]}),
            "more than 2,000 messages",
        ),
        (lambda n: {"messages": calling(*"t" * (256 + n))}, "more than 256 calls"),
        (lambda n: exchange(nested(90 + 500 * n)), "nested more than 100"),
    ],
)
def test_a_record_beyond_a_limit_is_rejected_and_one_within_it_is_kept(tmp_path, make, cause):
    log = write_lines(tmp_path / "log.jsonl", [make(0), make(1)])
    assert reactune.import_logs([log], tmp_path / "runs")["trajectories"] == 1
    (reject,) = read_lines(tmp_path / "runs.rejects.jsonl")
    assert reject["line"] == 2 and cause in reject["cause"]


@pytest.mark.parametrize(("tools", "each"), [(128, 128), (129, 1)])
def test_a_log_of_many_agents_gives_each_run_its_own_tools(tmp_path, tools, each):
    log = write_lines(tmp_path / "log", ({"messages": calling(f"t{n}")} for n in range(tools)))
    reactune.import_logs([log], tmp_path / "runs")
    assert {len(run.tools) for run in reactune.read_trajectories(tmp_path / "runs")} == {each}


def test_many_keys_in_one_text_are_all_replaced():
    keys = [f"sk-{n:04}abcdefghijklmnopqrstuvwx" for n in range(300)]
    redacted = Redactor.from_settings(reactune.Config().redact).redact_text(" ".join(keys)).split()
    assert len(redacted) == 300 and not set(redacted) & set(keys)


DOUBLED_REFS = {"d30": {}} | {
    f"d{n}": {"allOf": [{"$ref": f"#/properties/x/$defs/d{n + 1}"}] * 2} for n in range(30)
}


@pytest.mark.parametrize(
    ("schema", "value", "cause"),
    [
        ({"pattern": "^(a+)+$"}, "a" * 99 + "!", None),
        ({"pattern": "^.*.*.*.*.*.*x$"}, "a" * 999, "invalid_arguments"),
        ({"patternProperties": {"^([a-z]+_?)+$": {}}}, {"a" * 39 + "!": 1}, None),
        ({"$defs": DOUBLED_REFS, "$ref": "#/properties/x/$defs/d0"}, 1, "invalid_arguments"),
        ({"pattern": "^a+$"}, "a!", "invalid_arguments"),
        ({"uniqueItems": True}, [{"n": 1}, {"n": 2}], None),
        ({"uniqueItems": True}, [{"n": 1}, {"n": 1}], "invalid_arguments"),
        ({"$ref": "#/properties/x"}, 1, "invalid_arguments"),
    ],
)
def test_no_schema_hangs_the_parser(schema, value, cause):
    tools = [reactune.ToolSpec(name="t", parameters={"properties": {"x": schema}})]
    call = {"function": {"name": "t", "arguments": json.dumps({"x": value})}}
    step = reactune.get_dialect("tools").parse(SAID | {"tool_calls": [call]}, tools)
    assert (step.malformed and step.malformed.cause) == cause


def test_a_reply_that_is_nested_without_end_stays_text():
    assert split_tool_calls(text := "<tool_call>" + "[" * 9000) == (text, [])
