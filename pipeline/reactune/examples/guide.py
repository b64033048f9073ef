"""A Chinese guide to Beijing, for conversations cut from CrossWOZ (Zhu et al.; Apache-2.0).

A task's `gold` holds the `result` of the clerk's query: the values or the names that a reply needs.
"""

import json
import math
import re
from pathlib import Path
from typing import Any

from reactune import Environment, InputError, Task, Trajectory, read_records

Place = dict[str, Any]

_NAME, _KIND, _PHONE, _FREE = "名称", "类别", "电话", "免费"
_MAX_FOUND = 5
_NUMBER = r"\d+(?:\.\d+)?"
_RANGE = re.compile(rf"({_NUMBER})-({_NUMBER})\D*")
_BOUND = re.compile(rf"({_NUMBER})\D*(以上|以下)")


def environment(places: Path) -> Environment:
    """Return the two tools and the checker, for a JSONL file of places with 名称 and 类别."""
    places_by_name = _read_places(places)

    def lookup(name: str, fields: list[str]) -> Place:
        """查询一个景点、酒店或餐馆的信息。

        Args:
            name: 完整的名称
            fields: 要查的字段，如 地址、电话、评分、门票、价格、人均消费、酒店类型
        """
        if name not in places_by_name:
            raise ValueError(f"没有名为“{name}”的地点")
        return {field: _value(places_by_name[name], field) for field in fields}

    def search(kind: str, where: dict[str, str]) -> list[str]:
        """查找满足所有条件的地点，最多返回五个名称。

        Args:
            kind: 景点、酒店或餐馆
            where: 字段和条件，如 {"评分": "4.5分以上", "人均消费": "50-100元"}
        """
        names = [
            name
            for name, place in places_by_name.items()
            if place[_KIND] == kind
            and all(_meets(_value(place, field), condition) for field, condition in where.items())
        ]
        return names[:_MAX_FOUND]

    return Environment([lookup, search], check)


def check(answer: str, task: Task, run: Trajectory) -> bool | None:
    """Check that the reply states what was asked, and that the run's own tools had given that.

    Places recur in the tasks, so a student might otherwise be right from memory.
    """
    if task.gold is None:
        return None
    expected = task.gold["result"]
    results = [json.loads(call.observation or "null") for call in run.calls if not call.failed]
    if isinstance(expected, list):
        found = [name for result in results if isinstance(result, list) for name in result]
        return any(name in found and _states(answer, _NAME, name) for name in expected)
    seen = [item for result in results if isinstance(result, dict) for item in result.items()]
    return all(item in seen and _states(answer, *item) for item in expected.items())


def _states(answer: str, field: str, value: Any) -> bool:
    """Return whether `answer` has a field's value, ignoring spaces."""
    if isinstance(value, int | float):
        numbers = map(float, re.findall(_NUMBER, answer))
        return value in numbers or (value == 0 and _FREE in answer)
    spellings = [str(value)]
    if field == _PHONE:
        spellings = str(value).split(",")
    text = "".join(answer.split())
    return any("".join(spelling.split()) in text for spelling in spellings if spelling.strip())


def _value(place: Place, field: str) -> Any:
    if field not in place:
        raise ValueError(f"{place[_KIND]}没有“{field}”，只有：{'、'.join(place)}")
    return place[field]


def _meets(value: Any, condition: str) -> bool:
    if isinstance(value, list):
        return all(any(word in item for item in value) for word in condition.split())
    if isinstance(value, int | float):
        lowest, highest = _read_bounds(condition)
        return lowest <= value <= highest
    return bool(value == condition)


def _read_bounds(condition: str) -> tuple[float, float]:
    if condition == _FREE:
        return 0, 0
    if between := _RANGE.fullmatch(condition):
        return float(between[1]), float(between[2])
    bound = _BOUND.fullmatch(condition)
    if not bound:
        raise ValueError("数字的条件要写成：免费、100-150元、4.5分以上 或 20元以下")
    if bound[2] == "以上":
        return float(bound[1]), math.inf
    return -math.inf, float(bound[1])


def _read_places(path: Path) -> dict[str, Place]:
    places = {}
    for line, record in read_records(path):
        if not isinstance(record, dict) or not {_NAME, _KIND} <= record.keys():
            raise InputError(f'{path}:{line}: a place needs "{_NAME}" and "{_KIND}". Add them.')
        places[str(record[_NAME])] = record
    return places
