"""The intervals that hold at every look. benchmarks/verdicts.py measures them at full size."""

import math
import runpy
from pathlib import Path
from random import Random

import numpy as np
import pytest
from scipy.optimize import brentq

from reactune.evaluation.sampling import forecast, judge_agreement, next_stratum
from reactune.evaluation.sequential import Counts, has_fallen, interval, upper_bound
from reactune.evaluation.traffic.sample import Member, Sample
from reactune.store.labels import Label, LabelFile
from support import ROOT, fruit_run, write_runs


def counts(sizes, labelled, good):
    return Counts(*(np.array(each, dtype=float) for each in (sizes, labelled, good)))


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(ROOT / "benchmarks" / "verdicts.py"))


@pytest.mark.parametrize("count", [3, 40, 5000])
@pytest.mark.parametrize("rate", [0.001, 0.3, 0.6])
def test_a_bound_is_where_the_likelihood_ratio_reaches_the_critical_value(rate, count):
    def excess(bound):
        ratio = rate * math.log(rate / bound) + (1 - rate) * math.log((1 - rate) / (1 - bound))
        return 2 * count * ratio - 9

    assert upper_bound(rate, count, 3) == pytest.approx(brentq(excess, rate, 1 - 1e-12), abs=1e-4)
    assert upper_bound(0, count, 3) == pytest.approx(1 - math.exp(-4.5 / count), abs=1e-4)


def test_no_outcome_or_a_few_good_ones_prove_nothing():
    assert interval(Counts.of_outcomes([0, 0], [0, 0])) == (0, -1, 1)
    assert not interval(Counts.of_outcomes([470, 0], [500, 0])).passes(0.05)
    assert not interval(Counts.of_outcomes([30, 30], [30, 30])).passes(0.05)
    assert interval(Counts.of_outcomes([120, 120], [120, 120])).passes(0.05)


def test_a_judge_with_no_labels_is_no_evidence():
    nothing = [[0, 0, 0]] * 2
    assert interval(counts([[9000, 0, 0], [5000, 4000, 0]], nothing, nothing))[1:] == (-1, 1)


def test_labels_correct_a_judge_that_flatters_the_student():
    sizes, labelled = [[1000, 0, 0], [900, 100, 0]], [[200, 0, 0], [200, 50, 0]]
    result = interval(counts(sizes, labelled, [[140, 0, 0], [200, 0, 0]]))
    assert result.estimate == pytest.approx(-0.2) and result.fails(0.05)
    agreement = judge_agreement(counts(sizes, labelled, [[140, 0, 0], [200, 0, 0]]))
    assert agreement == {"agreement": 0.85, "precision": round(1600 / 1900, 4)}


def test_looking_after_every_label_rarely_passes_a_worse_student(benchmark):
    case = benchmark["Review"](benchmark["JUDGES"]["biased judge"], teacher_rate=0.97, looks=500)
    figures = benchmark["measure"](case, 200, np.random.default_rng(0))
    assert figures["false_pass"] <= 0.05 and figures["coverage"] >= 0.94
    assert figures["power"] > 0.5


def test_real_outcomes_are_compared_with_a_judge_that_does_not_see_them(
    benchmark, teacher, tmp_path
):
    teacher.reply = lambda body: "failure" if "yam" in str(body["messages"][1]) else "success"
    outcomes = {"fig": "success", "plum": "success", "kiwi": "failure", "yam": "failure"}
    runs = [fruit_run(name, outcome=outcome) for name, outcome in outcomes.items()]
    logs = [Path(write_runs(tmp_path / "runs.jsonl", runs))]
    table = benchmark["judge_logs"](logs, [f"judge.base_url={teacher.url}"])
    assert table.tolist() == [[2, 0, 0], [1, 1, 0]]
    figures = benchmark["measure_real"](25 * table, trials=100, seed=0, looks=50)
    assert (figures["success_rate"], figures["judges_success_rate"]) == (0.5, 0.75)
    assert (figures["agreement"], figures["precision"]) == (0.75, 0.6667)
    assert figures["coverage_of_the_rate"] >= 0.94


def test_labels_go_where_the_judge_is_least_reliable():
    seen = counts([[500, 500, 0]] * 2, [[40, 40, 0]] * 2, [[40, 0, 0], [40, 20, 0]])
    chances = np.linspace(0, 1, 100, endpoint=False)
    drawn = np.bincount(next_stratum(seen, seen.labelled < seen.sizes, chances))
    assert drawn[4] > 60 and drawn[2] == 0 and min(drawn[[0, 1, 3]]) > 5
    only_one = np.array([[False, True, False], [False] * 3])
    assert set(next_stratum(seen, only_one, chances)) == {1}


def test_the_forecast_is_about_what_a_verdict_then_takes():
    def after(labels, size=5000):
        return counts([[0, 0, size]] * 2, [[0, 0, labels]] * 2, [[0, 0, 0.95 * labels]] * 2)

    more = forecast(after(100), 0.05)
    assert more.conversations == 0
    assert interval(after(100 + 0.6 * more.labels)).passes(0.05)
    assert not interval(after(100 + 0.4 * more.labels)).passes(0.05)
    assert forecast(after(100, size=100), 0.05).conversations > 0
    assert forecast(after(2000), 0.05) == (0, 0)


def test_a_fall_must_be_beyond_doubt():
    assert has_fallen(Counts.of_outcomes([4, 540], [16, 600]), 0.05)
    assert not has_fallen(Counts.of_outcomes([11, 540], [16, 600]), 0.05)


def test_only_a_label_that_chance_asked_for_is_part_of_the_sample(tmp_path):
    labels, members = LabelFile(tmp_path / "labels"), [Member(str(n), 0) for n in range(10)]

    def sample(judge=None):
        return Sample(members, 1, {}, judge, labels)

    for subject, _ in members:  # A person searched for these.
        labels.add(Label(kind="conversation", subject=subject, mark="bad"))
    assert sample().counts.labelled.sum() == 0
    sample().draw(Random(0))
    sample("strict").draw(Random(1))
    labelled = [sample(judge).counts.labelled.sum() for judge in ("strict", "lenient", None)]
    assert labelled == [2, 1, 1]
    assert Sample(members, 1, {}, "strict", labels, min_among=11).counts.labelled.sum() == 0
