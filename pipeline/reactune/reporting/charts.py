"""Lays out the report's line charts, which the page then draws as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from reactune.evaluation.cost import HOURS_PER_DAY
from reactune.reporting.numbers import format_usd
from reactune_serve.base.json_values import Json

Points = Sequence[Sequence[float]]

# The edges of the plot area, in the coordinates of the SVG.
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 396, 12, 200

_EPSILON = 1e-9
_MAX_TICK_INTERVALS = 5
_EMPTY_AXIS_SPAN = 0.04
_MAX_MACHINES_DRAWN = 50
_LOSS_POINTS = 80


@dataclass(frozen=True)
class Line:
    """One named series of (x, y) points in a chart."""

    name: str
    points: Points
    style: str = "main"
    """`main`, `other` or `guide` for a line, or `mark` for dots without a line."""


def cascade_chart(calibration: Json) -> Json:
    """Lay out the cascade's success rate against the share of steps that go to the teacher."""

    def coordinates(point: Json) -> list[float]:
        return [point["escalated_steps"], point["success_rate"]]

    points = sorted(map(coordinates, calibration["curve"]))
    target = calibration["target"]
    last_x = points[-1][0]
    lines = [
        Line("thresholds tried", points),
        Line("target", [[0, target], [last_x, target]], "guide"),
        Line("chosen", [coordinates(calibration["chosen"])], "mark"),
    ]
    # The y axis starts at the multiple of 5% just below the lowest value.
    lowest = min(target, *(y for _, y in points))
    y_start = max(math.floor(20 * lowest - _EPSILON) / 20, 0)
    return _lay_out("Success", "steps sent to the teacher", lines, _percent, _percent, y_start)


def cost_chart(cost: Json, name: str) -> Json:
    """Lay out the daily cost of the student arm `name` and of its baseline, against the volume."""
    switch = cost["switch"][name]
    machine_usd = HOURS_PER_DAY * cost["machine_usd_per_hour"]
    task_usd = cost["arms"][name]["teacher_usd_per_task"]
    break_even, capacity = switch["break_even_tasks_per_day"], switch["capacity_tasks_per_day"]
    # The x axis goes well past the break-even, within one machine, and up to the user's volume.
    max_volume = capacity
    if break_even:
        max_volume = min(4 * break_even, capacity)
    max_volume = max(max_volume, cost["tasks_per_day"] or 0)

    baseline_usd = max_volume * switch["baseline_usd_per_task"]
    lines = [
        Line(name, _student_costs(max_volume, capacity, machine_usd, task_usd)),
        Line(cost["against"], [[0, 0], [max_volume, baseline_usd]], "other"),
    ]
    if break_even:
        point = [break_even, machine_usd + break_even * task_usd]
        lines.append(Line("break-even", [point], "mark"))
    return _lay_out("Cost a day, for as many successes", "tasks a day", lines, _count, format_usd)


def _student_costs(
    max_volume: float, capacity: float, machine_usd: float, task_usd: float
) -> Points:
    """Return a staircase with a step for each machine, or a straight line if there are many."""
    machines = math.ceil(max_volume / capacity)
    if machines > _MAX_MACHINES_DRAWN:
        return [[0, machine_usd], [max_volume, machines * machine_usd + max_volume * task_usd]]
    points = []
    for count in range(1, machines + 1):
        for volume in ((count - 1) * capacity, min(count * capacity, max_volume)):
            points.append([volume, count * machine_usd + volume * task_usd])
    return points


def loss_chart(training: Json) -> Json:
    """Lay out the loss curve. Steps are averaged in groups, as one step's loss is mostly noise."""
    losses = training["loss"]
    group_size = max(len(losses) // _LOSS_POINTS, 1)
    points = []
    for start in range(0, len(losses), group_size):
        group = losses[start : start + group_size]
        last_step = group[-1][0]
        points.append([last_step, sum(loss for _, loss in group) / len(group)])
    lines = [Line("training", points)]
    if training["dev_loss"]:
        lines.append(Line("dev", training["dev_loss"], "mark"))
    return _lay_out("Loss", "optimiser steps", lines, _count, "{:g}".format)


def _lay_out(
    title: str,
    x_label: str,
    lines: Sequence[Line],
    format_x: Callable[[float], str],
    format_y: Callable[[float], str],
    y_start: float = 0,
) -> Json:
    """Choose the ticks of both axes, and convert every value to SVG coordinates."""
    points = [point for line in lines for point in line.points]
    x_ticks = _choose_ticks(0, max(x for x, _ in points))
    y_ticks = _choose_ticks(y_start, max(y for _, y in points))

    def scale_x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / x_ticks[-1], 1)

    def scale_y(value: float) -> float:
        low, high = y_ticks[0], y_ticks[-1]
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low), 1)

    def scale_line(line: Line) -> Line:
        return replace(line, points=[(scale_x(x), scale_y(y)) for x, y in line.points])

    return {
        "title": title,
        "x_label": x_label,
        "box": (_LEFT, _RIGHT, _BOTTOM),
        "x_ticks": [(scale_x(value), format_x(value)) for value in x_ticks],
        "y_ticks": [(scale_y(value), format_y(value)) for value in y_ticks],
        "lines": [scale_line(line) for line in lines],
    }


def _choose_ticks(low: float, high: float) -> list[float]:
    """Return ticks that cover `low` to `high`, in steps of 1, 2 or 5 times a power of ten."""
    span = _EMPTY_AXIS_SPAN
    if high > low:
        span = max(high - low, _EPSILON)
    power = 10 ** math.floor(math.log10(span / _MAX_TICK_INTERVALS))
    steps = [power * factor for factor in (1, 2, 5, 10)]
    step = next(step for step in steps if span / step <= _MAX_TICK_INTERVALS + _EPSILON)
    first = math.floor(low / step + _EPSILON)
    last = max(math.ceil(high / step - _EPSILON), first + 1)
    return [round(index * step, 12) for index in range(first, last + 1)]


def _percent(value: float) -> str:
    return f"{round(100 * value, 2):g}%"


def _count(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    if value >= 1e3:
        return f"{value / 1e3:g}k"
    return f"{value:g}"
