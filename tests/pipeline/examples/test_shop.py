"""The shop example: its scripted teacher is always right, and a wrong agent never is."""

import io
import json
import socket
import subprocess
import sys
import threading
from unittest.mock import Mock

import openai
import pytest

import reactune
from reactune.agent.checkers import exact
from reactune.examples.shop.__main__ import main
from reactune.examples.shop.agent import play
from reactune.examples.shop.customers import make_conversation
from reactune.examples.shop.prompts import CLOSINGS, WRITE_TOOLS
from reactune.examples.shop.teacher import TeacherServer, complete

CONVERSATIONS = [make_conversation(number) for number in range(300)]
WITH_WRITES = [each for each in CONVERSATIONS[:100] if "writes: none" not in each.answer]


def teacher(kind, request):
    return complete(request)


def is_right(conversation, model):
    task = reactune.Task(id="task", question="question", answer=conversation.answer)
    return exact(play(conversation, model).answer, task)


def completion(**message):
    return {"id": "reply", "choices": [{"message": {"role": "assistant", **message}}]}


def saying(text, status="done"):
    return completion(content=json.dumps({"message": text, "status": status}))


def calling(tool, arguments):
    return completion(tool_calls=[{"id": "1", "function": {"name": tool, "arguments": arguments}}])


def message_of(reply):
    return reply["choices"][0]["message"]


def write_of(reply):
    calls = [call["function"] for call in message_of(reply).get("tool_calls", [])]
    return next((call for call in calls if call["name"] in WRITE_TOOLS), None)


def asks_to_confirm(reply):
    return "Do you want me to" in (message_of(reply)["content"] or "")


@pytest.fixture
def teacher_url(monkeypatch):
    with TeacherServer(0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        yield server.base_url
        server.shutdown()


def test_the_scripted_teacher_gets_every_conversation_right():
    for conversation in CONVERSATIONS:
        result = play(conversation, teacher)
        assert result.answer == conversation.answer
        assert result.title != "General question"


def test_conversations_vary_and_depend_only_on_their_number():
    assert make_conversation(7) == CONVERSATIONS[7]
    assert len({str(each.first_request()) for each in CONVERSATIONS}) == len(CONVERSATIONS)
    assert {len(each.first_request()["tools"]) for each in CONVERSATIONS} == {10, 11, 12}
    assert {len(each.turns) for each in CONVERSATIONS} == {1, 2, 3, 4}
    assert "Monday, 7 December 2026" in CONVERSATIONS[19].first_request()["messages"][0]["content"]
    assert "Tuesday, 8 December 2026" in CONVERSATIONS[20].first_request()["messages"][0]["content"]
    for closing in CLOSINGS.values():
        words = max(closing.replace("}", "{").split("{")[::2], key=len)
        assert any(words in each.answer for each in CONVERSATIONS), closing


def test_a_write_before_the_customer_agrees_is_wrong_even_with_the_right_last_message():
    def make_hasty_agent(conversation):
        replies = []
        play(conversation, lambda kind, request: replies.append(complete(request)) or replies[-1])
        place = next(index for index, reply in enumerate(replies) if write_of(reply))
        replies.insert(place - 1, replies.pop(place))
        return lambda kind, request: replies.pop(0)

    for conversation in WITH_WRITES:
        last_message = conversation.answer.partition("|")[0]
        assert play(conversation, make_hasty_agent(conversation)).answer.startswith(last_message)
        assert not is_right(conversation, make_hasty_agent(conversation))


def test_a_customer_who_is_not_asked_to_confirm_leaves():
    def vague_agent(kind, request):
        reply = complete(request)
        return saying("Anything else?", "waiting") if asks_to_confirm(reply) else reply

    assert all("customer left" in play(each, vague_agent).answer for each in WITH_WRITES)


def test_a_write_to_the_wrong_order_is_wrong():
    def careless_agent(kind, request):
        reply = complete(request)
        if write := write_of(reply):
            write["arguments"] = write["arguments"].replace("PP-", "PP-1")
        return reply

    assert not any(is_right(each, careless_agent) for each in WITH_WRITES)


def test_the_right_last_message_without_its_write_is_wrong():
    for conversation in WITH_WRITES:

        def lying_agent(kind, request, answer=conversation.answer):
            reply = complete(request)
            return saying(answer.partition(" |")[0]) if write_of(reply) else reply

        assert not is_right(conversation, lying_agent)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (saying(""), ""),
        (saying("Hello", "finished"), "broke the schema"),
        (completion(content='{"message": "Hello"}'), "broke the schema"),
        (completion(content="Hello"), "could not be read"),
        (completion(content=None), "could not be read"),
        ({}, "could not be read"),
        (calling("search_help", '{"words": "parcel"}'), "no reply after 6 steps"),
        (calling("get_order", '{"order_id": "PP-1"}'), "no reply after 6 steps"),
        (calling("get_order", '{"order_id": 1}'), "broke its schema"),
        (calling("open_ticket", '{"summary": "", "urgency": "now"}'), "broke its schema"),
        (calling("get_order", "{"), "could not be read"),
        (calling("refund_all", "{}"), "not offered"),
    ],
)
def test_a_broken_or_idle_agent_is_wrong_and_does_not_crash(reply, reason):
    for conversation in CONVERSATIONS[:40]:
        assert reason in play(conversation, lambda kind, request: reply).answer
        assert not is_right(conversation, lambda kind, request: reply)


def test_chat_through_a_gateway_is_recorded_with_its_votes(
    teacher_url, tmp_path, monkeypatch, capsys
):
    settings = [f"teacher.base_url={teacher_url}", f"gateway.record={tmp_path}", "gateway.port=0"]
    with reactune.gateway(reactune.load_config(None, settings)) as gateway:
        monkeypatch.setenv("OPENAI_BASE_URL", gateway.base_url)
        assert main(["chat", "0", "10", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["right"] == summary["conversations"] == 10
    assert 5 < summary["votes_recorded"] == summary["votes"]
    agent, title = summary["calls"]
    assert (agent["kind"], agent["served_by"]) == ("agent", "teacher")
    assert (title["kind"], title["requests"]) == ("title", 10)
    assert agent["prompt_tokens"] > 1000 * agent["requests"]


def test_chat_prints_a_table(teacher_url, capsys):
    assert main(["chat", "0", "3", "--no-feedback"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].split()[:3] == ["title", "endpoint", "3"]
    assert lines[3:] == ["3 of 3 conversations were right."]


def test_chat_pauses_before_each_conversation(teacher_url, monkeypatch):
    pauses = []
    monkeypatch.setattr("reactune.examples.shop.__main__.time", Mock(sleep=pauses.append))
    assert main(["chat", "0", "2", "--no-feedback", "--pause", "3"]) == 0
    assert pauses == [3, 3]


def test_answer_solves_a_task_with_only_the_standard_library(teacher_url, capsys):
    main(["tasks", "5", "6"])
    task = json.loads(capsys.readouterr().out)
    expected = task.pop("answer")
    # -S leaves out every installed package.
    command = [sys.executable, "-S", "-m", "reactune.examples.shop", "answer"]
    source = f"{reactune.__path__[0]}/.."
    printed = subprocess.check_output(command, input=json.dumps(task), text=True, cwd=source)
    assert json.loads(printed)["answer"] == expected


def test_an_http_error_is_a_wrong_answer(teacher_url, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{teacher_url}/nothing")
    monkeypatch.setattr("sys.stdin", io.StringIO('{"number": 1}'))
    assert main(["answer"]) == 0
    assert "HTTP 404" in json.loads(capsys.readouterr().out)["answer"]


def test_the_openai_client_reads_the_teachers_stream(teacher_url):
    with openai.OpenAI(base_url=teacher_url, api_key="none") as client:
        request = CONVERSATIONS[0].first_request()
        (chunk,) = client.chat.completions.create(model="gpt-4o", stream=True, **request)
    assert chunk.system_fingerprint == "scripted-teacher"
    assert chunk.choices[0].delta.content == message_of(complete(request))["content"]


def test_bad_input_names_the_fix(monkeypatch, capsys):
    def error_of(*arguments):
        assert main(list(arguments)) == 2
        return capsys.readouterr().err

    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr("sys.stdin", io.StringIO("hello"))
    assert "Set OPENAI_BASE_URL" in error_of("chat", "0", "1")
    assert "greater than FROM" in error_of("tasks", "3", "3")
    assert "line 1" in error_of("answer")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
        assert "start its server" in error_of("chat", "0", "1")
        assert "Change --port" in error_of("teacher", "--port", str(port))
