"""The grammars that Reactune builds, as the embedded engine and llama.cpp follow them."""

import json

import pytest
import torch
from starlette.testclient import TestClient

import reactune
from llama_server import grammar_judge, needs_llamacpp
from reactune.agent.grounding.checking import Grounding
from reactune.agent.grounding.reader import StudentReader
from reactune.agent.grounding.sources import Sources
from reactune.core.trajectory import Call, Step, ToolSpec, UserTurn
from reactune.dialects.constraints import constraint, rules_constraint
from reactune.dialects.terse import TERSE
from reactune.prompts.clients import Client
from reactune_serve.base.schemas import find_violation
from reactune_serve.engines.api.app import create_app
from reactune_serve.engines.api.backend import Generation, GrammarError
from reactune_serve.engines.embedded.grammars import GrammarCompiler
from reactune_serve.engines.embedded.model import load_model
from reactune_serve.engines.embedded.scheduler import Scheduler
from reactune_serve.engines.llamacpp.gbnf import to_gbnf
from reactune_serve.model.control_tokens import escape
from reactune_serve.model.manifest import ValueRule
from reactune_serve.protocols.replies import Reply
from support import wait_for
from tiny import random_model, real_template, tiny_tokenizer

NATIVE = reactune.get_dialect("tools")
HOSTILE = 'a"\\ /%json\n<|x|> | .* 桃'
ORDER = {
    "type": "object",
    "properties": {"gift": {"type": "boolean"}, "size": {"enum": ["S", "M"]}},
    "required": ["size"],
}
ODD = {"properties": {HOSTILE: {"const": HOSTILE}, "b": {"type": "null"}}}
TOOLS = [ToolSpec(name="order", parameters=ORDER), ToolSpec(name=HOSTILE, parameters=ODD)]
ANSWER = {
    "type": "object",
    "properties": {"reply": {"type": "string", "maxLength": 9}, "mood": {"$ref": "#/$defs/Mood"}},
    "required": ["reply", "mood"],
    "$defs": {"Mood": {"enum": ["glad", "sad"]}},
}
FORMAT = {"response_format": {"type": "json_schema", "schema": ANSWER}}


def call(name="order", gap="", **arguments):
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>{gap}{text}{gap}</tool_call>"


REPLIES = {
    "call": call(gift=True, size="S"),
    "lines": call(gap="\n", size="S", gift=True),
    "two": call(size="S") + "\n" + call(size="M"),
    "hostile": call(HOSTILE, **{HOSTILE: HOSTILE}),
    "thought": "Fine.\n" + call(size="S"),
    "bad_call": call(size="XL"),
    "key_without_end": call(size="S").replace('"S"', '"S"' + ', "size": "S"' * 3),
    "prose": "Hello <b>",
    "compact": '{"reply":"a","mood":"sad"}',
    "spaced": '{"reply": "桃", "mood": "sad"}',
    "indented": '{\n  "reply": "a",\n  "mood": "sad"\n}',
    "other_json": '{"reply": 1}',
    "endless": "{" + " " * 40 + '"reply":"a","mood":"sad"}',
}
CALLS = {"call", "lines", "two", "hostile"}
ANSWERS = {"compact", "spaced", "indented"}
TEXTS = ANSWERS | {"prose", "other_json", "endless"}


def accepted_by_llamacpp(fields, replies=REPLIES):
    grammar = to_gbnf(json.loads(fields["structured_outputs"]["structural_tag"])["format"])
    with grammar_judge(replies.values()) as accepts:
        return {name for name, text in replies.items() if accepts(grammar, text)}


@pytest.fixture(
    scope="module",
    params=["as text", "as one token", pytest.param("llama.cpp", marks=needs_llamacpp)],
)
def accepted(request):
    """Return which replies a request's fields allow, however the tokenizer writes the tags."""
    if request.param == "llama.cpp":
        return accepted_by_llamacpp
    tokenizer = tiny_tokenizer(real_template("smollm2"))
    if request.param == "as one token":
        tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    compiler = GrammarCompiler(tokenizer, {tokenizer.eos_token_id})

    def accepts(fields, text):
        grammar = compiler.start(fields["structured_outputs"]["structural_tag"])
        for token in [*tokenizer.encode(text), tokenizer.eos_token_id]:
            try:
                grammar.advance(token)
            except GrammarError:
                return False
        return True

    def select(fields, replies=REPLIES):
        return {name for name, text in replies.items() if accepts(fields, text)}

    return select


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (FORMAT, CALLS | ANSWERS),
        (FORMAT | {"parallel_tool_calls": False}, CALLS - {"two"} | ANSWERS),
        (FORMAT | {"tool_choice": "none"}, ANSWERS),
        (FORMAT | {"tool_choice": "required"}, CALLS),
        ({"response_format": {"type": "json_object"}}, CALLS | ANSWERS | {"other_json"}),
        ({"tool_choice": "none"}, TEXTS),
        ({"tool_choice": {"name": "order"}}, {"call", "lines"}),
        ({"strict_tools": ["order", HOSTILE]}, CALLS | TEXTS | {"thought"}),
        ({"parallel_tool_calls": False}, CALLS - {"two"} | TEXTS | {"thought"}),
    ],
)
def test_the_rules_allow_these_replies_and_no_other(accepted, rules, expected):
    assert accepted(rules_constraint(NATIVE, TOOLS, rules)) == expected


def test_a_student_that_learnt_thoughts_may_write_one_before_a_call(accepted):
    fields = rules_constraint(NATIVE, TOOLS, FORMAT, thoughts=True)
    assert accepted(fields) == CALLS | ANSWERS | {"thought"}


def test_another_syntax_for_calls_is_not_forced(accepted):
    assert rules_constraint(NATIVE, TOOLS, {}) == {}
    assert rules_constraint(NATIVE, TOOLS, FORMAT, call_syntax="mistral") == {}
    assert accepted(rules_constraint(NATIVE, [], FORMAT, call_syntax="mistral")) == ANSWERS


def test_constrain_forces_the_calls_of_either_dialect(accepted):
    assert accepted(constraint(NATIVE, TOOLS)) == CALLS | TEXTS | {"thought"}
    replies = {
        "good": 'Thought: Hm.\nAction: order\nAction Input: {"size": "S"}',
        "bare": "Action: order\nAction Input: a/b",
        "more": 'Action: order\nAction Input: {"size": "S", "more": 1}',
        "unknown": "Action: sell\nAction Input: {}",
        "answer": "Final Answer: 3",
    }
    react = reactune.get_dialect("react")
    assert accepted(constraint(react, TOOLS), replies) == {"good", "answer"}
    assert accepted(constraint(react, TOOLS, bare_input=True), replies) == replies.keys() - {
        "unknown"
    }


TERSE_REPLIES = {
    "call": 'order(gift=true, size="S")',
    "short": 'order(size="M")',
    "two": 'order(size="S")\norder(size="M")',
    "hostile": TERSE.render(Step(calls=[Call(tool=HOSTILE, arguments={"b": None})]), [])["content"],
    "thought": '// Fine.\n// 好\norder(size="S")',
    "bad_call": 'order(size="XL")',
    "no_size": "order(gift=true)",
    "unknown": "sell()",
    "prose": "order it (now)\nor/not",
    "escaped": "\\f(x)",
    "json": '{"reply": "桃", "mood": "sad"}',
}
TERSE_CALLS = {"call", "short", "two", "hostile"}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (FORMAT, TERSE_CALLS | {"json"}),
        (FORMAT | {"tool_choice": "none"}, {"json"}),
        ({"tool_choice": "required", "parallel_tool_calls": False}, TERSE_CALLS - {"two"}),
        ({"tool_choice": {"name": "order"}, "strict_tools": ["order"]}, {"call", "short"}),
    ],
)
def test_the_rules_allow_these_terse_replies_and_no_other(accepted, rules, expected):
    assert accepted(rules_constraint(TERSE, TOOLS, rules), TERSE_REPLIES) == expected


def test_constrain_forces_terse_calls(accepted):
    expected = TERSE_CALLS | {"thought", "prose", "escaped", "json"}
    assert accepted(constraint(TERSE, TOOLS), TERSE_REPLIES) == expected


@pytest.mark.parametrize("dialect", ["terse", "react", "json", "tools"])
def test_grounding_allows_the_same_step_with_real_values_only(accepted, dialect):
    tools = [ToolSpec(name="find", parameters={})]
    rules = [
        ValueRule(tool="find", path=["where"], keys=True, sources=["result_field"]),
        ValueRule(tool="find", path=["where", None], sources=["user"], max_units=20),
        ValueRule(tool="find", path=["id"], sources=["user"], max_units=1),
    ]
    columns = Step(calls=[Call(tool="columns", observation="name | 名 字")])
    grounding = Grounding(rules, Sources([UserTurn(text=f"Is 12 {HOSTILE}?"), columns]))
    client = Client(reactune.get_dialect(dialect.replace("terse", "react")), tools)
    reader = StudentReader(client, dialect == "terse", grounding, "hermes")

    def write(key="name", value="Is", id=12, note="free"):
        arguments = {"where": {key: value}, "id": id, "note": note}
        if dialect == "tools":
            return call("find", "\n", **arguments)
        step = Step(thought="Hm.", calls=[Call(tool="find", arguments=arguments)])
        return (TERSE if reader.terse else client.dialect).render(step, tools)["content"]

    good = {"plain": write(), "hostile": write("名 字", escape(HOSTILE))}
    bad = [write(key="nam"), write(value="It"), write(id=13), write(id="12"), write(note="other")]
    assert reader.grounding_fields(Reply({"content": write()})) == {}
    replies = good | {f"bad{n}": text for n, text in enumerate(bad)}
    fields = reader.grounding_fields(Reply({"content": write(key="invented")}))
    assert accepted(fields, replies) == good.keys()
    fields = reader.grounding_fields(Reply({"content": write(value="invented")}))
    assert accepted(fields, replies) == {"plain"}, "a value before the invented one stays"


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}},
        {"$ref": "http://127.0.0.1:1/schema"},
        {"type": "string", "maxLength": 10**9, "pattern": "^(?=a)(a+)+$", "format": "odd"},
    ],
)
def test_what_could_stall_an_engine_is_left_to_validation(accepted, schema):
    rules = {"response_format": {"type": "json_schema", "schema": schema}}
    assert accepted(rules_constraint(NATIVE, [], rules), {"text": '"b"'}) == {"text"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    random_model().save_pretrained(folder)
    return load_model(str(folder), None)


@pytest.fixture(scope="module")
def scheduler(served):
    return Scheduler(served, tiny_tokenizer(real_template("smollm2")))


@pytest.fixture(scope="module")
def post(scheduler):
    client = TestClient(create_app(scheduler, "m", 1024))
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 500, "logprobs": True}
    return lambda fields: client.post("/v1/chat/completions", json=body | fields)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_random_model_is_forced_to_write_valid_replies(post, temperature):
    def write(fields):
        return post(fields | {"temperature": temperature, "seed": 1}).json()["choices"][0]

    as_json = {"structured_outputs": {"json": ANSWER | {"additionalProperties": False}}}
    for fields in (rules_constraint(NATIVE, [], FORMAT), as_json):
        value = json.loads(write(fields)["message"]["content"])
        assert find_violation(ANSWER, value, exact=True) is None
    rules = {"tool_choice": {"name": "order"}, "strict_tools": ["order"]}
    choice = write(rules_constraint(NATIVE, TOOLS, rules))
    assert [each.tool for each in NATIVE.parse(choice["message"], TOOLS).calls] == ["order"]
    # Most of these tokens were the only one allowed, and the model expected none of them.
    assert max(token["logprob"] for token in choice["logprobs"]["content"]) < -1


@pytest.mark.parametrize(
    "outputs",
    [
        {},
        {"regex": "a"},
        {"json": {"type": "whole number"}},
        {"json": {"$ref": "#"}},
        {"structural_tag": "["},
        {"structural_tag": '{"format": {"type": "token", "token": 1}}'},
    ],
)
def test_a_grammar_that_it_cannot_follow_is_a_400(post, outputs):
    response = post({"structured_outputs": outputs})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "structured_outputs")
    assert post({"max_tokens": 1}).status_code == 200


def test_one_failing_request_leaves_the_others_alone(served, scheduler):
    def generation(prompt, **options):
        return Generation(prompt, 40, lambda: None, **options)

    expected = generation([5, 6])
    scheduler.submit(expected)
    wait_for(lambda: expected.finish_reason)
    outside = served.config.vocab_size
    batch = [
        generation([5, 6]),
        generation([7, outside]),  # It fails in the forward pass that all share.
        generation([outside, 7], scored_prompt_tokens=1),  # It fails when it is admitted.
        generation([8, 9], temperature=torch.nan),  # It fails when it is sampled.
    ]
    for each in batch:
        scheduler.submit(each)
    wait_for(lambda: all(each.finish_reason for each in batch))
    assert [each.finish_reason for each in batch] == [expected.finish_reason] + ["error"] * 3
    assert batch[0].output == expected.output
