"""What a task costs in each arm, and whether a switch pays. What is unknown is None."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import STUDENTS
from reactune.llm.prices import NoPriceError, PriceList
from reactune_serve.base.json_values import Json
from reactune_serve.engines.choice import ENGINES

_SCRIPTED = "its teacher is a script, which has no price"


@dataclass(frozen=True)
class Prices:
    config: Config

    def teacher(self, runs: Iterable[Trajectory], model: str | None = None) -> float:
        """US dollars for the steps that no student wrote. Each is priced alone, for the tiers."""
        prices, total = PriceList.of(self.config), 0.0
        for run in runs:
            for step in (step for step in run.replies if step.by != "student"):
                if run.origin.kind == "reference":
                    raise NoPriceError(_SCRIPTED)
                if not (used := step.usage):
                    raise NoPriceError("the teacher reported no usage")
                total += prices.teacher_usd(step.model or model or run.origin.name, used)
        return total


def costs(
    config: Config,
    arms: Mapping[str, Json],
    runs: Mapping[str, Sequence[Trajectory]],
    training_seconds: float,
    taught: Iterable[Trajectory],
) -> Json:
    """`taught` is the runs that were collected in order to train."""
    prices, settings = Prices(config), config.cost
    teacher = arms.get("teacher", {}).get("model") or config.teacher.model
    each = {name: _arm(prices, arm, runs[name], teacher) for name, arm in arms.items()}
    real = [name for name in ("teacher", "large") if name in arms]
    against = next((name for name in real if arms[name]["basis"] != "scripted"), None)
    hourly = settings.training_usd_per_hour
    hourly = settings.machine_usd_per_hour if hourly is None else hourly
    try:
        data = prices.teacher(taught)
    except NoPriceError:
        data = None
    machine = None if hourly is None else hourly * training_seconds / 3600
    result: Json = {
        "machine_usd_per_hour": settings.machine_usd_per_hour,
        "tasks_per_day": settings.tasks_per_day,
        "training_usd": machine,
        "data_usd": data,
        "against": against,
        "arms": each,
    }
    spent = (machine or 0) + (data or 0)
    known = {name for name, cost in each.items() if cost["usd_per_task"] is not None}
    result["switch"] = {
        name: _switch(config, arms[name], each[name], each[against], spent)
        for name in STUDENTS
        if against and {name, against} <= known
    }
    return result


def _arm(prices: Prices, arm: Json, runs: Sequence[Trajectory], teacher: str | None) -> Json:
    played = [run for run in runs if run.outcome is not None]
    hourly = prices.config.cost.machine_usd_per_hour
    try:
        if arm["basis"] == "scripted" or not played:
            raise NoPriceError(_SCRIPTED if played else "no task was played")
        api, machine = prices.teacher(played, teacher) / len(played), 0.0
        if arm["engine"] in ENGINES:
            if hourly is None or not arm["tasks_per_hour"]:
                raise NoPriceError("the machine has no price; set cost.machine_usd_per_hour")
            machine = hourly / arm["tasks_per_hour"]
    except NoPriceError as why:
        return {"usd_per_task": None, "usd_per_success": None, "unknown": str(why)}
    rate = arm["success_rate"]
    return {
        "usd_per_task": api + machine,
        "usd_per_success": (api + machine) / rate if rate else None,
        "teacher_usd_per_task": api,
        "machine_usd_per_task": machine,
    }


def _switch(config: Config, arm: Json, cost: Json, baseline: Json, spent: float) -> Json:
    """The student's machine is rented all day. The baseline is paid for by the task."""
    daily, capacity = 24 * (config.cost.machine_usd_per_hour or 0), 24 * arm["tasks_per_hour"]
    # What the baseline would charge for as many successes as one task of the student's brings.
    per_success, rate = baseline["usd_per_success"], arm["success_rate"]
    replaced = baseline["usd_per_task"] if None in (per_success, rate) else per_success * rate
    worth = replaced - cost["teacher_usd_per_task"]
    possible = worth * capacity > daily
    volume = config.cost.tasks_per_day or capacity
    machines = math.ceil(volume / capacity)
    saving = worth * volume - machines * daily
    return {
        "pays": saving > 0,
        "tasks_per_day": volume,
        "machines": machines,
        "saving_usd_per_day": saving,
        "baseline_usd_per_task": replaced,
        "capacity_tasks_per_day": capacity,
        "break_even_tasks_per_day": daily / worth if possible else None,
        "payback_days": spent / saving if saving > 0 else None,
        "payback_tasks": volume * spent / saving if saving > 0 else None,
    }
