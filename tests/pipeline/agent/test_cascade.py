"""The loop and the gateway get the same student replies, and must make the same decisions.

Both play one agent. In the first, the loop runs the cascade itself, as an evaluation does. In the
second, the loop is a plain client of a real gateway. The student and the teacher are scripts.
"""

import asyncio
import copy
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import reactune
from provider import Provider, Raw, calling, recorded
from reactune import Task
from reactune.agent.policies import ModelPolicy
from reactune.collection.teacher import teacher_agent
from reactune.evaluation.arms import cascade_policy, student_arm
from reactune.llm.client import Endpoint
from reactune.workflows.improve.corrections import for_attempts
from reactune_serve.model.folder import MANIFEST, ModelFolder
from reactune_serve.model.manifest import Manifest
from support import ROOT, fruit_run, write_runs

TOOLS = '''
def price(name: str) -> str:
    """Get a fruit's price."""
    results = {"fig": "3", "plum": "7", "yam": "[]", "date": "sold out", "桃": "查询失败"}
    return (results | {"lime": '{"error": "down"}'})[name]

def buy(name: str, count: int) -> str:
    """Buy fruit."""
    return "bought"
'''
ANSWER = "Thought: Done.\nFinal Answer: 3"
MARKUP = '<tool_call>\n{"name": "price", "arguments": {"name": "fig"}}\n</tool_call>'
IMAGE = [{"role": "user", "content": [{"type": "image_url"}]}]
NEVER = object()
"""The student does not reply until the test is over."""


def react(tool, /, **arguments):
    return f"Thought: Look.\nAction: {tool}\nAction Input: {json.dumps(arguments)}"


FIG = react("price", name="fig")


def scored(text, logprob):
    scores = {"content": [{"token": text, "logprob": logprob}]}
    return 200, {"choices": [{"message": {"content": text}, "logprobs": scores}]}


def cut_off(text):
    return {"role": "assistant", "content": text, "finish_reason": "length"}


@dataclass
class Case:
    replies: list
    """What the student says, in order."""
    decisions: list
    """For each step: `student`, or the reason why the teacher took it."""
    dialect: str = "react"
    settings: list = field(default_factory=list)
    extra: dict = field(default_factory=dict)
    """More fields in the client's request."""


def native(replies, reason, **extra):
    return Case(replies, [reason], "tools", extra=extra)


TERSE, GROUNDED = ["format.terse=true"], ["serve.grounding=true"]
WRITES = ["gateway.write_tools=price"]
ONLY_WRITES_CHECKED = ["gateway.min_logprob=null", "gateway.min_write_logprob=-0.1"]
CASES = [
    Case(['// Look.\nprice(name="fig")', "3"], ["student", "student"], settings=TERSE),
    Case(['price(name="fig")', "3"], ["student", "student"], "tools", TERSE),
    Case(['price(name="fig")', "3"], ["student", "student"], "json", TERSE),
    Case(['price(name="fig")', "3"], ["student", "student"], "bracket", TERSE),
    Case(['price(name="fi'], ["does_not_parse"], "tools", TERSE),
    Case(['cost(name="fig")'], ["breaks_schema"], settings=TERSE),
    Case([scored("3", -3)], ["low_confidence"], settings=TERSE),
    Case([FIG, ANSWER], ["student", "student"], settings=GROUNDED),
    Case([react("price", name="plum")], ["ungrounded_value"], settings=GROUNDED),
    Case(['price(name="fig")', "4"], ["student", "ungrounded_value"], settings=TERSE + GROUNDED),
    Case([FIG, ANSWER], ["student", "student"]),
    Case([MARKUP, "It is 3."], ["student", "student"], "tools"),
    Case([calling("price", name="fig"), "It is 3."], ["student", "student"], "tools"),
    Case(["Action 1: price[fig]", "Action 2: Finish[3]"], ["student", "student"], "bracket"),
    Case([scored(ANSWER, -1)], ["student"]),
    Case(["I wonder."], ["does_not_parse"]),
    Case(['**Action**: price\n**Action Input**: {"name": "fig"}'], ["does_not_parse"]),
    Case([FIG + "\nObservation: 3\nFinal Answer: 3"], ["does_not_parse"]),
    Case([cut_off("Final Answer: It co")], ["does_not_parse"]),
    Case(["<tool_call>{"], ["does_not_parse"], "tools"),
    Case(["No object."], ["does_not_parse"], "json"),
    Case([react("cost", name="fig")], ["breaks_schema"]),
    Case([cut_off(react("cost", name="fig"))], ["breaks_schema"]),
    Case([react("buy", name="fig", count="a")], ["breaks_schema"]),
    Case([FIG, FIG], ["student", "repeats_itself"]),
    Case([react("price", name="kiwi")], ["student", "after_tool_error"]),
    Case([react("price", name="lime")], ["student", "after_tool_error"]),
    Case([react("price", name="桃")], ["student", "after_tool_error"]),
    Case([react("price", name="date")], ["student", "after_tool_error"]),
    Case([react("price", name="yam")], ["student", "after_empty_result"]),
    Case([react("buy", name="fig", count=1)], ["risky_tool"]),
    Case([scored(ANSWER, -3)], ["low_confidence"]),
    Case([scored(FIG, -1)], ["unsure_write"], settings=WRITES),
    Case([scored(FIG, -0.7), scored(ANSWER, -1)], ["student", "student"], settings=WRITES),
    Case([scored(FIG, -0.2)], ["unsure_write"], settings=[*WRITES, *ONLY_WRITES_CHECKED]),
    Case([Raw([b"{}"], 500)], ["student_down"]),
    Case([Raw([], dies=True)], ["student_down"]),
    Case([NEVER], ["student_slow"], settings=["gateway.student_timeout_s=0.3"]),
    Case([Raw([b"over the maximum model length"], 400)], ["student_refused"]),
    Case([Raw([b"no such field"], 422)], ["student_refused"]),
    Case([], ["teachers_call_type"], settings=["gateway.call_types={sell-fruit-tools: teacher}"]),
    Case([], ["prompt_changed"], settings=["agent.instructions=Sell cars."]),
    Case([], ["prompt_changed"], "tools", ["environment.tools=tools.py:price"]),
    native(["It is 3."], "tool_choice", tool_choice="required"),
    native([MARKUP], "tool_choice", tool_choice="none"),
    native(
        [MARKUP + MARKUP.replace("fig", "plum")], "parallel_tool_calls", parallel_tool_calls=False
    ),
    native(["It is 3."], "response_format", response_format={"type": "json_object"}),
    native([], "response_format", response_format={"type": "grammar"}),
    native([], "tool_choice", tool_choice={"type": "allowed_tools", "tools": []}),
    native([], "n", n=2),
    native([], "logprobs", logprobs=True),
    native([], "previous_response_id", previous_response_id="resp_1"),
    native([], "not_text", messages=IMAGE),
    native([], "built_in_tool", tools=[{"type": "web_search"}]),
    native([], "unreadable_request", response_format=3),
]


@pytest.fixture
def student():
    with Provider() as server:
        yield server


def load(case, teacher, student):
    """The config of the case, and a model folder that has absorbed the usual prompt."""
    Path("tools.py").write_text(TOOLS, encoding="utf-8")
    usual = [f"agent.dialect={case.dialect}", "agent.instructions=Sell fruit."]
    usual += ["environment.tools=['tools.py:price', 'tools.py:buy']", "format.prompt=drop"]
    usual += [setting for setting in case.settings if setting.startswith("format.")]
    config = reactune.load_config(None, usual)
    tools = teacher_agent(config).specs
    runs = write_runs("runs.jsonl", [fruit_run(f"f{n}", str(n), tools=tools) for n in range(20)])
    agent = reactune.format_runs(runs, "chat.jsonl", config)["agent"]
    manifest = Manifest(base_model="base", weights_hash="a" * 12, rank=8, agent=agent)
    Path("model").mkdir()
    Path("model", MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    gateway = [f"upstream={teacher.url}", f"replicas={student.url}", "port=0", "record=traffic"]
    gateway += ["mode=cascade", "models=model", "verify=false", "shutdown_s=0"]
    gateway += ["risky_tools=buy", "escalate_after=sold out"]
    settings = [f"gateway.{setting}" for setting in gateway]
    settings.append(f"teacher.extra={json.dumps(case.extra)}")
    return reactune.load_config(None, [*usual, *settings, *case.settings])


def script(case, student):
    waiting = Raw([student.gate.wait])
    student.requests = []
    student.script = [waiting if each is NEVER else copy.deepcopy(each) for each in case.replies]


async def in_the_loop(config, teacher, student):
    arm = student_arm(config, ModelFolder.open(Path("model")), config.gateway)
    async with (
        Endpoint(student.url, arm.model.name, retries=0) as small,
        Endpoint(teacher.url, "paid") as large,
    ):
        policies = (
            ModelPolicy(arm.agent, small, "student"),
            ModelPolicy(teacher_agent(config), large),
        )
        return await cascade_policy(arm, config.serve, *policies).run(Task("t", "A fig?", "3"))


async def as_a_client(config, url):
    async with Endpoint(url, "paid") as endpoint:
        return await ModelPolicy(teacher_agent(config), endpoint).run(Task("t", "A fig?", "3"))


def decision(served_by, escalation):
    """Who took the step, why, and what the student had said. Call ids are random."""
    if not escalation:
        return served_by, None
    said = json.dumps(escalation.get("student_reply"))
    return escalation["reason"], re.sub(r"call_[0-9a-f]+", "ID", said)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.decisions[-1])
def test_the_loop_and_the_gateway_decide_alike(case, teacher, student, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load(case, teacher, student)
    dialect = reactune.get_dialect(case.dialect)
    teacher.reply = lambda _: dialect.render(reactune.Step(answer="3"), None)

    script(case, student)
    run = asyncio.run(in_the_loop(config, teacher, student))
    of_the_loop = [decision(step.by, step.exchange.escalation) for step in run.steps]
    sent_by_the_loop = student.requests

    script(case, student)
    with reactune.gateway(config) as gateway:
        asyncio.run(as_a_client(config, gateway.base_url))
    of_the_gateway = [decision(each["served_by"], each.get("escalation")) for each in recorded()]

    assert of_the_loop == of_the_gateway
    assert [who for who, _ in of_the_loop] == case.decisions
    assert sent_by_the_loop == student.requests
    assert len(student.requests) == len(case.replies)
    # An evaluation gives no credit for a run that the teacher saved from an outage.
    assert (run.outcome is None) == ("student_down" in case.decisions)


async def alone_in_the_loop(config, student, change=lambda agent: agent):
    arm = student_arm(config, ModelFolder.open(Path("model")))
    async with Endpoint(student.url, arm.model.name, retries=0) as endpoint:
        policy = ModelPolicy(change(arm.agent), endpoint, "student")
        return await policy.run(Task("t", "A fig?", "3"))


@pytest.mark.parametrize(
    "case",
    [
        Case([react("price", name="fog"), FIG, "Final Answer: 4", ANSWER], [], settings=GROUNDED),
        Case(['price(name="fog")', 'price(name="fig")', "4", "3"], [], "tools", TERSE + GROUNDED),
    ],
)
def test_alone_a_student_tries_again_under_a_grammar(case, teacher, student, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load(case, teacher, student)
    config.gateway.mode = "student"
    script(case, student)
    run = asyncio.run(alone_in_the_loop(config, student))
    sent_by_the_loop = student.requests
    script(case, student)
    with reactune.gateway(config) as gateway:
        served = asyncio.run(as_a_client(config, gateway.base_url))

    assert (run.answer, served.answer, teacher.requests) == ("3", "3", [])
    assert sent_by_the_loop == student.requests
    assert ["structured_outputs" in request for request in student.requests] == [False, True] * 2
    assert run.steps[0].usage.prompt_tokens == 2 * student.usage["prompt_tokens"]


def test_an_answer_that_nothing_supports_is_never_given(teacher, student, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load(Case([], [], settings=TERSE + GROUNDED), teacher, student)
    config.gateway.mode = "student"
    student.reply, teacher.reply = lambda _: "4", lambda _: ANSWER
    run = asyncio.run(alone_in_the_loop(config, student))
    assert (run.answer, run.stopped) == (None, "format_errors")
    (step,) = run.steps
    assert step.malformed.detail == 'The value "4" is not in the conversation.'
    assert len(student.requests) == 1
    with reactune.gateway(config) as gateway:
        assert asyncio.run(as_a_client(config, gateway.base_url)).answer == "3"
    assert [each["escalation"]["reason"] for each in recorded()] == ["ungrounded_value"]


def test_an_attempt_to_learn_from_shows_the_invented_value(teacher, student, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load(Case([], [], settings=TERSE + GROUNDED), teacher, student)
    student.script = ['price(name="fog")', "3"]
    run = asyncio.run(alone_in_the_loop(config, student, for_attempts))
    assert run.steps[0].calls[0].arguments == {"name": "fog"}


def test_every_documented_reason_has_a_case():
    page = next(ROOT.glob("docs/**/gateway.md")).read_text("utf-8")
    section = page.partition("\n## Escalations\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    documented = set(re.findall(r"`(\w+)`", " ".join(cells)))
    assert documented == {each for case in CASES for each in case.decisions} - {"student"}
