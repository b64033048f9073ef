"""Lays the report's line charts out, for the page to draw as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reactune.reporting.numbers import usd
from reactune_serve.base.json_values import Json

Points = Sequence[Sequence[float]]

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 396, 12, 200


@dataclass(frozen=True)
class Line:
    name: str
    points: Points
    style: str = "main"
    """`main`, `other`, `guide`, or `mark` for dots alone."""


def cascade_chart(calibration: Json) -> Json:
    def place(point: Json) -> list[float]:
        return [point["escalated_steps"], point["success_rate"]]

    points, target = sorted(map(place, calibration["curve"])), calibration["target"]
    lines = [
        Line("thresholds tried", points),
        Line("target", [[0, target], [points[-1][0], target]], "guide"),
        Line("chosen", [place(calibration["chosen"])], "mark"),
    ]
    floor = max(math.floor(20 * min(target, *(y for _, y in points)) - 1e-9) / 20, 0)
    return _chart("Success", "steps sent to the teacher", lines, _percent, _percent, floor)


def cost_chart(cost: Json, name: str) -> Json:
    switch, daily = cost["switch"][name], 24 * cost["machine_usd_per_hour"]
    even, capacity = switch["break_even_tasks_per_day"], switch["capacity_tasks_per_day"]
    end = max(min(4 * (even or capacity), capacity), cost["tasks_per_day"] or 0)
    each = cost["arms"][name]["teacher_usd_per_task"]
    machines = math.ceil(end / capacity)
    stairs = [
        [volume, number * daily + volume * each]
        for number in (range(1, machines + 1) if machines <= 50 else ())
        for volume in ((number - 1) * capacity, min(number * capacity, end))
    ]
    lines = [
        Line(name, stairs or [[0, daily], [end, machines * daily + end * each]]),
        Line(cost["against"], [[0, 0], [end, end * switch["baseline_usd_per_task"]]], "other"),
    ]
    lines += [Line("break-even", [[even, daily + even * each]], "mark")] if even else []
    return _chart("Cost a day, for as many successes", "tasks a day", lines, _count, usd)


def loss_chart(training: Json) -> Json:
    """Each point is the mean of its neighbours, since one step's loss is mostly noise."""
    loss, size = training["loss"], max(len(training["loss"]) // 80, 1)
    groups = [loss[at : at + size] for at in range(0, len(loss), size)]
    lines = [Line("training", [[g[-1][0], sum(v for _, v in g) / len(g)] for g in groups])]
    lines += [Line("dev", training["dev_loss"], "mark")] if training["dev_loss"] else []
    return _chart("Loss", "optimiser steps", lines, _count, "{:g}".format)


def _chart(
    title: str,
    across: str,
    lines: Sequence[Line],
    x_text: Callable[[float], str],
    y_text: Callable[[float], str],
    floor: float = 0,
) -> Json:
    xs, ys = (
        _ticks(low, max(point[axis] for line in lines for point in line.points))
        for axis, low in enumerate((0, floor))
    )

    def x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / xs[-1], 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - ys[0]) / (ys[-1] - ys[0]), 1)

    return {
        "title": title,
        "across": across,
        "box": (_LEFT, _RIGHT, _BOTTOM),
        "xs": [(x(value), x_text(value)) for value in xs],
        "ys": [(y(value), y_text(value)) for value in ys],
        "lines": [Line(n.name, [(x(a), y(b)) for a, b in n.points], n.style) for n in lines],
    }


def _ticks(low: float, high: float) -> list[float]:
    span = max(high - low, 1e-9) if high > low else 0.04
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * n for n in (1, 2, 5, 10) if span / (power * n) <= 5 + 1e-9)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [round(n * step, 12) for n in range(first, last + 1)]


def _percent(value: float) -> str:
    return f"{round(100 * value, 2):g}%"


def _count(value: float) -> str:
    scale, suffix = next(((s, n) for s, n in ((1e6, "M"), (1e3, "k")) if value >= s), (1, ""))
    return f"{value / scale:g}{suffix}"
