"""A task's history is context in every stage. The teacher and the student are scripts."""

import asyncio
import csv
import json
import sys
from pathlib import Path

import pytest

import reactune
from provider import Provider
from reactune import InputError, read_tasks
from reactune.agent.policies import ModelPolicy
from reactune.collection.teacher import collect_runs, teacher_agent
from reactune.evaluation.arms import cascade_policy, student_arm
from reactune.llm.client import Endpoint
from reactune_serve.model.folder import MANIFEST, ModelFolder
from reactune_serve.model.manifest import Manifest
from support import fruit_run, read_lines, write_lines, write_runs

ASKED = {"role": "user", "content": "I am ada@example.org. Price of plum"}
CALL = {"id": "a", "function": {"name": "price", "arguments": '{"name": "plum"}'}}
CALLED = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "7"}
HISTORY = [ASKED, CALLED, RESULT, {"role": "assistant", "content": "It is 7."}]
TASK = {"question": "And fig", "answer": "3", "history": HISTORY}
AGENT = """
import json, os, sys, urllib.request
task, root = json.load(sys.stdin), os.environ["ANTHROPIC_BASE_URL"]
assert f"{root}/v1" == os.environ["OPENAI_BASE_URL"] and root == os.environ["AZURE_OPENAI_ENDPOINT"]
assert os.environ["ANTHROPIC_API_KEY"] and os.environ["AZURE_OPENAI_API_KEY"]
messages = [*task["history"], {"role": "user", "content": task["question"]}]
body = json.dumps({"model": "paid", "messages": messages}).encode()
urllib.request.urlopen(f"{root}/v1/chat/completions", body).read()
print(3)
"""


def test_a_history_is_read_from_a_cell_and_is_part_of_the_id(tmp_path):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        rows = [["Question", "History"], ["And fig", json.dumps(HISTORY)], ["And fig", ""]]
        csv.writer(file).writerows(rows)
    from_cell, without = read_tasks(tmp_path / "t.csv")
    typed = [ASKED | {"role": " User"}, *HISTORY[1:]]
    rows = [TASK | {"history": typed}, TASK | {"history": HISTORY[:1]}]
    from_line, shorter = read_tasks(write_lines(tmp_path / "t.jsonl", rows))
    assert (from_cell.id, from_cell.history) == (from_line.id, from_line.history)
    assert (len({from_line.id, shorter.id, without.id}), without.history) == (3, [])


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ("we spoke before", "is not a JSON list"),
        ({"role": "user"}, "is not a JSON list"),
        ('[{"role": "user", "content": "\\ud83d"}]', "is not a JSON list"),
        (["Hi"], "message 1 .* is not a chat message"),
        ([ASKED, {"role": "bot", "content": "Hi"}], "message 2 .* is not a chat message"),
        ([{"role": "user", "text": "Hi"}], 'has no "content"'),
        ([{"role": "system", "content": "Sell."}], "agent.instructions"),
        ([ASKED, RESULT], "follows no call"),
        ([ASKED, CALLED], "ends with a call"),
        ([ASKED, CALLED, ASKED], "has no result"),
    ],
)
def test_a_bad_history_names_its_line(tmp_path, history, message):
    path = write_lines(tmp_path / "t.jsonl", [TASK, TASK | {"history": history}])
    with pytest.raises(InputError, match=f"t.jsonl:2: .*{message}"):
        read_tasks(path)


@pytest.mark.parametrize("dialect", ["react", "tools"])
def test_a_history_is_sent_and_never_trained_on(project, teacher, dialect):
    write_lines("train.jsonl", [TASK | {"id": "t"}])
    config = reactune.load_config(project, ["agent.max_steps=2", f"format.dialect={dialect}"])
    (run,) = collect_runs(config, Path("runs.jsonl"))
    assert (run.outcome, len(run.steps), run.usage.prompt_tokens) == ("success", 2, 200)
    sent = [message["content"] for message in teacher.requests[0]["messages"][1:]]
    assert (len(sent), sent[0], sent[-1]) == (5, ASKED["content"], "And fig")
    reactune.curate("runs.jsonl", "kept.jsonl", config)
    reactune.format_runs("kept.jsonl", "rows.jsonl", config)
    (row,) = read_lines("rows.jsonl")
    weights = [message["weight"] for message in row["messages"] if message["role"] == "assistant"]
    assert weights == [0, 0, 1, 1]
    assert "ada@example.org" not in Path("kept.jsonl").read_text()
    write_lines("train.jsonl", [TASK | {"id": "t", "history": HISTORY[:1]}])
    assert collect_runs(config, Path("runs.jsonl"))[0].id != run.id


def test_the_reference_teacher_sees_only_the_steps_of_the_run(tmp_path):
    tables = write_lines(tmp_path / "t", [{"id": "t", "columns": ["a", "b"], "rows": [["x", "y"]]}])
    task = {"question": "x?", "gold": {"select": "b", "where": {"a": "x"}}, "history": HISTORY}
    settings = [
        "environment.factory=reactune.examples.tables:environment",
        f"environment.tables={tables}",
        "teacher.reference=true",
        f"tasks.train={write_lines(tmp_path / 'tasks.jsonl', [task])}",
    ]
    (run,) = collect_runs(reactune.load_config(None, settings), tmp_path / "runs.jsonl")
    assert run.answer == "y"


def test_the_cascade_gives_a_task_with_a_history_to_the_student(project, teacher):
    config = reactune.load_config(project)
    (task,) = read_tasks(write_lines("test.jsonl", [TASK]))
    Path("student").mkdir()
    runs = write_runs("runs.jsonl", [fruit_run(instructions="", tools=teacher_agent(config).specs)])
    agent = reactune.format_runs(runs, "rows.jsonl", config)["agent"]
    manifest = Manifest(base_model="base", weights_hash="a" * 12, rank=8, agent=agent)
    Path("student", MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")

    async def play(student):
        arm = student_arm(config, ModelFolder.open(Path("student")), config.gateway)
        async with Endpoint(student.url, "tuned") as small, Endpoint(teacher.url, "paid") as large:
            policies = (
                ModelPolicy(arm.agent, small, "student"),
                ModelPolicy(teacher_agent(config), large, "teacher"),
            )
            return await cascade_policy(arm, config.serve, *policies).run(task)

    with Provider(100, 10) as student:
        run = asyncio.run(play(student))
    assert (run.outcome, [step.by for step in run.steps]) == ("success", ["student"] * 2)
    assert student.requests[0]["messages"][-5]["content"] == ASKED["content"]


def test_a_command_gets_the_history_and_the_url_of_each_provider(project, teacher):
    write_lines("test.jsonl", [TASK])
    Path("agent.py").write_text(AGENT)
    settings = [f"eval.command={sys.executable} agent.py", "eval.arms=teacher"]
    reactune.evaluate(reactune.load_config(project, settings))
    (run,) = reactune.read_trajectories("runs/fruit/eval/last/teacher.jsonl")
    assert (run.outcome, len(run.steps), run.error) == ("success", 1, None)
    assert len(teacher.requests[-1]["messages"]) == 5
