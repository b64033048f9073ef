"""The textbook intervals agree with published values."""

import math
from random import Random

import pytest

from reactune.evaluation.metrics import wilson
from reactune.workflows.estimate.ranges import predict, predict_count


@pytest.mark.parametrize(
    ("successes", "trials", "interval"),
    [  # Newcombe, Statistics in Medicine 17 (1998), 857-872.
        (81, 263, [0.2553, 0.3662]),
        (15, 148, [0.0624, 0.1605]),
        (0, 20, [0.0, 0.1611]),
        (1, 29, [0.0061, 0.1718]),
        (29, 29, [0.883, 1.0]),
        (0, 0, None),
    ],
)
def test_wilsons_interval(successes, trials, interval):
    # As text, since neither -0.0 nor a NumPy number may reach a report.
    assert repr(wilson(successes, trials)) == repr(interval)


@pytest.mark.parametrize(("size", "quantile"), [(4, 3.182), (20, 2.093)])
def test_a_predicted_range_uses_students_t(size, quantile):
    sample = [9, 11] * (size // 2)
    deviation = math.sqrt(size / (size - 1))
    standard_error = deviation * math.sqrt(2 * size)
    total = predict(sample, 2 * size)
    assert total["expected"] == 20 * size
    assert (total["expected"] - total["low"]) / standard_error == pytest.approx(quantile, abs=1e-3)


@pytest.mark.parametrize(("long_runs", "length"), [(15, 4), (30, 3), (45, 2.5)])
def test_the_range_holds_when_a_few_runs_are_long(long_runs, length):
    random = Random(0)
    tokens = [random.gauss(300, 30) * (length if n < long_runs else 1) for n in range(300)]
    ranges = [predict(random.sample(tokens, 20), 300) for _ in range(200)]
    assert sum(each["low"] <= sum(tokens) <= each["high"] for each in ranges) >= 190


def test_a_pilot_with_no_failure_does_not_promise_none_and_a_finished_one_is_exact():
    assert 750 < predict_count([True] * 20, 1000)["low"] < 850
    assert predict_count([True] * 20, 1000)["high"] == 1000
    assert set(predict([3, 5], 2).values()) == {8}
    assert set(predict_count([True, False], 2).values()) == {1}
