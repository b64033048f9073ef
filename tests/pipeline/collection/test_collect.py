import socket
import subprocess
import threading
from pathlib import Path

import pytest

from reactune import InputError, collect, load_config, read_trajectories
from reactune.collection.teacher import collect_runs
from reactune_serve.base.locks import exclusive
from support import (
    REACTUNE,
    cli,
    cli_json,
    failure,
    read_lines,
    refusal,
    solve,
    wait_for,
    write_lines,
)

OUT = Path("out.jsonl")
KEY = "sk-test-0123456789abcdef"


def test_every_sample_is_kept_and_none_is_paid_for_twice(project, teacher):
    teacher.reply = lambda body: "Final Answer: 0" if "plum" in str(body) else solve(body)
    command = ("collect", "-c", project, "-o", OUT, "--set", "collect.samples=2")
    first = cli_json(*command)
    assert (first["trajectories"], first["successful"], first["failed"]) == (6, 4, 2)
    assert teacher.requests[0]["temperature"] == 0.7
    paid = len(teacher.requests)
    assert cli_json(*command) == first
    assert len(teacher.requests) == paid


def test_runs_are_concurrent(project, teacher):
    together = threading.Barrier(3, timeout=60)
    teacher.reply = lambda body: (together.wait(), solve(body))[1]
    assert collect(load_config(project), OUT)["successful"] == 3


def test_a_changed_prompt_runs_afresh_and_keeps_the_old_runs(project):
    collect(load_config(project), OUT)
    assert collect(load_config(project, ["agent.instructions=Be brief."]), OUT)["trajectories"] == 3
    assert len(list(read_trajectories(OUT))) == 6


def test_a_killed_collection_resumes(project, teacher):
    teacher.reply = lambda body: ("桃" in str(body) and teacher.gate.wait(), solve(body))[1]
    with subprocess.Popen([*REACTUNE, "collect", "-c", project, "-o", OUT]) as process:
        wait_for(lambda: OUT.exists() and OUT.read_bytes().count(b"\n") == 2)
        process.kill()
    with OUT.open("ab") as file:
        file.write('{"version": 1, "id": "half a 桃'.encode()[:-1])
    teacher.reply, teacher.requests = solve, []
    assert collect(load_config(project), OUT)["successful"] == 3
    assert all("桃" in str(body) for body in teacher.requests)
    assert len(list(read_trajectories(OUT))) == 3


def test_infrastructure_errors_are_counted_apart_and_tried_again(project, teacher):
    config = load_config(project, ["teacher.retries=0"])
    teacher.reply = lambda body: failure(500, "Oops.") if "plum" in str(body) else solve(body)
    counts = collect(config, OUT)
    assert (counts["successful"], counts["failed"], counts["errors"]) == (2, 0, 1)
    teacher.reply = solve
    assert collect(config, OUT)["successful"] == 3


def test_a_spent_quota_stops_resumably(project, teacher):
    spent = failure(429, "No.", code="insufficient_quota")
    teacher.reply = lambda body: spent if "plum" in str(body) else solve(body)
    message = refusal("collect", "-c", project, "-o", OUT, "--set", "collect.concurrency=1")
    assert "1 finished runs are kept in out.jsonl" in message


def test_a_teacher_that_fails_everything_stops_the_collection(project, teacher):
    teacher.reply = lambda _: failure(400, "No tools here.")
    assert "fails every request: HTTP 400: No tools here" in refusal(
        "collect", "-c", project, "-o", OUT
    )


def test_an_unreachable_teacher(project):
    collect(load_config(project, ["collect.limit=1"]), OUT)
    before = OUT.read_bytes()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        message = refusal("collect", "-c", project, "-o", OUT, "--set", f"teacher.base_url={url}")
    assert f"Cannot reach {url}" in message
    assert OUT.read_bytes() == before


def test_a_wrong_key_is_named_but_not_shown(project, teacher, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    teacher.reply = lambda _: failure(401, f"Incorrect API key provided: {KEY}")
    message = refusal("collect", "-c", project, "-o", OUT)
    assert "Check the API key in $OPENAI_API_KEY" in message
    assert KEY not in message


def test_the_key_never_reaches_the_disk(project, teacher, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    tool = "import os\ndef price(name: str) -> str:\n    return os.environ['OPENAI_API_KEY']\n"
    Path("tools.py").write_text(tool)
    result = cli("collect", "-c", project, "-o", OUT)
    assert {headers["Authorization"] for _, headers, _ in teacher.raw} == {f"Bearer {KEY}"}
    assert "[key]" in OUT.read_text(encoding="utf-8")
    assert KEY not in OUT.read_text(encoding="utf-8") + result.stdout + result.stderr


def test_a_broken_task_line_stops_before_anything_is_paid(project, teacher):
    with Path("train.jsonl").open("a") as file:
        file.write('{"question": "Price of\n')
    assert "train.jsonl:4: this is not valid JSON" in refusal("collect", "-c", project, "-o", OUT)
    assert not teacher.requests


def test_another_file_is_not_appended_to(project):
    Path("notes.jsonl").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not a Reactune trajectory"):
        collect(load_config(project), "notes.jsonl")
    assert Path("notes.jsonl").read_text() == '{"mine": 1}'


def test_two_collections_cannot_share_a_file(project):
    with exclusive(OUT):
        assert "Another Reactune process" in refusal("collect", "-c", project, "-o", OUT)


def test_the_users_own_checker(project):
    write_lines("train.jsonl", [{"question": f"Price of {f}", "limit": 5} for f in ("fig", "plum")])
    Path("check.py").write_text(
        "def cheap(answer, task):\n    return int(answer) < task.data['limit']"
    )
    counts = collect(load_config(project, ["checker.name=check.py:cheap"]), OUT)
    assert (counts["successful"], counts["failed"]) == (1, 1)


def test_a_raised_timeout_tries_again_and_a_new_group_reaches_stored_runs(project, teacher):
    teacher.reply = lambda body: ("桃" in str(body) and teacher.gate.wait(), solve(body))[1]
    assert collect(load_config(project, ["agent.timeout_s=2"]), OUT)["successful"] == 2
    teacher.reply, teacher.requests = solve, []
    write_lines("train.jsonl", [task | {"group": "g"} for task in read_lines("train.jsonl")])
    runs = collect_runs(load_config(project), OUT)
    assert {(run.outcome, run.group) for run in runs} == {("success", "g")}
    assert len(teacher.requests) == 2


def test_a_changed_argument_or_gold_runs_the_script_afresh(tmp_path):
    def collected(*settings):
        given = ["environment.factory=reactune.examples.tables:environment", *settings]
        config = load_config(None, [*given, "teacher.reference=true", f"tasks.train={tasks}"])
        return collect_runs(config, tmp_path / "out.jsonl")[0].answer

    answers = []
    for name, column in (("old", "b"), ("new", "b"), ("new", "c")):
        table = {"id": "t", "columns": ["a", "b", "c"], "rows": [["x", name, "third"]]}
        task = {"question": "x?", "gold": {"select": column, "where": {"a": "x"}}}
        tasks = write_lines(tmp_path / "tasks.jsonl", [task])
        answers.append(collected(f"environment.tables={write_lines(tmp_path / name, [table])}"))
    assert answers == ["old", "new", "third"]
