"""The calendar and guide examples must give the results that their real teachers got."""

import asyncio
import json
from dataclasses import replace

import pytest

import reactune
from reactune import Call, Step, Task
from reactune.agent.build import build_agent
from reactune.agent.loop import Agent
from reactune.examples import calendar, guide
from support import ROOT, read_lines, write_lines

EVENT = {"event_id": "00000007", "event_name": "Review", "participant_email": "ann@example.org"}
EVENT |= {"event_start": "2023-12-01 09:00:00", "duration": "30"}
PLACES = [
    {"名称": "甲园", "类别": "景点", "门票": 0, "评分": 4.5, "电话": "010-1, 010-2"},
    {"名称": "乙馆", "类别": "景点", "门票": 100, "评分": None, "电话": "010-3"},
]


class Script:
    def __init__(self, steps):
        self.steps = iter(steps)

    async def step(self, run, on_retry):
        return next(self.steps)


def play(agent, task, *steps):
    return asyncio.run(agent.run(Script(steps), task))


def using(tool, /, **arguments):
    return Step(calls=[Call(tool=tool, arguments=arguments)])


def replay(agent, task, messages):
    """Returns the run that the logged replies make, and whether it gets the logged results."""
    last_question = max(n for n, message in enumerate(messages) if message["role"] == "user")
    messages = messages[last_question:]
    steps = [agent.dialect.parse(m, agent.specs) for m in messages if m["role"] == "assistant"]
    run = play(agent, task, *steps)
    logged = [message["content"] for message in messages if message["role"] == "tool"]
    return run, [call.observation for call in run.calls] == logged


def shipped_agent(name, *settings):
    return build_agent(reactune.load_config(ROOT / "configs" / f"{name}.yaml", settings))


def test_gpt_4s_runs_get_their_logged_results_and_outcomes(shared):
    folder = shared / "calendar"
    agent = shipped_agent("calendar", "agent.max_steps=30", "agent.give_up_on_repeat=false")
    tasks = {task.id: task for task in reactune.read_tasks(folder / "official.jsonl")}
    rows = read_lines(folder / "gpt-4-runs.jsonl")
    assert len(rows) == 220
    for row in rows:
        run, has_same_results = replay(agent, tasks[row["task_id"]], row["messages"])
        assert (run.outcome == "success") == row["success"], row["id"]
        assert has_same_results or not row["success"], row["id"]
    assert agent.settings.instructions == rows[0]["messages"][0]["content"]
    test = reactune.read_tasks(folder / "test.jsonl")
    assert sum(play(agent, task, Step(answer="No.")).outcome == "success" for task in test) == 35


def test_the_clerks_runs_get_their_logged_results_and_outcomes(shared):
    folder = shared / "guide"
    agent = shipped_agent("guide")
    for row in read_lines(folder / "clerk-runs.jsonl"):
        task = Task("t", "?", gold={"result": json.loads(row["messages"][-2]["content"])})
        run, has_same_results = replay(agent, task, row["messages"])
        assert has_same_results, row["id"]
        assert (run.outcome == "success") == row["success"], row["id"]
    right = 0
    for task in reactune.read_tasks(folder / "test.jsonl"):
        call = using(task.gold["tool"], **task.gold["arguments"])
        run = play(agent, task, call, Step(answer=task.data["clerk"]))
        assert (run.outcome == "success") == task.data["clerk_right"], task.id
        right += run.outcome == "success"
    assert right == 294


def test_a_calendar_is_judged_by_its_final_state(tmp_path):
    path = write_lines(tmp_path / "calendars.jsonl", [{"id": "mine", "events": [EVENT]}])
    agent = Agent(calendar.environment(path))
    rename = {"event_id": "00000007", "field": "event_name", "new_value": "Lunch"}
    task = Task("t", "?", gold=[{"tool": "update_event", "arguments": rename}])
    task = replace(task, data={"calendar": "mine"})
    new = {key: value for key, value in EVENT.items() if key != "event_id"}

    def outcome(*steps):
        return play(agent, task, *steps, Step(answer="Done.")).outcome

    renaming = using("update_event", **rename | {"new_value": "LUNCH"})
    creating, deleting = using("create_event", **new), using("delete_event", event_id="00000008")
    assert outcome(renaming.model_copy(deep=True), creating.model_copy(deep=True)) == "failure"
    assert outcome(renaming, creating, deleting) == "success"
    assert outcome() == "failure"
    run = play(agent, task, using("search_events", time_min="Friday"), Step(answer="No."))
    assert run.calls[0].observation == "Error: write a time as YYYY-MM-DD HH:MM:SS"


@pytest.mark.parametrize(
    ("looked_up", "result", "reply", "is_right"),
    [
        ("甲园", {"门票": 0}, "是免费的。", True),
        ("甲园", {"评分": 4.5}, "评分14.5分。", False),
        ("甲园", {"电话": "010-1, 010-2"}, "电话是 010 -2。", True),
        ("甲园", {"门票": 0, "评分": 4.5}, "评分4.5分。", False),
        ("乙馆", {"门票": 0}, "是免费的。", False),
    ],
)
def test_a_guides_reply_must_state_what_its_tools_gave(
    tmp_path, looked_up, result, reply, is_right
):
    agent = Agent(guide.environment(write_lines(tmp_path / "places.jsonl", PLACES)))
    call = using("lookup", name=looked_up, fields=list(result))
    run = play(agent, Task("t", "?", gold={"result": result}), call, Step(answer=reply))
    assert run.outcome == ("success" if is_right else "failure")


@pytest.mark.parametrize(
    ("where", "found"),
    [
        ({"门票": "免费"}, '["甲园"]'),
        ({"门票": "100-150元"}, '["乙馆"]'),
        ({"门票": "100元以下", "评分": "4.5分以上"}, '["甲园"]'),
        ({"门票": "便宜"}, "Error: 数字的条件"),
        ({"价格": "免费"}, "Error: 景点没有“价格”"),
    ],
)
def test_the_guides_conditions(tmp_path, where, found):
    agent = Agent(guide.environment(write_lines(tmp_path / "places.jsonl", PLACES)))
    run = play(agent, Task("t", "?"), using("search", kind="景点", where=where), Step(answer="好"))
    assert run.calls[0].observation.startswith(found)


@pytest.mark.parametrize(
    ("example", "record"),
    [
        (calendar, {"id": "a", "events": [EVENT | {"event_start": "soon"}]}),
        (calendar, {"events": []}),
        (guide, {"名称": "甲园"}),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, example, record):
    with pytest.raises(reactune.InputError, match=r"data\.jsonl:1: a \w+ needs"):
        example.environment(write_lines(tmp_path / "data.jsonl", [record]))


def test_the_live_teachers_examples_fit_its_tools(tmp_path):
    write_lines(tmp_path / "tables.jsonl", [{"id": "empty", "columns": [], "rows": []}])
    agent = shipped_agent("tables-live", f"environment.tables={tmp_path / 'tables.jsonl'}")
    assert [len(run.calls) for run in agent.examples] == [2, 3, 2]
    assert all(run.answer == run.calls[-1].observation for run in agent.examples)
