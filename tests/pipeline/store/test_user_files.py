"""Workbooks, other column names and YAML, as people save them, and the limits on each."""

import datetime
import gzip
import json
from pathlib import Path

import openpyxl
import pytest

import reactune
from reactune.store import sheets, yaml_files
from reactune.tools.openapi import _load_document

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(name="book.xlsx", **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def tasks(path, **fields):
    return [(task.question, task.answer) for task in reactune.read_tasks(path, fields)]


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_a_workbook_gives_its_cells_as_they_are_shown():
    answers = [3, 0.1 + 0.2, datetime.date(2026, 5, 1), True, "007"]
    rows = [["Tasks"], [], [None, "Question", "ANSWER"], *([None, f"桃{a}?", a] for a in answers)]
    book = workbook(notes=[["Read me"]], tasks=[*rows, [], [None, "Total", 5]])
    assert [answer for _, answer in tasks(book)] == ["3", "0.3", "2026-05-01", "true", "007"]


def test_logs_and_outcomes_may_be_workbooks():
    rows = [["Session ID", "Role", "Content"], [7, "user", "Hi"], [7, "assistant", "Hello."]]
    outcomes = workbook("outcomes.xlsx", one=[["Session ID", "Resolved"], [7, True]])
    config = reactune.load_config(None, [f"logs.outcomes={outcomes}"])
    reactune.import_logs([workbook(log=rows)], "runs.jsonl", config)
    (run,) = reactune.read_trajectories("runs.jsonl")
    assert (run.question, run.answer, run.outcome) == ("Hi", "Hello.", "success")


def test_a_workbook_that_cannot_be_read_names_the_cause():
    table = [["question"], ["Hi"]]
    with pytest.raises(reactune.InputError, match="the sheets dev and test each have"):
        tasks(workbook(dev=table, test=table))
    with pytest.raises(reactune.InputError, match=r"book.xlsx:3: this task has no"):
        tasks(workbook(one=[["question", "answer"], ["Hi", "3"], [None, "4"]]))
    with pytest.raises(reactune.InputError, match="cannot be read as a workbook"):
        tasks(saved("text.xlsx", "question\nHi\n"))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "question"
    book.save("far.xlsx")
    with pytest.raises(reactune.InputError, match=r"far.xlsx:1048576: a sheet spans over"):
        tasks("far.xlsx")


def test_columns_with_other_names():
    right = [("Fig?", "3")]
    assert tasks(saved("a.csv", "问题;参考答案\nFig?;3\n")) == right
    assert tasks(saved("a.jsonl", '{"input": "Fig?", "Expected Output": 3}')) == right
    german = saved("b.csv", "Frage,Antwort\nFig?,3\n")
    assert tasks(german, question="frage", answer="Antwort") == right
    with pytest.raises(reactune.InputError, match=r"b.csv:1: .*tasks\.fields\.question=NAME"):
        tasks(german)
    with pytest.raises(reactune.InputError, match="instruction and input may each be the question"):
        tasks(saved("c.csv", "instruction,input\nPrice,fig\n"))


def test_the_config_names_the_columns_for_every_stage():
    saved("tasks.csv", "Frage\nFig?\n")
    config = reactune.load_config(None, ["tasks.test=tasks.csv", "tasks.fields.question=Frage"])
    said = [{"role": "user", "content": "Fig?"}, {"role": "assistant", "content": "3"}]
    reactune.import_logs([saved("log.jsonl", json.dumps({"messages": said, "reward": 1}))], "runs")
    with pytest.raises(reactune.InputError, match="1 test_overlap"):
        reactune.curate("runs", "kept", config)


@pytest.mark.parametrize("cell", ["x" * 5000, '"' + "x\n" * 2500 + '"'])
def test_a_row_past_the_limit_is_refused_before_it_is_read(cell, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_TEXT_LENGTH", 1000)
    Path("tasks.csv.gz").write_bytes(gzip.compress(f"question\n{cell}\n".encode()))
    with pytest.raises(reactune.InputError, match="a row has more than 1,000 characters"):
        tasks("tasks.csv.gz")


def test_merge_keys_and_values_that_look_like_other_types():
    text = (
        "name: 2026-13-45\nx-server: &server {base_url: 'http://127.0.0.1:1/v1', model: a}\n"
        "teacher:\n  <<: *server\n  model: 3.10\njudge: *server\ngateway: {recording: no}\n"
    )
    config = reactune.load_config(saved("reactune.yaml", text))
    assert (config.name, config.teacher.model, config.judge.model) == ("2026-13-45", "3.10", "a")
    assert config.teacher.base_url == config.judge.base_url and not config.gateway.recording


def test_openapi_has_the_types_of_json():
    text = (
        "paths: {}\nbase: &b {n: 1.5}\nx: {<<: *b, 200: [NO, on, 12:30, 010, 2026-13-45, true, ~]}"
    )
    values = ["NO", "on", "12:30", "010", "2026-13-45", True, None]
    assert _load_document(Path(saved("api.yaml", text)))["x"] == {"n": 1.5, "200": values}


@pytest.mark.parametrize("read", [reactune.load_config, _load_document])
@pytest.mark.parametrize(
    ("text", "cause"), [(BOMB, f"more than {yaml_files.MAX_GROWTH:,}"), ("a: &a [*a]", "itself")]
)
def test_aliases_that_do_not_end_are_refused(read, text, cause):
    with pytest.raises(reactune.InputError, match=f"file.yaml:1: .*{cause}"):
        read(Path(saved("file.yaml", text)))
