"""What the cascade does with a request's rules. The student's replies are scripts."""

import asyncio
import json
from dataclasses import dataclass

import pytest

import reactune
from reactune.agent.escalation import to_client_message
from reactune.prompts.clients import Client
from reactune_serve.base.schemas import find_violation
from reactune_serve.gateway.cascade import STUDENT_DOWN, STUDENT_REFUSED, Cascade, EscalationError
from reactune_serve.gateway.contracts import ReplyCheck
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import teacher_only_field
from support import spec

CHAT = "/v1/chat/completions"
COUNT = {
    "type": "object",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "buy", "parameters": COUNT, "strict": True}},
    {"type": "function", "function": {"name": "final_result", "parameters": COUNT}},
]
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"schema": COUNT}}}


@dataclass
class AnyRequest:
    """A student that takes every request, and is its own `StudentRequest`."""

    request: dict
    model = "student"
    call_type = "any"
    second_guesses = 0

    def prepare(self, chat):
        return self

    def grounding_fields(self, reply):
        return {}

    def check(self, reply):
        return ReplyCheck(to_client_message(reply, Client(reactune.get_dialect("tools"), [])))


def call(name="buy", **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def answer(fields, text, finish_reason="stop", path=CHAT, ask=None, request=None):
    """Return the message that the client gets in `student` mode, or the reason to escalate."""

    async def say(_):
        return Reply({"content": text}, finish_reason)

    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS} | fields
    cascade = Cascade([AnyRequest(request or {})], GatewaySettings(), checks_steps=False)
    try:
        return asyncio.run(cascade.answer(cascade.prepare(path, body), body, ask or say)).message
    except EscalationError as error:
        return error.reason


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        (FORMAT, '{"count": "2"}', "response_format"),
        (FORMAT, '{"count": 2, "more": 1}', "response_format"),
        (FORMAT, '```json\n{"count": 2}\n```', "response_format"),
        ({"response_format": {"type": "json_object"}}, "[2]", "response_format"),
        ({"response_format": {"type": "json_object"}}, '{"count": NaN}', "response_format"),
        ({}, call(count="2"), "breaks_schema"),
        ({}, call("Buy", count=2), "breaks_schema"),
        ({}, '<tool_call>{"name": "buy", "argu', "breaks_schema"),
        ({"tool_choice": "required"}, call("sell"), "tool_choice"),
        ({"tool_choice": "none"}, "<tool_call>{", "tool_choice"),
        (
            {"tool_choice": {"type": "function", "function": {"name": "final_result"}}},
            call(count=2),
            "tool_choice",
        ),
        ({"parallel_tool_calls": False}, call(count=1) + call(count=2), "parallel_tool_calls"),
    ],
)
def test_a_violation_goes_to_the_teacher_even_in_student_mode(fields, text, reason):
    assert answer(fields, text) == reason


def test_a_valid_answer_is_sent_as_it_was_written_unless_it_was_cut_off():
    assert answer(FORMAT, '{"count":2}')["content"] == '{"count":2}'
    assert answer(FORMAT, '{"count":2}', "length") == "response_format"


def test_the_rules_of_the_responses_api_are_checked_too():
    fields = {"input": "Hi", "text": {"format": {"type": "json_schema", "schema": COUNT}}}
    assert answer(fields, "{}", path="/v1/responses") == "response_format"
    assert answer(fields, '{"count": 2}', path="/v1/responses")["content"] == '{"count": 2}'


def test_the_rules_of_anthropics_api_are_checked_too():
    def anthropic(text, **fields):
        tools = [{"name": "buy", "input_schema": COUNT, "strict": True}]
        return answer({"tools": tools, "max_tokens": 9} | fields, text, path="/v1/messages")

    assert anthropic("Hi", tool_choice={"type": "auto"})["content"] == "Hi"
    assert anthropic(call(count=2), tool_choice={"type": "tool", "name": "buy"})["tool_calls"]
    assert anthropic("Hi", tool_choice={"type": "any"}) == "tool_choice"
    assert anthropic(call(count="2")) == "breaks_schema"
    output_config = {"format": {"type": "json_schema", "schema": COUNT}}
    assert anthropic("{}", output_config=output_config) == "response_format"


def test_the_client_gets_the_call_that_was_checked():
    client = Client(reactune.get_dialect("tools"), [spec("price", name="string")])
    text = '<tool_call>{"name": "Price", "arguments": {"name": "fig"}}</tool_call>'
    (sent,) = to_client_message(Reply({"content": text}), client)["tool_calls"]
    assert sent["function"] == {"name": "price", "arguments": '{"name": "fig"}'}


def test_a_client_that_parses_all_text_gets_no_thought_beside_a_call():
    assert answer({}, "Fine. " + call(count=2))["content"] == "Fine."
    message = answer(FORMAT, "Fine. " + call(count=2))
    assert (message["content"], len(message["tool_calls"])) == (None, 1)


def test_a_finishing_tool_comes_back_as_a_call():
    (sent,) = answer({"tool_choice": "required"}, call("final_result", count=2))["tool_calls"]
    assert sent["function"] == {"name": "final_result", "arguments": '{"count": 2}'}


@pytest.mark.parametrize("failure", [STUDENT_REFUSED, STUDENT_DOWN])
def test_a_grammar_that_the_engine_fails_on_is_left_out(failure):
    asked = []

    async def ask(request):
        asked.append(request)
        if "structured_outputs" in request:
            raise EscalationError(failure)
        return Reply({"content": '{"count": 2}'})

    message = answer(FORMAT | {"stop": "END"}, None, ask=ask, request={"structured_outputs": {}})
    assert message["content"] == '{"count": 2}'
    assert [request["stop"] for request in asked] == ["END", "END"]


@pytest.mark.parametrize(
    ("kind", "field"),
    [("any", None), ("tool", None), ("allowed_tools", "tool_choice"), ("custom", "tool_choice")],
)
def test_only_the_teacher_obeys_a_tool_choice_that_the_rules_cannot_express(kind, field):
    assert teacher_only_field(CHAT, {"tool_choice": {"type": kind}}) == field


def doubling_references(draft):
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    levels["d0"] |= draft
    return {"$ref": "#/$defs/d0", "$defs": levels | {"d60": {}}}


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"pattern": "^(a+)+$"}, "a" * 99 + "!", "does not match"),
        ({"pattern": "^(?=a)a$"}, "a", "linear time"),
        (
            {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
            {"aa": 1, "a" * 99 + "!": 1},
            "a!' was unexpected",
        ),
        ({"patternProperties": {"^a": {"type": "string"}}}, {"ab": 1}, "ab: 1 is not"),
        ({"$ref": "http://127.0.0.1:1/schema"}, 1, "not part of it"),
        ({"$ref": "#"}, 1, "without end"),
        (doubling_references({"$schema": "http://json-schema.org/draft-07/schema#"}), 1, "long"),
        ({"type": "whole number"}, 1, "no JSON Schema"),
        ({"format": "date"}, "2026-02-30", "is not a 'date'"),
        ({"format": "date-time"}, "2026-02-03T10:00", "is not a 'date-time'"),
    ],
)
def test_an_exact_check_passes_nothing_that_it_cannot_prove(schema, value, message):
    assert message in find_violation(schema, value, exact=True)
