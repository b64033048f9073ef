import subprocess
import sys
from collections import Counter

import pytest

from reactune import Call, Step, Task, collect, load_config, read_tasks, read_trajectories
from reactune.config.workdir import Workdir
from reactune.dialects import DIALECTS
from reactune.examples import stocks, tables
from reactune.workflows.run import prepare_examples
from support import ROOT, read_lines, use_tool, write_lines

STOCKS = ROOT / "data" / "stocks"
QUESTION = "青岛啤酒和贵州茅台的收盘价哪个贵?"


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("贵州茅台比青岛啤酒贵。", True),
        ("青岛啤酒67.92，贵州茅台1488.21，贵州茅台更贵。", True),
        ("青岛啤酒的收盘价低于贵州茅台。", True),
        ("青岛啤酒没有贵州茅台贵", True),
        ("更贵的是贵州茅台", True),
        ("贵州茅台", True),
        ("贵州茅台 (1,488.21) closed higher than 青岛啤酒 (67.92).", True),
        ("青岛啤酒比贵州茅台贵。", False),
        ("贵州茅台的收盘价低于青岛啤酒", False),
        ("贵州茅台不比青岛啤酒贵", False),
        ("贵州茅台(1500)比青岛啤酒贵。", False),
        ("青岛啤酒67.92，贵州茅台1488.21。", False),
        ("贵州茅台比贵州茅台贵。", False),
        ("贵州茅台 closed at 1488.21.", False),
        ("青岛啤酒", False),
        ("", False),
    ],
)
def test_the_stocks_checker_reads_the_comparison(answer, right):
    (task,) = [task for task in read_tasks(STOCKS / "test.jsonl") if task.question == QUESTION]
    assert task.gold["prices"] == {"青岛啤酒": 67.92, "贵州茅台": 1488.21}
    assert stocks.check(answer, task) is right


def test_stocks_tasks_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, STOCKS / "generate.py"], cwd=tmp_path, check=True)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(written) == 4
    assert written == {name: (STOCKS / name).read_bytes() for name in written}


def test_held_out_companies_are_unseen_and_every_answer_passes():
    train, dev, test = (read_tasks(STOCKS / f"{split}.jsonl") for split in ("train", "dev", "test"))
    seen = (STOCKS / "train.jsonl").read_text("utf-8") + (STOCKS / "examples.jsonl").read_text(
        "utf-8"
    )
    assert not [name for task in dev + test for name in task.gold["prices"] if name in seen]
    assert Counter(task.data["language"] for task in test) == {"en": 64, "zh": 20}
    assert all(stocks.check(task.answer, task) for task in train + dev + test)


def test_the_recording_is_replayed_and_topped_up_with_labelled_runs(tmp_path):
    config = load_config(ROOT / "configs" / "stocks.yaml", ["collect.limit=80"])
    counts = collect(config, tmp_path / "runs.jsonl")
    runs = list(read_trajectories(tmp_path / "runs.jsonl"))
    assert {(run.origin.kind, run.origin.name) for run in runs} == {
        ("model", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        ("reference", "reference teacher"),
    }
    assert (counts["successful"], counts["failed"] > 0) == (80, True)
    assert collect(config, tmp_path / "runs.jsonl") == counts
    assert len(read_lines(tmp_path / "runs.jsonl")) == len(runs)


def test_a_base_url_collects_live_instead(tmp_path, teacher):
    teacher.reply = lambda _: "Final Answer: no idea"
    settings = ["collect.limit=3", f"teacher.base_url={teacher.url}"]
    counts = collect(
        load_config(ROOT / "configs" / "stocks.yaml", settings), tmp_path / "runs.jsonl"
    )
    assert (counts["trajectories"], counts["successful"], len(teacher.requests)) == (3, 0, 3)


@pytest.fixture
def league(tmp_path):
    rows = [["Ajax", "Oslo", 3], ["Lyn", "Oslo", 1], ["Brann", "Bergen", 2]]
    table = {"id": "t", "columns": ["Team", "City", "Wins"], "rows": rows}
    return write_lines(tmp_path / "tables.jsonl", [table])


@pytest.mark.parametrize(
    ("select", "where", "observation"),
    [
        ("wins", {"TEAM": "ajax"}, "3"),
        ("team", {"city": "oslo"}, "Ajax | Lyn"),
        ("win", {"team": "ajax"}, 'Error: no column "win". The columns are: Team | City | Wins'),
        ("wins", {"team": "bergen"}, 'Error: no "bergen" in "Team". It is in: City'),
        ("wins", {"team": "aja"}, 'Error: no "aja" in "Team".'),
        ("wins", {"team": "lyn", "city": "bergen"}, "Error: no row has all of these values"),
    ],
)
def test_lookup_matches_exactly_but_for_case(league, select, where, observation):
    call = use_tool(tables.environment(league), "lookup", select=select, where=where)
    assert call.observation == observation


def test_the_reference_teacher_recovers_from_any_state():
    gold = {"select": "wins", "where": {"team": "ajax"}}
    wrong = Call(tool="lookup", arguments={"select": "city", "where": {}}, observation="Oslo")
    steps = [Step(calls=[Call(tool="columns", observation="…")]), Step(calls=[wrong])]
    assert tables.reference(Task("t", "q", gold=gold), steps).calls[0].arguments == gold


def test_the_reference_teacher_writes_values_as_the_question_does():
    gold = {"select": "wins", "where": {"group": "h", "team": "ajax", "city": "oslo"}}
    task, steps = (
        Task("t", "Which AJAX is in group H?", gold=gold),
        [Step(calls=[Call(tool="columns")])],
    )
    where = tables.reference(task, steps).calls[0].arguments["where"]
    assert list(where.items()) == [("city", "oslo"), ("team", "AJAX"), ("group", "H")]
    steps.append(Step(calls=[Call(tool="lookup", arguments=gold, observation="3")]))
    assert tables.reference(task, steps).answer == "3"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_reference_teacher_solves_the_tables_tasks(tmp_path, shared, dialect):
    settings = ["collect.limit=40", f"agent.dialect={dialect}"]
    counts = collect(
        load_config(ROOT / "configs" / "tables.yaml", settings), tmp_path / "runs.jsonl"
    )
    assert (counts["successful"], counts["reference"]) == (40, 40)


def test_fireact_examples_hold_no_reward_and_no_held_out_question(tmp_path, shared):
    from reactune.curation.split import hold_out_logged_runs

    config = load_config(ROOT / "configs" / "fireact.yaml", ["curate.max_runs=null"])
    work = Workdir(config, tmp_path)
    prepare_examples(config, work)
    trained = {row["messages"][0]["content"] for row in read_lines(work.examples)}
    test = hold_out_logged_runs(work.runs, config.logs.held_out, False)["test"]
    assert (len(trained) > 1000, len(test)) == (True, config.logs.held_out)
    assert trained.isdisjoint(run.question for run in test)
    assert "reward =" not in work.examples.read_text(encoding="utf-8")
