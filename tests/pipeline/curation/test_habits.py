"""A way of starting that mostly fails is not trained on, even where it happened to work."""

import pytest

from reactune import Call, Step, ToolSpec, UserTurn, curate, load_config, read_trajectories
from support import fruit_run, write_lines, write_runs

TEXT = {"type": "string"}
SEARCH = ToolSpec(
    name="search", parameters={"type": "object", "properties": {"who": TEXT, "after": TEXT}}
)
QUESTIONS = {"en": "Cancel my next meeting with {}", "zh": "请取消我和{}的下一个会议"}


def runs_of(label, successes, failures, question=QUESTIONS["en"], **arguments):
    runs = []
    for number in range(successes + failures):
        name = f"{label}{number}"
        call = Call(tool="search", arguments={"who": name, **arguments}, observation=name)
        turns = [UserTurn(text=question.format(name)), Step(calls=[call]), Step(answer=name)]
        outcome = "success" if number < successes else "failure"
        runs.append(fruit_run(name, turns=turns, tools=[SEARCH], outcome=outcome))
    return runs


@pytest.fixture
def masked(tmp_path):
    def find(runs, *settings):
        source, output = write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "kept.jsonl"
        find.counts = curate(source, output, load_config(None, settings))
        return {
            run.id: [step.masked for step in run.steps]
            for run in read_trajectories(output)
            if any(step.masked for step in run.steps)
        }

    return find


@pytest.mark.parametrize("question", QUESTIONS.values())
def test_the_lucky_successes_of_a_bad_way_keep_only_their_later_steps(masked, capsys, question):
    runs = runs_of("lax", 2, 10, question) + runs_of("exact", 11, 1, question, after="today")
    assert masked(runs) == {name: ["lucky_habit", None] for name in ("lax0", "lax1")}
    assert masked.counts["masked"] == {"lucky_habit": 2}
    assert "search(who) worked in 2 of 12 runs, and other starts in 11 of 12" in (
        capsys.readouterr().err
    )
    assert masked(runs, "curate.skip=lucky_habit") == {}
    assert masked(runs, "curate.bad_steps=drop") == {}
    assert masked.counts["dropped"]["lucky_habit"] == 2


def test_a_way_stays_where_the_teacher_has_no_better_one(masked):
    hard = "Who else was in the room when {} gave that talk"
    runs = runs_of("lax", 2, 10) + runs_of("exact", 11, 1, after="today")
    assert masked(runs + runs_of("hard", 3, 6, hard)).keys() == {"lax0", "lax1"}
    assert masked(runs_of("hard", 2, 10, hard) + runs_of("exact", 11, 1, after="today")) == {}


def test_a_difference_that_chance_explains_is_no_habit(masked):
    assert masked(runs_of("lax", 4, 5) + runs_of("exact", 5, 4, after="today")) == {}


def test_one_failure_that_was_logged_many_times_counts_once(masked):
    lucky, failed = runs_of("lax", 1, 1)
    copies = [failed.model_copy(update={"id": str(number)}) for number in range(20)]
    assert masked([lucky, *copies, *runs_of("exact", 11, 1, after="today")]) == {}


def test_held_out_runs_are_no_evidence(masked, tmp_path):
    runs = runs_of("lax", 2, 10) + runs_of("exact", 11, 1, after="today")
    test = write_lines(tmp_path / "test.jsonl", [{"question": r.question} for r in runs[2:12]])
    assert masked(runs, f"tasks.test={test}") == {}
