"""How much of an arm's work the student did itself."""

import pytest

from reactune import load_config
from reactune.core.trajectory import Call, Exchange, Origin, Step
from reactune.evaluation.causes import count_causes
from reactune.evaluation.gate import unproven_call_types
from reactune.evaluation.metrics import count_by_call_type
from reactune.evaluation.shares import (
    describe_share,
    saved_cost_share,
    student_share,
    without_teachers_successes,
)
from reactune.llm.prices import PriceList
from reactune.reporting import numbers
from reactune_serve.protocols.usage import Usage
from support import fruit_run

PRICES = PriceList.from_config(load_config(None, ["cost.teacher_usd=[1, 1]"]))


def run_by(*authors, tokens=(100, 300), **fields):
    """A run of two steps. A step by the teacher is an escalation."""
    run = fruit_run(**fields)
    for step, author, count in zip(run.steps, authors, tokens, strict=True):
        step.by, step.usage = author, Usage(prompt_tokens=count, completion_tokens=0)
        escalation = {"reason": "response_format"} if author == "teacher" else None
        step.exchange = Exchange(request_delta={}, reply={}, escalation=escalation)
    return run


def test_the_student_alone_is_not_credited_with_a_run_that_the_teacher_helped():
    runs = [
        run_by("student", "student"),
        run_by("student", "teacher"),
        run_by("teacher", "teacher", outcome=None),
    ]
    own = without_teachers_successes(runs)
    assert [run.outcome for run in own] == ["success", "failure", None]
    assert runs[1].outcome == "success"
    assert count_causes(own, [], alone=True)["teacher"] == 1
    assert "teacher" not in count_causes(own, [], alone=False)


@pytest.mark.parametrize(
    ("run", "share"),
    [
        (run_by("student", "student"), 1),
        (run_by("student", "teacher"), 0.25),
        (run_by("teacher", "student"), 0.75),
        (run_by("teacher", "teacher"), 0),
        (run_by("student", "teacher", tokens=(100, 600)), -0.5),
        (run_by("student", "teacher", outcome=None), None),
    ],
)
def test_the_share_of_cost_follows_the_tokens_and_not_the_steps(run, share):
    assert saved_cost_share(PRICES, [run], [run_by(None, None)] * 3, "paid") == share


def test_the_share_of_cost_is_unknown_without_a_priced_teacher():
    runs = [run_by("student", "student")]
    script = run_by(None, None, origin=Origin(kind="reference", name="script"))
    for teacher_runs in ([], [script], [fruit_run()]):
        assert saved_cost_share(PRICES, runs, teacher_runs, "paid") is None


@pytest.mark.parametrize(
    ("steps", "reasons", "cost", "sentence"),
    [
        (10, {}, 1, "took 100% of the steps, and 100% of the teacher's cost."),
        (10, {"not_text": 10}, -0.1, "took 0% of the steps, and none of the teacher's cost."),
        (999, {"not_text": 1}, None, "over 99% of the steps; its share of the teacher's cost is"),
        (20, {"a": 4, "b": 3, "c": 2, "d": 1, "e": 1}, 0.4, "3 for b, 2 for c, 2 for other"),
        (0, {}, None, "took no step."),
    ],
)
def test_the_sentence(steps, reasons, cost, sentence):
    arm = {"steps": steps, "escalated_steps": sum(reasons.values()), "escalations": reasons}
    assert sentence in describe_share(student_share(arm, cost))


def with_title(run, reason="teachers_call_type", **fields):
    for step in run.steps:
        step.exchange.call_type = "agent"
    exchange = Exchange(
        request_delta={}, reply={}, escalation={"reason": reason}, call_type="title"
    )
    run.turns.insert(1, Step(by="teacher", exchange=exchange, **fields))
    return run


def test_only_a_side_call_of_the_teachers_leaves_the_student_its_success():
    only_title = with_title(run_by("student", "student"), answer="Figs")
    del only_title.turns[2:]
    runs = [
        with_title(run_by("student", "student"), answer="Figs"),
        with_title(run_by("student", "student"), "prompt_changed", answer="Figs"),
        with_title(run_by("student", "student"), calls=[Call(tool="price")]),
        only_title,
    ]
    outcomes = [run.outcome for run in without_teachers_successes(runs)]
    assert outcomes == ["success", "failure", "failure", "failure"]


def test_a_pass_covers_only_the_call_types_that_the_student_took():
    runs = [with_title(run_by("student", by), answer="Figs") for by in ("student", "teacher")]
    evidence = count_by_call_type(runs)
    assert evidence["agent"] == {
        "runs": 2,
        "successes": 2,
        "steps": 4,
        "student_steps": 3,
        "escalations": {"response_format": 1},
    }
    learnt = ["agent", "title", "router"]
    assert unproven_call_types({"call_types": evidence}, learnt) == ["title", "router"]


def test_a_part_is_never_rounded_to_all_or_to_nothing():
    assert [numbers.share(count, 300) for count in (0, 1, 297, 299, 300)] == [
        "0/300 (0%)",
        "1/300 (under 1%)",
        "297/300 (99%)",
        "299/300 (over 99%)",
        "300/300 (100%)",
    ]
