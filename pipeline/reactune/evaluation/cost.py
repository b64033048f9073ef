"""Computes what a task costs in each arm, and whether a switch pays. An unknown cost is None."""

import math
from collections.abc import Iterable, Mapping, Sequence

from reactune.config.evaluation import CostSettings
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import STUDENTS
from reactune.evaluation.metrics import SECONDS_PER_HOUR
from reactune.llm.prices import NoPriceError, PriceList
from reactune_serve.base.json_values import Json
from reactune_serve.engines.choice import ENGINES

HOURS_PER_DAY = 24

_SCRIPT_HAS_NO_PRICE = "its teacher is a script, which has no price"


def compute_costs(
    config: Config,
    arms: Mapping[str, Json],
    runs: Mapping[str, Sequence[Trajectory]],
    training_seconds: float,
    collected: Iterable[Trajectory],
) -> Json:
    """Return the report's `cost`: that of each arm, of training, and of a switch to a student.

    `collected` holds the runs that were made in order to train.
    """
    prices, settings = PriceList.from_config(config), config.cost
    teacher_model = arms.get("teacher", {}).get("model") or config.teacher.model
    arm_costs = {
        name: _price_arm(prices, settings.machine_usd_per_hour, arm, runs[name], teacher_model)
        for name, arm in arms.items()
    }
    training_usd = _price_training(settings, training_seconds)
    try:
        data_usd = price_teacher_steps(prices, collected)
    except NoPriceError:
        data_usd = None
    invested_usd = (training_usd or 0) + (data_usd or 0)

    baseline = _choose_baseline(arms)
    priced = {name for name, cost in arm_costs.items() if cost["usd_per_task"] is not None}
    switches = {}
    for name in STUDENTS:
        if name in priced and baseline in priced:
            switches[name] = _price_switch(
                settings, arms[name], arm_costs[name], arm_costs[baseline], invested_usd
            )
    return {
        "machine_usd_per_hour": settings.machine_usd_per_hour,
        "tasks_per_day": settings.tasks_per_day,
        "training_usd": training_usd,
        "data_usd": data_usd,
        "against": baseline,
        "arms": arm_costs,
        "switch": switches,
    }


def price_teacher_steps(
    prices: PriceList, runs: Iterable[Trajectory], model: str | None = None
) -> float:
    """Return the US dollars for the steps that no student wrote, or raise `NoPriceError`.

    Each step is priced separately, because a price tier depends on the size of one request.
    `model` is the teacher's name for the steps that do not name it.
    """
    total = 0.0
    for run in runs:
        for step in run.replies:
            if step.by == "student":
                continue
            if run.origin.kind == "reference":
                raise NoPriceError(_SCRIPT_HAS_NO_PRICE)
            if not step.usage:
                raise NoPriceError("the teacher reported no usage")
            total += prices.teacher_usd(step.model or model or run.origin.name, step.usage)
    return total


def teacher_usd_per_task(prices: PriceList, runs: Sequence[Trajectory], model: str | None) -> float:
    """Return the teacher's mean cost for a completed run, or raise `NoPriceError`."""
    completed = [run for run in runs if run.outcome is not None]
    if not completed:
        raise NoPriceError("no task was played")
    return price_teacher_steps(prices, completed, model) / len(completed)


def _choose_baseline(arms: Mapping[str, Json]) -> str | None:
    """Return the arm that a student would replace. A scripted teacher has no cost to save."""
    for name in ("teacher", "large"):
        if name in arms and arms[name]["basis"] != "scripted":
            return name
    return None


def _price_training(settings: CostSettings, seconds: float) -> float | None:
    usd_per_hour = settings.training_usd_per_hour
    if usd_per_hour is None:
        usd_per_hour = settings.machine_usd_per_hour
    if usd_per_hour is None:
        return None
    return usd_per_hour * seconds / SECONDS_PER_HOUR


def _price_arm(
    prices: PriceList,
    machine_usd_per_hour: float | None,
    arm: Json,
    runs: Sequence[Trajectory],
    teacher_model: str | None,
) -> Json:
    if arm["basis"] == "scripted" and any(run.outcome is not None for run in runs):
        return _unknown_cost(_SCRIPT_HAS_NO_PRICE)
    try:
        teacher_usd = teacher_usd_per_task(prices, runs, teacher_model)
    except NoPriceError as error:
        return _unknown_cost(str(error))
    machine_usd = 0.0
    if arm["engine"] in ENGINES:
        if machine_usd_per_hour is None or not arm["tasks_per_hour"]:
            return _unknown_cost("the machine has no price; set cost.machine_usd_per_hour")
        machine_usd = machine_usd_per_hour / arm["tasks_per_hour"]

    usd_per_task = teacher_usd + machine_usd
    success_rate = arm["success_rate"]
    return {
        "usd_per_task": usd_per_task,
        "usd_per_success": usd_per_task / success_rate if success_rate else None,
        "teacher_usd_per_task": teacher_usd,
        "machine_usd_per_task": machine_usd,
    }


def _unknown_cost(why: str) -> Json:
    return {"usd_per_task": None, "usd_per_success": None, "unknown": why}


def _price_switch(
    settings: CostSettings, arm: Json, cost: Json, baseline_cost: Json, invested_usd: float
) -> Json:
    """Compare a student, whose machines are rented all day, with a baseline paid by the task."""
    machine_usd_per_day = HOURS_PER_DAY * (settings.machine_usd_per_hour or 0)
    capacity = HOURS_PER_DAY * arm["tasks_per_hour"]
    # This is what the baseline charges for as many successes as one task of the student brings.
    baseline_usd = baseline_cost["usd_per_task"]
    if baseline_cost["usd_per_success"] is not None and arm["success_rate"] is not None:
        baseline_usd = baseline_cost["usd_per_success"] * arm["success_rate"]
    saving_per_task = baseline_usd - cost["teacher_usd_per_task"]

    break_even = None
    if saving_per_task * capacity > machine_usd_per_day:
        break_even = machine_usd_per_day / saving_per_task
    volume = settings.tasks_per_day or capacity
    machines = math.ceil(volume / capacity)
    saving_per_day = saving_per_task * volume - machines * machine_usd_per_day
    pays = saving_per_day > 0
    payback_days = payback_tasks = None
    if pays:
        payback_days = invested_usd / saving_per_day
        payback_tasks = volume * invested_usd / saving_per_day
    return {
        "pays": pays,
        "tasks_per_day": volume,
        "machines": machines,
        "saving_usd_per_day": saving_per_day,
        "baseline_usd_per_task": baseline_usd,
        "capacity_tasks_per_day": capacity,
        "break_even_tasks_per_day": break_even,
        "payback_days": payback_days,
        "payback_tasks": payback_tasks,
    }
