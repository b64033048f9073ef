import pytest

from reactune import load_config
from reactune.core.trajectory import Origin
from reactune.evaluation.cost import compute_costs, price_teacher_steps
from reactune.llm.prices import PriceList
from reactune.reporting.table import cost_rows
from reactune_serve.protocols.usage import Usage
from support import fruit_run


def paid(*authors, cached=0, **fields):
    run = fruit_run(**fields)
    for step, by in zip(run.steps, authors, strict=True):
        step.by = by
        step.usage = Usage(prompt_tokens=4000, completion_tokens=100, cached_tokens=cached)
    return run


def priced(*settings, speed=1000, teacher="measured"):
    """A teacher's task costs a cent, the machine a dollar an hour, and training two dollars."""
    given = ["cost.teacher_usd=[1, 10]", "cost.machine_usd_per_hour=1", *settings]
    hosted = {"engine": "vllm", "basis": "measured", "tasks_per_hour": speed}
    arms = {
        "teacher": {"model": "paid", "engine": "api", "basis": teacher, "success_rate": 1},
        "tuned": hosted | {"success_rate": 0.8},
        "cascade": hosted | {"success_rate": 1},
    }
    runs = {
        "teacher": [paid("teacher", "teacher")],
        "tuned": [paid("student", "student")],
        "cascade": [paid("student", "teacher")],
    }
    return compute_costs(load_config(None, given), arms, runs, 3600, runs["teacher"] * 100)


def test_cost_per_success_break_even_and_payback():
    cost = priced("cost.tasks_per_day=30000")
    per_success = [arm["usd_per_success"] for arm in cost["arms"].values()]
    assert per_success == pytest.approx([0.01, 0.00125, 0.006])
    tuned, cascade = cost["switch"].values()
    assert (tuned["pays"], tuned["machines"]) == (True, 2)
    assert tuned["break_even_tasks_per_day"] == pytest.approx(3000)
    assert cascade["break_even_tasks_per_day"] == pytest.approx(4800)
    assert (tuned["saving_usd_per_day"], tuned["payback_days"]) == pytest.approx((192, 2 / 192))


@pytest.mark.parametrize(("volume", "days"), [(30000, "under 1"), (3100, "2.5"), (100, "never")])
def test_payback_as_it_is_shown(volume, days):
    rows = cost_rows({"cost": priced(f"cost.tasks_per_day={volume}")})
    assert rows[-1][:3] == ["Payback, days", "", days]


def test_switching_need_not_pay():
    small = priced("cost.tasks_per_day=100")["switch"]["tuned"]
    assert (small["pays"], small["payback_days"]) == (False, None)
    slow = priced(speed=50)["switch"]["tuned"]
    assert (slow["pays"], slow["break_even_tasks_per_day"]) == (False, None)


def test_what_has_no_price_is_unknown_and_never_zero():
    assert priced(teacher="scripted")["switch"] == {}
    for setting, name in (("teacher_usd", "teacher"), ("machine_usd_per_hour", "tuned")):
        arm = priced(f"cost.{setting}=null")["arms"][name]
        assert arm["usd_per_task"] is None and f"cost.{setting}" in arm["unknown"]


@pytest.mark.parametrize("settings", [[], ["cost.teacher_usd=[2.5, 10, 1.25]"]])
def test_cached_tokens_cost_less(settings):
    prices, origin = (
        PriceList.from_config(load_config(None, settings)),
        Origin(kind="model", name="gpt-4o"),
    )
    runs = (paid(None, None, cached=cached, origin=origin) for cached in (0, 4000))
    assert [price_teacher_steps(prices, [run]) for run in runs] == pytest.approx([0.022, 0.012])
