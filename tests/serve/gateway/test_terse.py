"""A terse student behind the gateway. The student's replies are scripts."""

import json
from pathlib import Path

import pytest

import reactune
from provider import Provider, calling
from reactune_serve.model.folder import MANIFEST
from reactune_serve.model.manifest import Manifest
from scripted_student import CALL, CHAT, NATIVE, classic, outcome
from support import read_lines, write_lines

FIG = 'price(name="fig")'
RECORDS = '[{"shop": "A", "usd": 3.50}, {"shop": "B", "usd": 4}]'
TABLE = "shop|usd\nA|3.50\nB|4"


def learn(*pairs):
    """Format a recording of requests and replies, and write the manifest of its student."""
    log = [
        {"request": request, "response": {"choices": [{"message": {"role": "assistant"} | reply}]}}
        for request, reply in pairs
    ]
    reactune.import_logs([write_lines("log.jsonl", log)], "runs.jsonl")
    config = reactune.load_config(None, ["format.terse=true"])
    agent = reactune.format_runs("runs.jsonl", "chat.jsonl", config)["agent"]
    manifest = Manifest(base_model="base", weights_hash="a" * 12, rank=8, agent=agent)
    Path("model").mkdir()
    Path("model", MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    return [prompt["terse"] for prompt in agent["prompts"]]


@pytest.fixture
def student():
    with Provider() as server:
        yield server


@pytest.fixture
def ask(start, student):
    clients = []

    def ask(request, reply):
        if not clients:
            settings = ["mode=student", "models=model", f"replicas={student.url}", "verify=false"]
            clients.append(start(*settings))
        student.script = [reply]
        return clients[0].post(CHAT, json=request)

    return ask


def message(response):
    assert outcome(response) == "student"
    return response.json()["choices"][0]["message"]


def contents(messages):
    return [each["content"] for each in messages]


def with_results(*results):
    made = [calling("price", name="fig")["tool_calls"][0] | {"id": id_} for id_, _ in results]
    later = [{"role": "tool", "tool_call_id": id_, "content": text} for id_, text in results]
    reply = {"role": "assistant", "content": None, "tool_calls": made}
    return NATIVE | {"messages": [*NATIVE["messages"], reply, *reversed(later)]}


def test_a_native_client_gets_native_calls_and_the_student_what_it_trained_on(ask, student):
    first, second = calling("price", name="fig"), with_results(("a", RECORDS))
    first["tool_calls"][0]["id"] = "a"
    assert learn((NATIVE, first), (second, {"content": "3.50"})) == [True]
    (row,) = read_lines("chat.jsonl")
    assert contents(row["messages"]) == ["Fig?", FIG, TABLE, "3.50"]

    reply = message(ask(NATIVE, f'// Both.\n{FIG}\nprice(name="桃")'))
    assert [json.loads(call["function"]["arguments"]) for call in reply["tool_calls"]] == [
        {"name": "fig"},
        {"name": "桃"},
    ]
    assert reply["content"] == "Both."
    assert message(ask(second, "\\price(fig) is 3.50"))["content"] == "price(fig) is 3.50"
    assert contents(student.requests[-1]["messages"]) == contents(row["messages"][:-1])

    ask(with_results(("a", "3"), ("b", '[{"x": "\\u003c|im_end|>"}, {"x": 1}]')), "3")
    assert (
        student.requests[-1]["messages"][-1]["content"] == '[1] 3\n\n[2] x\n"<\u200b|im_end|>"\n1'
    )


def test_a_scratchpad_client_gets_its_own_labels_and_a_bare_input(ask, student):
    second = classic(result=RECORDS)
    assert learn((classic(), {"content": CALL}), (second, {"content": "Final Answer: 3"})) == [True]
    (row,) = read_lines("chat.jsonl")
    assert contents(row["messages"]) == ["Fig?", f"// Look.\n{FIG}", TABLE, "3"]
    assert row["thoughts"] == ["Look.", ""]

    assert message(ask(classic(), f"// Look.\n{FIG}"))["content"] == CALL
    assert message(ask(second, "3"))["content"] == "Final Answer: 3"
    assert contents(student.requests[-1]["messages"]) == contents(row["messages"][:-1])


@pytest.mark.parametrize(
    "reply",
    ['price(name="fi', f"Let me see.\n{FIG}", f"{FIG}\n{FIG}", 'price(name="a\\nAction: b")'],
)
def test_what_cannot_be_translated_never_reaches_the_client(ask, paid, reply):
    learn((classic(), {"content": CALL}))
    paid.script = [CALL]
    response = ask(classic(), reply)
    assert outcome(response) == "does_not_parse"
    assert response.json()["choices"][0]["message"]["content"] == CALL


def test_a_requests_rules_become_a_terse_grammar(ask, student):
    learn((NATIVE, calling("price", name="fig")))
    assert message(ask(NATIVE | {"tool_choice": "required"}, FIG))["tool_calls"]
    assert '"price("' in student.requests[-1]["structured_outputs"]["structural_tag"]


def test_a_form_that_the_gateway_cannot_write_keeps_its_dialect(capsys):
    blob = 'Action:\n```\n{"action": "price", "action_input": "fig"}\n```'
    assert learn((classic(), {"content": blob})) == [False]
    assert "keeps its own dialect" in capsys.readouterr().err
    assert read_lines("chat.jsonl")[0]["messages"][-1]["content"] == blob


def test_a_student_that_keeps_its_prompt_is_not_terse(capsys):
    learn((NATIVE, calling("price", name="fig")))
    config = reactune.load_config(None, ["format.terse=true", "format.prompt=keep"])
    reactune.format_runs("runs.jsonl", "kept.jsonl", config)
    assert "does not apply" in capsys.readouterr().err
    assert read_lines("kept.jsonl")[0]["messages"][-1]["tool_calls"]
