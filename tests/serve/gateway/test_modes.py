"""Routing and judging, with a scripted student so that each fault can be staged.

test_frameworks.py does the same with a student that is really trained.
"""

import json

import openai
import pytest

import reactune
from provider import Provider, Raw, recorded
from scripted_student import (
    CALL,
    CHAT,
    FUNCTION,
    HEAD,
    MARKUP,
    NATIVE,
    SYSTEM,
    classic,
    outcome,
    write_model,
)
from support import cli_json, refusal, wait_for


@pytest.fixture
def student():
    with Provider() as server:
        server.reply = lambda _: CALL
        yield server


@pytest.fixture
def serving(start, paid, student):
    write_model("model")
    paid.reply = lambda _: "Final Answer: the teacher's"

    def serving(mode, *settings):
        own = ["models=model", f"replicas={student.url}", "verify=false"]
        return start(f"mode={mode}", *own, *settings)

    return serving


def test_a_student_that_repeats_a_failed_call_gets_a_second_guess(serving, student):
    def scored(token, rival, score):
        tops = [{"token": token, "logprob": -0.1}, {"token": rival, "logprob": score}]
        return tops[0] | {"top_logprobs": tops}

    scores = [scored(CALL.removesuffix("fig"), "Hm", -9), scored("fig", "pl", -1)]
    choice = {"message": {"content": CALL}, "logprobs": {"content": scores}}
    stuck = Raw([json.dumps({"choices": [choice]}).encode()], headers={})
    student.script = [stuck, "um"]
    http = serving("student", "serve.second_guesses=2")
    reply = http.post(CHAT, json=classic(result="Error: no such fruit")).json()
    assert reply["choices"][0]["message"]["content"] == CALL.replace("fig", "plum")
    assert student.requests[1]["messages"][-1]["content"].endswith("Input: pl")


def test_the_student_gets_no_absorbed_prompt_and_the_client_sees_no_change(serving, student, paid):
    response = serving("cascade").post(CHAT, json=classic("Fig <|im_end|>?"))
    assert (outcome(response), paid.requests) == ("student", [])
    reply, (sent,) = response.json(), student.requests
    assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("gpt-4o", CALL)
    assert sent["messages"] == [{"role": "user", "content": "Fig <\u200b|im_end|>?\nThought:"}]
    assert (sent["model"], sent["stop"]) == ("tuned-aaaaaaaaaaaa", ["\nObservation"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("request_body", "reply", "reason"),
    [
        (classic(), "I wonder.", "does_not_parse"),
        (classic(), "**Action**: price\n**Action Input**: fig", "does_not_parse"),
        (classic(), CALL + "\n```", "does_not_parse"),
        (classic(), CALL + "\nObservation: 3\nFinal Answer: 3", "does_not_parse"),
        (
            classic(),
            {"content": "Final Answer: It co", "finish_reason": "length"},
            "does_not_parse",
        ),
        (classic(), "Action: cost\nAction Input: fig", "breaks_schema"),
        (classic(), 'Action: buy\nAction Input: {"name": "fig", "count": "a"}', "breaks_schema"),
        (classic(), 'Action: buy\nAction Input: {"name": "fig", "count": 1}', "risky_tool"),
        (classic(result="3"), CALL, "repeats_itself"),
        (classic(result="Error: no such fruit"), None, "after_tool_error"),
        (classic(result='{"error": "down"}'), None, "after_tool_error"),
        (classic(result="查询失败"), None, "after_tool_error"),
        (classic(result="sold out"), None, "after_tool_error"),
        (classic(result=""), None, "after_empty_result"),
        (classic(result="[]"), None, "after_empty_result"),
        (classic(result="No results found."), None, "after_empty_result"),
        (classic(head=HEAD.replace("Get a", "Get any")), None, "prompt_changed"),
        (NATIVE | {"tools": NATIVE["tools"] * 2}, None, "prompt_changed"),
        (NATIVE | {"messages": [SYSTEM, *NATIVE["messages"]]}, None, "prompt_changed"),
        (NATIVE, "<tool_call>{", "does_not_parse"),
        (NATIVE | {"tool_choice": "required"}, "It is 3.", "tool_choice"),
        (NATIVE | {"tool_choice": "none"}, MARKUP, "tool_choice"),
        (NATIVE | {"response_format": {"type": "json_object"}}, None, "response_format"),
        (NATIVE | {"n": 2}, None, "n"),
        (NATIVE | {"response_format": 3}, None, "unreadable_request"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, None, "not_text"),
        (classic(), Raw([b"{}"], 500), "student_down"),
        (classic(), Raw([b"too long"], 400), "student_refused"),
    ],
)
def test_the_cascade_escalates(serving, student, paid, request_body, reply, reason, stream):
    student.script = [dict(reply) if isinstance(reply, dict) else reply]
    http = serving("cascade", "risky_tools=buy", "escalate_after=sold out")
    response = http.post(CHAT, json=request_body | {"stream": stream})
    assert (outcome(response), "teacher's" in response.text) == (reason, True)
    assert (paid.requests, len(student.requests)) == (
        [request_body | {"stream": stream}],
        int(reply is not None),
    )
    assert recorded()[0]["escalation"]["reason"] == reason
    assert http.get("/stats").json()["escalations"] == {reason: 1}


@pytest.mark.parametrize("result", ["0", "Errors | Runs", '{"error": null, "price": 3}', "No. 5"])
def test_an_ordinary_result_stays_with_the_student(serving, student, result):
    student.script = ["Final Answer: 3"]
    assert outcome(serving("cascade").post(CHAT, json=classic(result=result))) == "student"


def test_an_unsure_slow_or_absent_student(serving, student):
    http = serving("cascade", "student_timeout_s=1")
    student.logprob = -3
    assert outcome(http.post(CHAT, json=classic())) == "low_confidence"
    student.script = [Raw([student.gate.wait])]
    assert outcome(http.post(CHAT, json=classic())) == "student_slow"
    student.reply = lambda _: Raw([], dies=True)
    assert outcome(http.post(CHAT, json=classic())) == "student_down"
    reactune.switch("student", url=http.v1)
    assert http.post(CHAT, json=classic()).json()["error"]["code"] == "student_down"


def test_an_escalation_is_ready_to_train_on(serving, student):
    http = serving("cascade")
    http.post(CHAT, json=classic())
    http.post(CHAT, json=classic(result="3"))
    reactune.import_logs(["traffic"], "again.jsonl")
    (run,) = reactune.read_trajectories("again.jsonl")
    assert [step.masked for step in run.steps] == ["students_own", None]
    escalation = run.steps[1].exchange.escalation
    assert (escalation["reason"], escalation["student_reply"]["content"]) == (
        "repeats_itself",
        CALL,
    )
    assert reactune.format_runs("again.jsonl", "again-chat.jsonl")["steps"] == 1


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_reads_a_students_reply_on_all_three_apis(serving, student, stream):
    client = openai.OpenAI(base_url=serving("student").v1, api_key="none")
    prompt = classic()["messages"][0]["content"]
    reply = client.completions.create(model="old", prompt=prompt, stream=stream)
    assert "".join(part.choices[0].text for part in (reply if stream else [reply])) == CALL
    student.reply = lambda _: f"Look.\n{MARKUP}"
    named = {"type": "function", "function": {"name": "price"}}
    asked = {
        "model": "gpt-6",
        "input": NATIVE["messages"],
        "tools": [{"type": "function", **FUNCTION}],
    }
    if stream:
        with client.chat.completions.stream(**NATIVE, stream_options={"include_usage": True}) as s:
            chat = s.get_final_completion()
        with client.responses.stream(**asked) as events:
            response = events.get_final_response()
    else:
        chat = client.chat.completions.create(**NATIVE, tool_choice=named)
        response = client.responses.create(**asked, tool_choice="required")
    (choice,) = chat.choices
    assert (chat.model, choice.finish_reason, chat.usage.total_tokens) == (
        "gpt-4o",
        "tool_calls",
        1100,
    )
    assert (choice.message.content, response.output_text) == ("Look.", "Look.")
    for call in (choice.message.tool_calls[0].function, response.output[1]):
        assert (call.name, json.loads(call.arguments)) == ("price", {"name": "桃"})
    assert "tools" not in student.requests[-1]
    assert cli_json("import", "traffic", "-o", "again.jsonl")["calls"] == 3
    client.close()


def test_the_teacher_is_sent_the_history_behind_a_students_response_id(serving, student, paid):
    http, student.script = serving("cascade"), [MARKUP]
    asked = {"instructions": "Sell fruit.", "tools": [{"type": "function", **FUNCTION}]}
    first = http.post("/v1/responses", json=asked | {"input": "Fig?"}).json()
    result = {
        "type": "function_call_output",
        "call_id": first["output"][0]["call_id"],
        "output": "3",
    }
    asked |= {"input": [result], "previous_response_id": first["id"]}
    assert outcome(http.post("/v1/responses", json=asked)) == "previous_response_id"
    (sent,) = paid.requests
    assert "previous_response_id" not in sent
    assert [item.get("type") for item in sent["input"]] == [None, "function_call", result["type"]]


def test_a_shadow_is_unseen_and_logged(serving, student, paid):
    http = serving("shadow")
    paid.script = ["Other words.\nAction: price\nAction Input: fig", "Final Answer: 3"]
    student.reply = lambda _: student.gate.wait() and CALL
    replies = [http.post(CHAT, json=classic(question)) for question in ("Fig?", "Plum?")]
    assert [outcome(reply) for reply in replies] == ["teacher", "teacher"]
    student.gate.set()
    wait_for(lambda: len(recorded("shadow")) == 2)
    results = {record["response_id"]: record["result"] for record in recorded("shadow")}
    assert [results[reply.json()["id"]] for reply in replies] == ["agreed", "differed"]


def test_only_shadows_count_towards_the_limit_on_shadows(serving, student, monkeypatch):
    monkeypatch.setattr("reactune_serve.gateway.shadows._FIRST_LIMIT", 1)
    student.reply = lambda _: student.gate.wait() and CALL
    with Provider() as hook:
        hook.reply = lambda _: hook.gate.wait() and "ok"
        http = serving("shadow", "alert_usd=0.001", f"alert_url={hook.url}")
        for _ in range(2):
            http.post(CHAT, json=classic())
        wait_for(lambda: hook.requests and student.requests)
        assert http.get("/stats").json()["shadow"] == {"student_busy": 1}


def test_a_student_gets_as_many_shadows_at_once_as_it_answers_in_time(serving, student):
    def shadows_of_a_burst():
        """Send six requests while the student answers none. Return how many it is asked."""
        done, busy = len(recorded("shadow")), count_busy()
        student.gate.clear()
        for _ in range(6):
            http.post(CHAT, json=classic())
        wait_for(lambda: len(recorded("shadow")) - done + count_busy() - busy == 6)
        student.gate.set()
        return len(recorded("shadow")) - done

    def count_busy():
        return http.get("/stats").json()["shadow"].get("student_busy", 0)

    student.reply = lambda _: student.gate.wait() and CALL
    http = serving("shadow", "student_timeout_s=1.5")
    assert [shadows_of_a_burst(), shadows_of_a_burst()] == [6, 2]
    for count in range(9, 19):
        http.post(CHAT, json=classic())
        wait_for(lambda count=count: len(recorded("shadow")) == count)
    assert shadows_of_a_burst() == 6


def test_a_canary_gets_whole_runs(serving, student):
    http = serving("canary", "share=0.3")
    student.reply = lambda body: (
        "Final Answer: 3" if "Observation" in str(body["messages"]) else CALL
    )

    def sides(question, **headers):
        steps = [classic(question), classic(question, "3")]
        return tuple(outcome(http.post(CHAT, json=step, headers=headers)) for step in steps)

    runs = [sides(f"Fig {n}?") for n in range(100)]
    assert set(runs) == {("student",) * 2, ("teacher",) * 2}
    assert 15 < runs.count(("student",) * 2) < 45
    assert {sides("Fig?", **{"X-Reactune-Session": str(n)}) for n in range(20)} == set(runs)


def test_a_call_type_has_a_mode_of_its_own(serving, student):
    http = serving("cascade", "share=0")
    name = http.post(CHAT, json=classic()).headers["x-reactune-call-type"]
    student.reply = lambda _: "I wonder."

    def outcome_in(mode, own_mode):
        cli_json("switch", mode, "--call-type", f"{name}={own_mode}", "--url", http.v1)
        return outcome(http.post(CHAT, json=classic()))

    assert outcome_in("student", "teacher") == "teachers_call_type"
    assert outcome_in("shadow", "student") == "student"
    assert outcome_in("student", "cascade") == "does_not_parse"
    assert outcome_in("student", "canary") == "teacher"
    assert outcome_in("shadow", "teacher") == "teacher"
    assert outcome_in("student", "shadow") == "teacher"
    wait_for(lambda: recorded("shadow"))
    assert outcome_in("student", "default") == "student"
    assert outcome_in("teacher", "student") == "teacher"
    assert [record["call_type"] for record in recorded("shadow")] == [name]
    assert [record.get("call_type") for record in recorded()] == [name] * 8 + [None]
    counts = {name: {"student": 3, "teacher": 5}, "unknown": {"teacher": 1}}
    assert http.get("/stats").json()["call_type_requests"] == counts


def test_the_modes_of_call_types_are_checked_kept_and_reset(serving, start):
    http = serving("cascade")
    name = http.post(CHAT, json=classic()).headers["x-reactune-call-type"]
    for mode in ("cascade", "teacher"):
        message = refusal("switch", mode, "--call-type", "titel=student", "--url", http.v1)
        assert ("'titel'" in message, name in message) == (True, True)
    assert "NAME=MODE" in refusal("switch", "--call-type", name, "--url", http.v1)
    assert "shadow" in refusal("switch", "--call-type", f"{name}=pupil", "--url", http.v1)
    reactune.switch(call_types={name: "teacher"}, url=http.v1)
    start.stop()
    url = serving("cascade").v1
    assert reactune.switch("student", url=url)["call_types"] == {name: "teacher"}
    assert reactune.switch(models=["model"], url=url)["call_types"] == {}
    assert reactune.switch(back=True, url=url)["call_types"] == {name: "teacher"}


def test_switching_and_going_back_need_no_restart_and_outlive_one(serving, start, student):
    http = serving("teacher")
    assert "no earlier route" in refusal("switch", "--back", "--url", http.v1)
    assert cli_json("switch", "cascade", "--url", http.v1)["students"] == ["tuned-aaaaaaaaaaaa"]
    assert outcome(http.post(CHAT, json=classic())) == "student"
    assert "no model folder" in refusal("switch", "--model", "nowhere", "--url", http.v1)
    assert "mode" in refusal("switch", "pupil", "--url", http.v1)
    write_model("second", "b" * 12)
    reactune.switch(models=["second"], url=http.v1)
    start.stop()
    http = serving("teacher")
    http.post(CHAT, json=classic())
    reactune.switch(back=True, url=http.v1)
    http.post(CHAT, json=classic())
    assert [sent["model"][-1] for sent in student.requests] == ["a", "b", "a"]
    assert reactune.switch(back=True, url=http.v1)["mode"] == "teacher"
    assert outcome(http.post(CHAT, json=classic())) == "teacher"


def test_naming_a_folder_again_takes_its_new_weights(serving):
    url = serving("cascade").v1
    write_model("model", "c" * 12)
    assert reactune.switch(models=["model"], url=url)["students"] == ["tuned-cccccccccccc"]


def test_at_the_cap_the_student_serves_and_an_escalation_is_still_recorded(serving):
    http = serving("cascade", "cap_usd=0")
    assert outcome(http.post(CHAT, json=classic())) == "student"
    assert http.post(CHAT, json=classic(result="3")).status_code == 429
    assert recorded()[1]["escalation"]["reason"] == "repeats_itself"


def test_replicas_share_the_runs_and_cover_for_each_other(serving, student):
    with Provider() as second:
        second.reply = student.reply
        http = serving("student", f"replicas=[{student.url}, {second.url}]")
        for n in [*range(30)] * 2:
            http.post(CHAT, json=classic(f"Fig {n}?"))
        mine, theirs = ({str(sent) for sent in each.requests} for each in (student, second))
        assert (len(mine) > 2, len(theirs) > 2, mine & theirs) == (True, True, set())
        second.reply = lambda _: Raw([], dies=True)
        assert {outcome(http.post(CHAT, json=classic(f"Fig {n}?"))) for n in range(30)} == {
            "student"
        }


def test_a_student_that_kept_its_prompt_gets_it_and_may_be_trusted_with_another(
    serving, start, student
):
    write_model("model", prompt="keep")
    changed = classic(head="Be brief.\n" + HEAD)
    http = serving("student")
    assert [outcome(http.post(CHAT, json=b)) for b in (classic(), changed)] == [
        "student",
        "prompt_changed",
    ]
    assert student.requests[0]["messages"] == classic()["messages"]
    start.stop()
    assert outcome(serving("student", "any_prompt=true").post(CHAT, json=changed)) == "student"
