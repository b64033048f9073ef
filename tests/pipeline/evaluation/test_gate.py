"""The paired test, and the figures that stand beside it."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune import Call, Config, Step
from reactune.config.evaluation import CalibrateSettings
from reactune.config.thresholds import Point
from reactune.core.trajectory import Malformed, Origin
from reactune.evaluation.calibration import Trial, choose_trial, try_thresholds
from reactune.evaluation.causes import find_cause
from reactune.evaluation.gate import decide, gate_student, keeps_new_student, overall_verdict
from reactune.evaluation.metrics import pass_k, summarise, wilson
from reactune.evaluation.paired import Pairs
from reactune.reporting.verdict import explain_verdict
from reactune_serve.gateway.contracts import PROMPT_CHANGED
from support import fruit_run

OUTCOMES = {"+": "success", "-": "failure", "!": None}


def arm(outcomes):
    return [fruit_run(task_id=str(i), outcome=OUTCOMES[o]) for i, o in enumerate(outcomes)]


def test_without_gains_the_lower_bound_is_wilsons():
    assert Pairs(100, 0, 5).interval()[0] == pytest.approx(-wilson(5, 100)[1], abs=1e-4)


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 300), st.floats(0.01, 0.5))
def test_the_verdict_agrees_with_the_interval(gains, losses, ties, margin):
    pairs = Pairs(gains + losses + ties, gains, losses)
    low, high = pairs.interval()
    assert -1 <= low < pairs.difference < high <= 1
    assert Pairs(pairs.tasks, losses, gains).interval() == pytest.approx((-high, -low))
    assert (pairs.verdict(margin) == "pass") == (low > -margin)
    assert pairs.verdict(margin) != "too_few_tasks" or pairs.tasks_needed(margin) > pairs.tasks


def test_a_worse_student_rarely_passes_and_an_equal_one_mostly_does():
    random, tasks = Random(0), Pairs(50, 3, 3).tasks_needed(0.1)

    def passes(losses):
        drawn = random.choices("gl=", [0.06, losses, 0.94 - losses], k=tasks)
        return Pairs(tasks, drawn.count("g"), drawn.count("l")).verdict(0.1) == "pass"

    assert sum(passes(0.16) for _ in range(500)) <= 30
    assert sum(passes(0.06) for _ in range(500)) >= 400


@pytest.mark.parametrize("gain_rate", [0, 0.03])
def test_a_cascade_that_just_reaches_the_needed_difference_mostly_passes_later(gain_rate):
    random, passes = Random(0), []

    def draw(loss_rate):
        drawn = random.choices("gl=", [gain_rate, loss_rate, 1 - gain_rate - loss_rate], k=300)
        return Pairs(300, drawn.count("g"), drawn.count("l"))

    while len(passes) < 300:
        loss_rate = random.uniform(0, 0.1)
        dev = draw(loss_rate)
        if abs(dev.difference - dev.difference_needed(0.05, 300, 0.8)) < 0.003:
            passes.append(draw(loss_rate).verdict(0.05) == "pass")
    assert 0.68 < sum(passes) / len(passes) < 0.9


def test_calibration_takes_the_fewest_escalations_that_the_gate_would_accept():
    def chosen(target, min_student_share):
        trials = [
            Trial(Point(**shared, success_rate=rate, escalated_steps=escalated), target)
            for rate, escalated in [(0.9, 0.05), (0.97, 0.1), (0.98, 0.3), (1, 0.9)]
        ]
        trial = choose_trial(trials, min_student_share)
        return trial.point.escalated_steps, trial.reached

    shared = {"min_logprob": None, "success_interval": [0, 1], "escalated_runs": 1}
    assert chosen(0.95, 0.2) == (0.1, True)
    assert chosen(0.99, 0) == (0.9, True)
    assert chosen(0.99, 0.2) == (0.3, False)
    assert chosen(0.99, 1) == (0.9, True)


@pytest.mark.parametrize(
    ("settings", "enough_at", "teacher_does_all_at", "strictest"),
    [
        ({}, -1, 0, -0.15),
        ({}, -0.05, 0, -0.05),
        ({}, 0, 0, -0.01),
        ({}, 0, -0.07, -0.07),
        ({"thresholds": [-1, -2]}, -0.05, 0, -1),
    ],
)
def test_calibration_gets_stricter_only_while_that_may_help(
    settings, enough_at, teacher_does_all_at, strictest
):
    def try_threshold(threshold):
        point = Point(
            min_logprob=threshold,
            success_rate=0.99 if (threshold or -9) >= enough_at else 0.9,
            success_interval=[0, 1],
            escalated_steps=1 if (threshold or -9) >= teacher_does_all_at else 0.1,
            escalated_runs=1,
        )
        return Trial(point, 0.98)

    first, *others = try_thresholds(try_threshold, CalibrateSettings(**settings), 0.2)
    tried = [trial.point.min_logprob for trial in others]
    assert (first.point.min_logprob, tried, tried[-1]) == (None, sorted(tried), strictest)


@pytest.mark.parametrize(
    ("settings", "enough_at", "chosen"),
    [
        ({}, -0.46, -0.45),
        ({}, -0.37, -0.35),
        ({}, -0.31, -0.3),
        ({}, -5, -3),
        ({}, -9, None),
        ({"thresholds": [-0.5, -0.3]}, -0.46, -0.3),
    ],
)
def test_calibration_looks_between_the_default_thresholds(settings, enough_at, chosen):
    def try_threshold(threshold):
        point = Point(
            min_logprob=threshold,
            success_rate=0.99 if (threshold or -9) >= enough_at else 0.9,
            success_interval=[0, 1],
            escalated_steps=0.5 + (threshold or -9) / 20,
            escalated_runs=1,
        )
        return Trial(point, 0.98)

    trials = try_thresholds(try_threshold, CalibrateSettings(**settings), 0.2)
    assert choose_trial(trials, 0.2).point.min_logprob == chosen


@pytest.mark.parametrize(
    ("student", "teacher", "verdict"),
    [
        ("+" * 100, "+" * 100, "pass"),
        ("+" * 20, "+" * 20, "too_few_tasks"),
        ("+" * 60 + "-" * 40, "+" * 100, "fail"),
        ("+" * 100, "+" * 90 + "!" * 10, "withheld"),
    ],
)
def test_verdicts(student, teacher, verdict):
    result = decide(arm(student), arm(teacher), Config().gate, "teacher")
    assert (result["verdict"], result["gains"]) == (verdict, 0)
    assert (f"about {result['tasks_needed']} needed" in result["why"]) == ("few" in verdict)


def passing_report():
    figures = {"success_rate": 1, "steps": 200, "escalated_steps": 0, "escalations": {}}
    arms = dict.fromkeys(("teacher", "tuned", "cascade"), figures)
    idle = {"tasks": 100, "successes": 0}
    return {"arms": arms, "idle": idle, "split": "test", "calibration": None}


def escalating(reason, steps=11):
    return {"steps": 200, "escalated_steps": steps, "escalations": {reason: steps}}


@pytest.mark.parametrize(
    ("name", "changes", "arm_changes", "why"),
    [
        ("tuned", {}, {}, "That rules out"),
        ("tuned", {"idle": None}, {}, "shows imitation"),
        ("tuned", {"arms": {}}, {"tuned": escalating("risky_tool")}, "no teacher arm"),
        ("tuned", {"idle": {"tasks": 100, "successes": 21}}, {}, "does nothing passes 21"),
        ("tuned", {}, {"teacher": {"success_rate": 0.05}}, "next to nothing"),
        ("tuned", {}, {"tuned": escalating("risky_tool")}, "gave 11 of 200 steps"),
        ("cascade", {}, {"cascade": escalating("risky_tool")}, "That rules out"),
        ("cascade", {}, {"cascade": escalating(PROMPT_CHANGED)}, "gave 11 of 200 steps"),
        ("cascade", {}, {"cascade": escalating("response_format", 200)}, "200 for response_format"),
        ("cascade", {}, {"cascade": escalating("low_confidence", 161)}, "nearly all the work"),
        ("cascade", {}, {"cascade": escalating("low_confidence", 160)}, "That rules out"),
        ("cascade", {"split": "dev", "calibration": {"tasks": 100}}, {}, "calibrated on these"),
        ("tuned", {"split": "dev", "calibration": {"tasks": 100}}, {}, "That rules out"),
    ],
)
def test_an_objection_withholds_the_verdict(name, changes, arm_changes, why):
    report = passing_report() | changes
    report["arms"] = report["arms"] | arm_changes
    runs = dict.fromkeys(report["arms"], arm("+" * 100))
    result = gate_student(name, report, runs, Config().gate)
    assert why in result["why"]
    assert result["verdict"] == ("pass" if why == "That rules out" else "withheld")


@pytest.mark.parametrize(("student_rate", "verdict"), [(0.86, "pass"), (0.04, "withheld")])
def test_a_base_that_gets_nothing_right_is_no_sign_of_a_broken_checker(student_rate, verdict):
    report = passing_report()
    report["arms"] |= {"base": {"success_rate": 0.04}}
    report["arms"]["tuned"]["success_rate"] = student_rate
    runs = dict.fromkeys(report["arms"], arm("+" * 100))
    settings = Config().gate.model_copy(update={"against": "base"})
    gate = gate_student("tuned", report, runs, settings)
    assert gate["verdict"] == verdict
    report |= {"gates": {"tuned": gate}, "cost": None, "verdict": {"arm": "tuned"}}
    assert "switch" not in str(explain_verdict(report)).lower()


@pytest.mark.parametrize(
    ("tuned", "cascade", "best"),
    [
        (("pass", -0.01), ("pass", 0.02), "tuned"),
        (("too_few_tasks", 0.1), ("pass", 0), "cascade"),
        (("fail", -0.3), ("fail", -0.1), "cascade"),
        (("fail", -0.3), ("withheld", None), "tuned"),
    ],
)
def test_the_best_student_arm_gives_the_verdict(tuned, cascade, best):
    results = {"tuned": tuned, "cascade": cascade}
    gates = {name: {"verdict": v, "difference": d} for name, (v, d) in results.items()}
    assert overall_verdict(gates) == {"arm": best, "verdict": results[best][0]}


def test_without_a_student_there_is_no_verdict():
    assert overall_verdict({}) == {"arm": None, "verdict": "withheld"}


@pytest.mark.parametrize(
    ("verdict", "difference", "keep_unproven", "kept"),
    [
        ("pass", 0, False, True),
        ("pass", -0.01, True, False),
        ("too_few_tasks", 0.1, False, False),
        ("too_few_tasks", 0.1, True, True),
        ("too_few_tasks", 0, True, False),
        ("withheld", None, True, False),
    ],
)
def test_which_new_student_is_kept(verdict, difference, keep_unproven, kept):
    assert keeps_new_student({"verdict": verdict, "difference": difference}, keep_unproven) is kept


def test_pass_k_is_the_chance_that_all_k_tries_succeed():
    runs = [*arm("++"), *arm("+-"), *arm("+-")]
    assert pass_k(runs) == {"1": 0.6667, "2": 0.5, "3": 0.5}


def test_latency_alone_stays_apart_and_a_pause_is_not_in_the_throughput():
    def timed(started, seconds, load):
        origin = Origin(kind="model", name="m", concurrency=load)
        return fruit_run(started=started, seconds=seconds, origin=origin)

    runs = [timed(1, 1, 1), timed(10, 6, 2), timed(10, 6, 2), timed(900, 6, 2)]
    figures = summarise(runs, scripted=False)
    assert (figures["latency_alone_p50_s"], figures["latency_p50_s"]) == (1, 6)
    assert figures["tasks_per_hour"] == 900


def calling(tool="price", name="fig", **fields):
    return Step(calls=[Call(tool=tool, arguments={"name": name}, **fields)])


@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        ([Step(malformed=Malformed(cause="no_action", detail=""))], "format"),
        ([Step(malformed=Malformed(cause="unknown_tool", detail=""))], "tool"),
        ([Step(answer="4")], "tool"),
        ([calling(name="yam", failed=True)], "arguments"),
        ([calling(name="plum", observation="7"), Step(answer="7")], "arguments"),
        ([calling(observation="3"), calling(observation="3")], "loop"),
        ([calling(observation="3"), Step(answer="4")], "answer"),
    ],
)
def test_a_failures_cause(steps, wanted):
    run = fruit_run(outcome="failure")
    run.turns[1:] = steps
    assert find_cause(run, fruit_run()) == wanted


def test_a_student_that_is_ahead_needs_fewer_tasks_than_an_equal_one():
    random, seen = Random(0), Pairs(84, 12, 8)
    tasks = seen.tasks_needed_as_seen(0.05)
    assert 84 < tasks < seen.tasks_needed(0.05) / 3
    trials = [random.choices("gl=", [12, 8, 64], k=tasks) for _ in range(400)]
    passes = [Pairs(tasks, each.count("g"), each.count("l")).verdict(0.05) for each in trials]
    assert 0.8 < passes.count("pass") / 400 < 0.92
    assert Pairs(20, 2, 3).tasks_needed_as_seen(0.05) is None
