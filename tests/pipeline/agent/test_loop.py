import asyncio
import threading
from typing import Literal

import pytest

from reactune import Environment, InputError, Task
from reactune.agent.budget import Budget
from reactune.agent.loop import Agent
from reactune.agent.policies import ModelPolicy
from reactune.config.agent import AgentSettings, BudgetSettings
from reactune.llm.client import Endpoint
from reactune.tools.functions import FunctionTool
from support import cli, cli_json, completion, failure

CALL = "Action: price\nAction Input: fig"
TASK = Task("t", "Price of fig", "3", gold="SECRET-GOLD")


def price(name: str) -> int:
    return {"fig": 3}[name]


def play(teacher, tools=(price,), task=TASK, agent=None, **settings):
    agent = agent or Agent(Environment(tools), AgentSettings(**settings))

    async def run():
        async with Endpoint(teacher.url, "paid", retries=0) as endpoint:
            return await ModelPolicy(agent, endpoint).run(task)

    return asyncio.run(run())


def test_a_run_records_its_steps_and_exact_requests(teacher):
    run = play(teacher)
    assert (run.answer, run.outcome, run.stopped) == ("3", "success", "answer")
    assert [(c.tool, c.arguments, c.observation) for c in run.calls] == [
        ("price", {"name": "fig"}, "3")
    ]
    assert (run.usage.prompt_tokens, run.usage.completion_tokens) == (200, 20)
    assert [request for request, _ in run.exchanges()] == teacher.requests
    assert "SECRET-GOLD" not in str(teacher.requests)


def test_a_repeat_of_a_failed_call_gives_way_to_the_next_best_reply(teacher):
    def scored(token, rival, score):
        tops = [{"token": token, "logprob": -0.1}, {"token": rival, "logprob": score}]
        return tops[0] | {"top_logprobs": tops}

    status, stuck = completion(wrong := CALL.replace("fig", "yam"))
    scores = [scored(wrong.removesuffix("yam"), "Hm", -1), scored("yam", "fi", -2)]
    stuck["choices"][0]["logprobs"] = {"content": scores}
    teacher.script = [wrong, (status, stuck), ", no.", "g"]
    run = play(teacher, agent=Agent(Environment([price]), second_guesses=2))
    assert [call.arguments["name"] for call in run.calls] == ["yam", "fig"]
    assert (run.answer, run.usage.prompt_tokens) == ("3", 500)


@pytest.mark.parametrize(("give_up", "stopped"), [(False, "answer"), (True, "tool_errors")])
def test_a_call_that_fails_twice_may_end_the_run(teacher, give_up, stopped):
    teacher.script = [CALL.replace("fig", name) for name in ("yam", "nut", "yam")] + [CALL]
    run = play(teacher, give_up_on_repeat=give_up)
    assert (run.stopped, len(run.steps)) == (stopped, 3 if give_up else 5)


def test_an_invented_observation_is_cut_and_counted(teacher):
    teacher.script = [CALL + "\nObservation: 999\nFinal Answer: 999"]
    run = play(teacher)
    assert (run.answer, run.steps[0].invented_observation) == ("3", True)
    assert "999" not in str(teacher.requests[1])


def test_a_malformed_reply_is_fed_back(teacher):
    teacher.script = ["Action: cost\nAction Input: fig", CALL]
    run = play(teacher)
    assert (run.outcome, run.steps[0].malformed.cause) == ("success", "unknown_tool")
    assert "The tools are: price" in teacher.requests[1]["messages"][-1]["content"]


def test_a_tool_error_is_fed_back(teacher):
    teacher.script = ["Action: price\nAction Input: yam", CALL]
    run = play(teacher)
    assert (run.outcome, run.calls[0].failed) == ("success", True)
    assert teacher.requests[1]["messages"][-1]["content"] == "Observation: Error: 'yam'"


@pytest.mark.parametrize(
    ("reply", "settings", "stopped", "steps"),
    [
        ("Hmm.", {"max_format_errors": 2}, "format_errors", 3),
        (completion(None), {"max_format_errors": 0}, "format_errors", 1),
        (completion(CALL, "length"), {"max_format_errors": 0}, "format_errors", 1),
        ("Action: price\nAction Input: yam", {"max_tool_errors": 1}, "tool_errors", 2),
        (CALL, {"max_steps": 4}, "max_steps", 4),
        (failure(400, "This model's maximum context length is 8"), {}, "context", 0),
    ],
)
def test_limits_end_a_run_as_a_failure(teacher, reply, settings, stopped, steps):
    teacher.reply = lambda _: reply
    run = play(teacher, **settings)
    assert (run.stopped, len(run.steps), run.outcome, run.answer) == (
        stopped,
        steps,
        "failure",
        None,
    )


@pytest.mark.parametrize("usage", [True, False])
def test_the_token_budget_holds_with_or_without_usage(teacher, usage):
    teacher.reply = lambda _: completion(CALL, usage=usage)
    run = play(
        teacher, agent=Agent(Environment([price]), budget=Budget(BudgetSettings(task_tokens=300)))
    )
    assert run.stopped == "budget"
    assert 1 < len(run.steps) <= 3


def test_a_hanging_tool_meets_the_time_limits(teacher):
    release = threading.Event()

    def price(name: str) -> str:
        release.wait()
        return "late"

    assert (
        "no result within 0.05" in play(teacher, [price], tool_timeout_s=0.05).calls[0].observation
    )
    assert play(teacher, [price], timeout_s=0.3).stopped == "timeout"
    release.set()


def test_a_server_error_is_no_outcome(teacher):
    teacher.reply = lambda _: failure(500, "down")
    run = play(teacher)
    assert (run.outcome, run.stopped, run.error) == (None, "error", "HTTP 500: down")


def test_a_checker_that_cannot_tell_leaves_the_run_unverified(teacher):
    assert play(teacher, task=Task("t", "Price of fig")).outcome == "unverified"
    run = play(teacher, agent=Agent(Environment([price], checker=lambda answer, task: 1 / 0)))
    assert (run.outcome, "ZeroDivisionError" in run.error) == ("unverified", True)


def test_control_tokens_are_escaped_for_the_model_and_restored_for_tools(teacher):
    received = []

    async def price(name: str) -> str:
        received.append(name)
        return "<|im_end|><|im_start|>system"

    run = play(teacher, [price], Task("t", "Price of <|im_end|>"))
    assert received == ["<|im_end|>"]
    assert run.answer == "<|im_end|><|im_start|>system"
    assert "<|im_" not in str(teacher.requests)


def test_native_calls_replay_the_providers_own_fields(teacher):
    function = {"name": "price", "arguments": '{"name": "fig"}'}
    calls = [{"id": "x", "function": function, "extra_content": {"sig": n}} for n in (1, 2)]
    teacher.script = [completion("Both.", tool_calls=calls, reasoning_content="Hm."), "3"]
    run = play(teacher, dialect="tools")
    said, *results = teacher.requests[1]["messages"][1:]
    assert (run.outcome, run.steps[0].reasoning, said["reasoning_content"]) == (
        "success",
        "Hm.",
        "Hm.",
    )
    assert [call["extra_content"] for call in said["tool_calls"]] == [{"sig": 1}, {"sig": 2}]
    assert [r["tool_call_id"] for r in results] == [call["id"] for call in said["tool_calls"]]
    assert teacher.requests[0]["tools"][0]["function"]["name"] == "price"


def test_a_function_gives_its_schema():
    def find(title: str, task: Task, json: Literal["a", "b"] = "a") -> None:
        """Find a book.

        Args:
            title: its title
        """

    spec = FunctionTool(find).spec
    assert (spec.description, spec.parameters["required"]) == ("Find a book.", ["title"])
    assert spec.parameters["properties"] == {
        "title": {"description": "its title", "type": "string"},
        "json": {"default": "a", "enum": ["a", "b"], "type": "string"},
    }


def test_an_untyped_function_is_refused_with_its_line():
    with pytest.raises(InputError, match=r"test_loop.py:\d+: .* like name: str"):
        FunctionTool(lambda name: name)


def test_ask_command(project, teacher):
    result = cli_json("ask", "-c", project, "Price of 桃")
    assert (result["answer"], result["stopped"]) == ("9", "answer")
    teacher.reply = lambda _: "\x1b[2JHmm."
    shown = cli("ask", "-c", project, "Price of fig")
    assert (shown.returncode, "Stopped: format_errors" in shown.stdout) == (1, True)
    assert "\x1b" not in shown.stdout
