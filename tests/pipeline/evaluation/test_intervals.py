"""The textbook intervals agree with published values."""

import math

import pytest

from reactune.evaluation.metrics import wilson
from reactune.workflows.estimate.ranges import predict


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


@pytest.mark.parametrize(("size", "quantile"), [(2, 12.706), (4, 3.182), (20, 2.093)])
def test_a_predicted_range_uses_students_t(size, quantile):
    sample = [9, 11] * (size // 2)
    deviation = math.sqrt(size / (size - 1))
    standard_error = deviation * math.sqrt(2 * size)
    total = predict(sample, 2 * size)
    assert total["expected"] == 20 * size
    assert (total["high"] - total["expected"]) / standard_error == pytest.approx(quantile, abs=1e-3)
