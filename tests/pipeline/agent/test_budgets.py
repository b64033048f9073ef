"""Each reply of the teacher uses 110 tokens, and a task takes two."""

import pytest

import reactune
from support import cli, cli_json, completion, refusal, solve, write_lines

PRICES = "cost.teacher_usd=[1000, 1000]"


def test_a_tasks_budget_warns_then_stops_and_the_run_goes_on_with_more(project, teacher):
    told = []
    config = reactune.load_config(project, [PRICES, "budget.task_usd=0.1"])
    run = reactune.ask(config, "Price of fig", on_event=told.append)
    assert [event["type"] for event in told] == ["step", "warning", "result", "stopped"]
    assert (run.stopped, "$0.11 of $0.1 (budget.task_usd)" in told[1]["text"]) == ("budget", True)
    assert reactune.ask(config, resume=run.id).stopped == "budget"
    config.budget.task_usd = 1
    assert (reactune.ask(config, resume=run.id).answer, len(teacher.requests)) == ("3", 2)


def test_a_collection_stops_at_its_budget_and_pays_for_no_step_twice(project, teacher):
    command = ["collect", "-c", project, "-o", "runs.jsonl", "--set=collect.concurrency=1"]
    for _ in range(2):
        stopped = cli(*command, "--set=budget.run_tokens=300")
        assert (stopped.returncode, len(teacher.requests)) == (1, 3)
        assert stopped.stderr.index("has used") < stopped.stderr.index("Stopped at 330 of 300")
    assert cli_json(*command, "--set=budget.run_tokens=9000")["successful"] == 3
    assert len(teacher.requests) == 6


def test_collected_runs_go_on_when_a_tasks_budget_is_raised(project, teacher):
    for tokens, successful in ((100, 0), (100, 0), (500, 3)):
        config = reactune.load_config(project, [f"budget.task_tokens={tokens}"])
        assert reactune.collect(config, "runs.jsonl")["successful"] == successful
    assert len(teacher.requests) == 6


def test_money_cannot_be_budgeted_without_a_price(project, teacher):
    assert "cost.teacher_usd" in refusal("ask", "-c", project, "--set=budget.run_usd=1", "Go")
    assert not teacher.requests


def test_an_estimate_from_a_pilot_holds_the_collection_that_follows(project, teacher, tiny_model):
    def reply(body):
        status, payload = completion(solve(body))
        payload["usage"]["prompt_tokens"] = 100 + len(body["messages"][1]["content"])
        return status, payload

    teacher.reply = reply
    write_lines("train.jsonl", [{"question": "so " * n + "fig", "answer": 3} for n in range(60)])
    config = reactune.load_config(project, [PRICES, f"train.model={tiny_model}"])
    result = reactune.estimate(config)
    assert (result["runs"], result["pilot_runs"], len(teacher.requests)) == (60, 20, 40)
    assert result["usd"]["expected"] == pytest.approx(result["tokens"]["expected"] / 1000)
    assert 0 < result["training"]["seconds"]["low"] < result["training"]["seconds"]["high"]
    reactune.collect(config, "runs/fruit/collected.jsonl")
    used = reactune.estimate(config)["tokens"]
    assert used["low"] == pytest.approx(used["high"]) and len(teacher.requests) == 120
    assert result["tokens"]["low"] < used["expected"] < result["tokens"]["high"]
