import pytest

from reactune import Task
from reactune.agent.checkers import exact, f1, numeric, token_f1


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("The Eiffel Tower.", "eiffel tower", True),
        ("1,488.210", "1488.21", True),
        ("100", "100.0", True),
        ("6-1, 7-5", "6 - 1 , 7 - 5", True),
        ("贵州茅台。", "贵州 茅台", True),
        ("１２", "12", True),
        ("1.5", "15", False),
        ("10", "100", False),
        (".5", "5", False),
        ("-3", "3", False),
        ("A", "the", False),
        ("-", "?", False),
        ("C++", "C", False),
        ("", "fig", False),
    ],
)
def test_exact(answer, expected, right):
    assert exact(answer, Task("t", "q", expected)) is right


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("It is -1,200.50 dollars.", True),
        ("−1200.5 in 2020", True),
        ("1200.5", False),
        ("no", False),
    ],
)
def test_numeric(answer, right):
    assert numeric()(answer, Task("t", "The balance in 2020?", "-1200.5")) is right


def test_numeric_tolerance():
    task = Task("t", "q", "100")
    assert (numeric(0.02)("101", task), numeric()("101", task)) == (True, False)


def test_f1_scores_chinese_by_character():
    assert token_f1("贵州茅台酒", "贵州茅台") == pytest.approx(8 / 9)
    assert token_f1("red apple pie", "apple") == 0.5
    assert f1()("青岛啤酒", Task("t", "q", "贵州茅台")) is False


@pytest.mark.parametrize("checker", [exact, numeric(), f1()])
def test_no_expected_answer_is_no_verdict(checker):
    assert checker("anything", Task("t", "q")) is None
