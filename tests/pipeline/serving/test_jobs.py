"""Runs that wait for a person, and runs over HTTP."""

import json
import os
import pty
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import httpx2
import pytest
from sse_starlette.sse import AppStatus

import reactune
from reactune.core.json_values import dump
from reactune.serving.jobs import api
from support import REACTUNE, cli, cli_json, read_lines, solve, wait_for, write_lines

HUMAN = "--set=environment.ask_human=true"


@pytest.fixture(autouse=True)
def _asks_first(teacher):
    def reply(body):
        if len(body["messages"]) == 2:
            return "Action: AskHumanHelpTool\nAction Input: 哪种水果？"
        if len(body["messages"]) == 4:
            return f"Action: price\nAction Input: {body['messages'][-1]['content'].split()[-1]}"
        return solve(body)

    teacher.reply = reply


@contextmanager
def serving(project):
    command = [*REACTUNE, "jobs", "-c", project, HUMAN, "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["base_url"]
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield http
        finally:
            process.kill()


def events(http, run, **headers):
    lines = http.get(f"/runs/{run}/events", headers=headers).text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


def test_a_terminal_is_asked_and_sees_the_steps(project):
    ours, theirs = pty.openpty()
    os.write(ours, "桃\n".encode())
    command = [*REACTUNE, "ask", "-c", project, HUMAN, "How much?"]
    shown = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=60).stdout
    assert shown.index("asks: 哪种水果？") < shown.index("Result: 桃") < shown.index("Answer: 9")


def test_without_a_terminal_the_run_pauses_and_is_resumed(project, teacher):
    paused = cli("ask", "-c", project, HUMAN, "How much?", "--json")
    said = json.loads(paused.stdout)
    assert (paused.returncode, said["stopped"], said["asks"]) == (1, "question", "哪种水果？")
    assert f"--resume {said['id']}" in paused.stderr
    assert cli_json("ask", "-c", project, HUMAN, "--resume", said["id"], "fig")["answer"] == "3"
    assert len(teacher.requests) == 3


def test_unattended_it_takes_the_tasks_reply_and_only_the_question_is_learnt(project):
    tasks = [{"question": "How much?", "answer": 7, "replies": "plum"}, {"question": "And?"}]
    write_lines("train.jsonl", tasks)
    config = reactune.load_config(project, ["environment.ask_human=true"])
    reactune.collect(config, "runs.jsonl")
    firsts = {run.calls[0].observation for run in reactune.read_trajectories("runs.jsonl")}
    assert firsts == {"plum", "Error: nobody is there to answer"}
    reactune.curate("runs.jsonl", "kept.jsonl", config)
    reactune.format_runs("kept.jsonl", "rows.jsonl", config)
    (row,) = read_lines("rows.jsonl")
    asked, replied = row["messages"][2:4]
    assert ("哪种水果" in asked["content"], asked["weight"]) == (True, 1)
    assert replied == {"role": "user", "content": "Observation: plum"}


def test_runs_over_http_outlive_a_kill(project, teacher):
    asks = teacher.reply
    with serving(project) as http:
        waiting = http.post("/runs", json={"question": "How much?"}).json()["id"]
        assert [event["type"] for event in events(http, waiting)] == ["step", "waiting"]
        teacher.reply = lambda body: teacher.gate.wait() and ""
        stuck = http.post("/runs", json={"question": "And now?"}).json()["id"]
        wait_for(lambda: len(teacher.requests) == 2)
        assert http.post(f"/runs/{stuck}/resume").status_code == 409
    teacher.reply = asks
    with serving(project) as http:
        assert events(http, stuck)[-1]["asks"] == "哪种水果？"
        assert http.post(f"/runs/{waiting}/reply", json={"text": "桃"}).status_code == 202
        later = events(http, waiting, **{"Last-Event-ID": "2"})
        assert [event["type"] for event in later] == ["result", "step", "result", "step", "done"]
        assert http.get(f"/runs/{waiting}").json()["answer"] == "9"
        refused = [
            http.post("/runs", content=b"{"),
            http.post("/runs", json={"question": " "}),
            http.get("/runs/nothing"),
            http.post(f"/runs/{waiting}/reply", json={"text": "again"}),
        ]
        assert [response.status_code for response in refused] == [400, 400, 404, 409]


def test_keys_guard_the_runs(project, monkeypatch):
    with pytest.raises(reactune.InputError, match="REACTUNE_JOBS_KEYS"):
        reactune.serve_jobs(reactune.load_config(project, ["jobs.host=0.0.0.0"])).__enter__()
    monkeypatch.setenv("REACTUNE_JOBS_KEYS", "jobs-key-123")
    with reactune.serve_jobs(reactune.load_config(project, ["jobs.port=0"])) as server:
        url, key = f"{server.base_url}/runs/{'0' * 16}", {"Authorization": "Bearer jobs-key-123"}
        assert [httpx2.get(url, headers=h).status_code for h in ({}, key)] == [401, 404]


@contextmanager
def serving_here(project):
    config = reactune.load_config(project, ["jobs.port=0", "environment.ask_human=true"])
    with reactune.serve_jobs(config) as server:
        yield server.base_url


def test_each_event_has_an_id_a_name_and_one_line_of_data(project):
    with serving_here(project) as url, httpx2.Client(base_url=url, trust_env=False) as http:
        run = http.post("/runs", json={"question": "How much?"}).json()["id"]
        response = http.get(f"/runs/{run}/events", timeout=60)
        stored = http.get(f"/runs/{run}").json()["events"]
        resumed = http.get(f"/runs/{run}/events", headers={"Last-Event-ID": "1"})
    frames = [
        f"id: {number}\nevent: {event['type']}\ndata: {dump(event)}\n\n"
        for number, event in enumerate(stored, start=1)
    ]
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert (len(frames), response.text, resumed.text) == (2, "".join(frames), frames[1])


@pytest.mark.parametrize("another_server_had_a_signal", [False, True])
def test_a_quiet_stream_is_kept_alive_and_ends_cleanly_with_its_server(
    project, teacher, monkeypatch, another_server_had_a_signal
):
    monkeypatch.setattr(AppStatus, "should_exit", another_server_had_a_signal)
    monkeypatch.setattr(api, "_KEEP_ALIVE", replace(api._KEEP_ALIVE, interval_s=0.2))
    teacher.reply = lambda body: teacher.gate.wait() and ""
    with ExitStack() as server:
        url = server.enter_context(serving_here(project))
        with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
            run = http.post("/runs", json={"question": "How much?"}).json()["id"]
            with http.stream("GET", f"/runs/{run}/events") as response:
                lines = response.iter_lines()
                assert [next(lines) for _ in range(8)] == [": still running", ""] * 4
                server.close()
                assert set(lines) <= {": still running", ""}  # A stream that is cut raises.
    assert AppStatus.should_exit is another_server_had_a_signal
