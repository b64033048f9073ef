"""Tools that write: each run has its own state, and nothing makes a write happen twice."""

import asyncio
import threading
from pathlib import Path

import pytest

import reactune
from reactune import Call, Environment, InputError, State, Step, Task
from reactune.agent.loop import Agent
from reactune.agent.outcomes import set_outcome
from reactune.agent.policies import ModelPolicy
from reactune.config.agent import AgentSettings
from reactune.evaluation.metrics import count_writes
from reactune.llm.client import Endpoint
from reactune.workflows.improve.corrections import lessons_from_attempts
from support import cli_json, failure, fruit_run, refusal, write_lines

TASK = Task("t", "Buy fig", gold=["fig"])
DONE = "Final Answer: Done."
COLLECT = ("collect", "--output=runs.jsonl")
SHOP = '''
from __future__ import annotations
from pathlib import Path
from reactune import State, Task

class Cart(State):
    def __init__(self, task: Task):
        self.items = []

def add(name: str, cart: Cart) -> int:
    """Put a fruit in the cart."""
    if name == "nail":
        raise ValueError("not sold")
    cart.items.append(name)
    return len(cart.items)

def order(name: str) -> str:
    """Order a fruit for real."""
    with Path("orders.txt").open("a") as file:
        print(name, file=file)
    return "ordered"

def check(answer: str, task: Task, cart: Cart) -> bool:
    return cart.items == task.gold
'''


class Cart(State):
    def __init__(self, task):
        self.items, self.closed = [], False

    def close(self):
        self.closed = True


def add(name: str, cart: Cart) -> int:
    cart.items.append(name)
    return len(cart.items)


def check(answer, task, cart: Cart):
    return cart.items == task.gold


def act(name, tool="add"):
    return f"Action: {tool}\nAction Input: {name}"


def play(teacher, agent, *tasks, history=()):
    async def run():
        async with Endpoint(teacher.url, "paid", retries=0) as endpoint:
            policy = ModelPolicy(agent, endpoint)
            return await asyncio.gather(*(agent.run(policy, task, history) for task in tasks))

    return asyncio.run(run())


def buy(body):
    """Adds each fruit that the user named and the run has not tried yet."""
    wanted = body["messages"][1]["content"].split()[1:]
    said = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
    return next((act(name) for name in wanted if name not in str(said)), DONE)


@pytest.fixture
def shop(tmp_path, teacher, monkeypatch):
    monkeypatch.chdir(tmp_path)
    teacher.reply = buy
    Path("shop.py").write_text(SHOP)
    write_lines("tasks.jsonl", [{"id": "t", "question": "Buy fig plum", "gold": ["fig", "plum"]}])
    Path("reactune.yaml").write_text(
        "environment: {tools: 'shop.py:add', state: 'shop.py:Cart'}\n"
        "checker: {name: 'shop.py:check'}\n"
        "gateway: {write_tools: [add, order]}\n"
        "tasks: {train: tasks.jsonl, test: tasks.jsonl}\n"
        f"teacher: {{base_url: '{teacher.url}', model: gpt-4o, retries: 0}}\n"
    )
    return lambda *settings: reactune.load_config("reactune.yaml", settings)


def test_each_run_has_its_own_state_which_is_checked_and_closed(teacher):
    carts = []

    def new_cart(task):
        carts.append(Cart(task))
        return carts[-1]

    teacher.reply = buy
    agent = Agent(Environment([add], check, state=new_cart))
    runs = play(teacher, agent, TASK, TASK, Task("u", "Buy yam", gold=["fig"]))
    assert [run.outcome for run in runs] == ["success", "success", "failure"]
    assert sorted((cart.items, cart.closed) for cart in carts) == [
        ([name], True) for name in ("fig", "fig", "yam")
    ]
    assert list(agent.specs[0].parameters["properties"]) == ["name"]


def test_a_stored_run_is_checked_again_on_a_restored_state():
    environment = Environment([add], check, state=Cart)
    run = fruit_run(outcome="unverified")
    run.steps[0].calls = [
        Call(tool="add", arguments={"name": "nail"}, observation="Error: no", failed=True),
        Call(tool="add", arguments={"name": "fig"}, observation=" 1\n"),
    ]
    set_outcome(run, Task("t", "Buy", gold=["yam"]), environment)
    assert run.outcome == "failure"
    set_outcome(run, TASK, environment)
    assert run.outcome == "success"

    run.steps[0].calls[1].observation = "77"
    set_outcome(run, Task("t", "Buy", gold=["yam"]), environment)
    assert run.outcome == "success" and "add now gives another result" in run.error


def test_a_state_that_cannot_be_made_or_restored_is_an_error_and_no_failure(teacher):
    (run,) = play(teacher, Agent(Environment([add], check, state=lambda task: {}["db"])), TASK)
    assert (run.outcome, run.error) == (None, "its state failed: KeyError: 'db'")
    earlier = Step(calls=[Call(tool="add", arguments={"name": "fig"}, observation="7")])
    (run,) = play(teacher, Agent(Environment([add], check, state=Cart)), TASK, history=[earlier])
    assert run.outcome is None and "cannot be restored" in run.error
    assert teacher.requests == []


def test_a_correction_and_a_recovery_keep_the_earlier_write_once(shop, teacher):
    config = shop()
    teacher.script = [act("fig"), act("nail"), DONE]
    reactune.collect(config, "attempts.jsonl")
    attempts = list(reactune.read_trajectories("attempts.jsonl"))
    for step in attempts[0].steps:
        step.by = "student"
    tasks = reactune.read_tasks("tasks.jsonl")
    lessons = list(lessons_from_attempts(attempts, tasks, config, Path("takeovers.jsonl")))
    assert [(lesson.kind, lesson.run.outcome) for lesson in lessons] == [
        ("corrections", "success"),
        ("recoveries", "success"),
    ]
    assert [call.observation for call in lessons[0].run.calls] == ["1", "2"]


def test_a_write_that_timed_out_is_not_made_again(teacher):
    started, release = [], threading.Event()

    def order(name: str) -> str:
        started.append(name)
        return str(name == "plum" or release.wait(60))

    teacher.script = [act(name, "order") for name in ("fig", "fig", "plum", "plum")] + [DONE]
    agent = Agent(Environment([order]), AgentSettings(tool_timeout_s=0.5), write_tools=["order"])
    (run,) = play(teacher, agent, TASK)
    release.set()
    assert started == ["fig", "plum", "plum"]
    assert "may have worked" in run.calls[1].observation


def test_after_an_outage_a_run_that_really_wrote_goes_on_and_does_not_start_again(shop, teacher):
    config = shop("environment.tools=shop.py:order", "environment.state=null", "checker.name=exact")
    teacher.script = [act("fig", "order"), failure(500, "down")]
    with pytest.raises(reactune.ReactuneError):
        reactune.collect(config, "runs.jsonl")
    teacher.reply = lambda body: DONE if "ordered" in str(body) else act("fig", "order")
    assert reactune.collect(config, "runs.jsonl")["errors"] == 0
    assert Path("orders.txt").read_text() == "fig\n"


def test_a_task_is_not_run_twice_with_writes_that_are_not_reset(shop, teacher):
    real = "--set=environment.tools=shop.py:order"
    assert "repeat the writes of order" in refusal(*COLLECT, real, "--set=collect.samples=2")
    assert "repeat the writes of order" in refusal("eval", real, "--set=eval.arms=teacher")
    assert teacher.requests == []


def test_a_missing_or_wrong_state_names_the_fix(shop):
    assert "Set environment.state" in refusal(*COLLECT, "--set=environment.state=null")
    with pytest.raises(InputError, match=r"subclass of reactune\.State"):
        reactune.collect(shop("environment.state=builtins:repr"), "runs.jsonl")


def test_numbered_kinds_of_task_are_listed_in_order(shop):
    tasks = [{"question": f"Hi {kind}", "kind": kind, "gold": []} for kind in (10, 2, 1)]
    write_lines("test.jsonl", tasks)
    result = reactune.evaluate(shop("tasks.test=test.jsonl", "eval.arms=teacher", "eval.by=kind"))
    assert list(result["arms"]["teacher"]["by"]) == ["1", "2", "10"]


def test_the_report_counts_the_writes_of_failed_runs(shop):
    tasks = [("Buy fig", ["fig"]), ("Buy yam nail kiwi", ["yam"]), ("Buy", ["fig"]), ("Hi", [])]
    write_lines("test.jsonl", [{"question": question, "gold": gold} for question, gold in tasks])
    result = cli_json("eval", "--set=tasks.test=test.jsonl", "--set=eval.arms=teacher")
    counts = {"writes": 3, "wrong_writes": 2, "runs_with_wrong_writes": 1}
    assert counts.items() <= result["arms"]["teacher"].items()
    assert (result["arms"]["teacher"]["successes"], result["idle"]["successes"]) == (2, 1)
    assert count_writes([fruit_run(sample=1), fruit_run(outcome=None)], ["price"])["writes"] == 0
