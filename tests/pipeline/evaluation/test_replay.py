"""The replay's rules, with replies that are given in advance."""

import asyncio

import pytest

from reactune import Call, Environment, Step
from reactune.agent.loop import Agent
from reactune.evaluation.arms import Arm
from reactune.evaluation.replay import Replay
from reactune.llm.client import Endpoint
from support import fruit_run

FIG, PLUM, YAM = (f"Action: price\nAction Input: {name}" for name in ("fig", "plum", "yam"))


@pytest.mark.parametrize(
    ("replies", "outcome", "divergence"),
    [
        ([PLUM, FIG, "Final Answer: 3"], "success", None),
        ([FIG, PLUM, "Final Answer: 3"], "success", (1, "arguments")),
        ([PLUM, "Final Answer: 7"], "failure", (2, "tool")),
        ([PLUM, YAM], "unverified", (2, "arguments")),
        (["Hm."], "failure", (1, "format")),
        ([PLUM] * 8, "failure", (2, "arguments")),
    ],
)
def test_calls_get_the_logged_results_in_any_order(teacher, replies, outcome, divergence):
    logged = fruit_run()
    logged.turns.insert(
        1, Step(calls=[Call(tool="price", arguments={"name": "plum"}, observation="7")])
    )
    replay, teacher.script = Replay([logged], recorded=False), list(replies)

    async def play():
        async with Endpoint(teacher.url, "paid") as endpoint:
            return await replay.play(Arm("tuned", Agent(Environment(tools=()))), endpoint, logged)

    run = asyncio.run(play())
    found = run.divergence and (run.divergence["step"], run.divergence["how"])
    assert (run.outcome, found) == (outcome, divergence)
    assert replay.score([run])["coverage"] == (outcome != "unverified")
    assert all(
        c.observation == {"fig": "3", "plum": "7"}.get(c.arguments["name"]) for c in run.calls
    )


def test_a_repeated_call_does_not_use_up_the_same_call_after_a_later_question(teacher):
    logged = fruit_run()
    logged.turns += fruit_run().turns
    answer = "Final Answer: 3"
    replay, teacher.script = Replay([logged], recorded=False), [FIG, FIG, answer, FIG, answer]

    async def play():
        async with Endpoint(teacher.url, "paid") as endpoint:
            return await replay.play(Arm("tuned", Agent(Environment(tools=()))), endpoint, logged)

    run = asyncio.run(play())
    assert (run.outcome, [call.observation for call in run.calls]) == ("success", ["3"] * 3)
