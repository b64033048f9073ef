"""A stock assistant: one tool, and a checker that reads which company an answer picks.

A task asks for the closing price of one company, or which of two has the higher or lower price.
Its `gold` has `prices`, by company, and for a comparison `wants`, which is `higher` or `lower`.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from reactune import Call, Environment, Step, Task, read_records

# Before the checker reads an answer, it replaces each company's name with one of these marks.
_CHEAPER = "\x00"
_DEARER = "\x01"
_MARKS = _CHEAPER + _DEARER

_COMPANY = re.compile(f"[{_MARKS}]")
_NUMBER = re.compile(r"\d[\d,]*\.?\d*")
_HIGH = r"higher|highest|more|greater|pricier|dearer|above|exceeds?|贵|高"
_LOW = r"lower|lowest|less|cheaper|cheapest|below|便宜|低"
_DIRECTION = re.compile(rf"(?P<high>{_HIGH})|{_LOW}")
_NEGATION = re.compile(r"\bnot\b|n't|不|没")
# The company after one of these words is the one compared with, not the subject of the clause.
_COMPARED_WITH = re.compile(rf"(?:than|above|below|exceeds?|比|于|不如|没有)[^,，;；]*?[{_MARKS}]")
_COMPARED_WITH_ITSELF = re.compile(rf"([{_MARKS}])[^{_MARKS},，;；。]*?(?:than|比|于) ?\1")
_CLAUSE_END = re.compile(r"[;；。!\n]|\.(?!\d)|,? (?:but|while|whereas) |，?[而但]")


def environment(prices: Path) -> Environment:
    """Return the tool, checker and reference teacher. `prices` has `name` and `price` records."""
    closing_prices = {row["name"].lower(): row["price"] for _, row in read_records(prices)}

    def get_closing_price(name: str) -> str:
        """Get the latest closing price of a company's stock.

        Args:
            name: the company's name, exactly as in the question
        """
        key = name.strip().lower()
        if key not in closing_prices:
            raise ValueError(f"no company is named {json.dumps(name, ensure_ascii=False)}")
        return f"{closing_prices[key]:.2f}"

    return Environment(tools=[get_closing_price], checker=check, reference=reference)


def check(answer: str, task: Task) -> bool | None:
    """Return whether the answer is right, or None if the task has no `gold`.

    Every number in it must be a true price, and a comparison must pick the right company.
    """
    if task.gold is None:
        return None
    prices: dict[str, float] = task.gold["prices"]
    stated_prices = {float(number.replace(",", "")) for number in _NUMBER.findall(answer)}
    if not stated_prices <= set(prices.values()):
        return False
    if len(prices) == 1:
        return bool(stated_prices)

    text = _mark_companies(answer, prices)
    claims = [claim for clause in _CLAUSE_END.split(text) for claim in _check_comparisons(clause)]
    if claims:
        return all(claims) and not _COMPARED_WITH_ITSELF.search(text)
    # With no comparison, only a name alone passes: quoting one price answers another question.
    if stated_prices:
        return False
    right_company = _DEARER if task.gold["wants"] == "higher" else _CHEAPER
    return set(_COMPANY.findall(text)) == {right_company}


def _mark_companies(answer: str, prices: dict[str, float]) -> str:
    """Return the answer in lower case, with a mark in place of each company's name.

    This comes first, because a name may contain a word of comparison, as 贵州茅台 contains 贵.
    """
    cheaper, dearer = sorted(prices, key=lambda name: prices[name])
    return answer.lower().replace(cheaper.lower(), _CHEAPER).replace(dearer.lower(), _DEARER)


def _check_comparisons(clause: str) -> list[bool]:
    """Return whether each comparison in a clause is true. One without a company is left out."""
    # Blanking with spaces keeps the positions the same as in the clause.
    only_subjects = _COMPARED_WITH.sub(lambda match: " " * len(match[0]), clause)
    is_negated = bool(_NEGATION.search(clause))
    results = []
    for direction in _DIRECTION.finditer(clause):
        companies_before = _COMPANY.findall(only_subjects[: direction.start()])
        companies_after = _COMPANY.findall(only_subjects[direction.end() :])
        if companies_before:
            subject = companies_before[-1]
        elif companies_after:
            subject = companies_after[0]
        else:
            continue
        says_dearer = bool(direction["high"]) != is_negated
        is_dearer = subject == _DEARER
        results.append(says_dearer == is_dearer)
    return results


def reference(task: Task, steps: Sequence[Step]) -> Step:
    """Return the next step of the reference teacher: it looks up each price, and then answers."""
    prices: dict[str, float] = task.gold["prices"]
    calls = [call for step in steps for call in step.calls if not call.failed]
    looked_up = {str(call.arguments["name"]).lower() for call in calls}
    for position, name in enumerate(prices):
        if name.lower() not in looked_up:
            call = Call(tool="get_closing_price", arguments={"name": name})
            return Step(thought=_lookup_thought(position, len(prices)), calls=[call])
    if len(prices) == 1:
        return Step(thought="I can answer now.", answer=task.answer)
    return Step(thought=_comparison_thought(prices, task.gold["wants"]), answer=task.answer)


def _lookup_thought(position: int, companies: int) -> str:
    if position > 0:
        return "Now the second company."
    if companies == 1:
        return "One company to look up."
    return "Two companies to look up."


def _comparison_thought(prices: dict[str, float], wanted_side: str) -> str:
    """Return a thought that says which company is higher and which lower, in the question's order.

    Without it, a small model compares the two prices well but then picks a name at random.
    """
    (first_name, first_price), (second_name, second_price) = prices.items()
    if first_price > second_price:
        first_side, second_side = "higher", "lower"
    else:
        first_side, second_side = "lower", "higher"
    name_by_side = {first_side: first_name, second_side: second_name}
    return (
        f"{first_price:.2f} is {first_side} than {second_price:.2f}, "
        f"so {first_side} is {first_name}, {second_side} is {second_name}. "
        f"Asked: {wanted_side} is {name_by_side[wanted_side]}."
    )
