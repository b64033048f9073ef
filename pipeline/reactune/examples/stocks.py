"""A stock assistant: one tool, and a checker that reads which company an answer picks."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from reactune import Call, Environment, Step, Task, read_records

_HIGH = r"higher|highest|more|greater|pricier|dearer|above|exceeds?|贵|高"
_LOW = r"lower|lowest|less|cheaper|cheapest|below|便宜|低"
_DIRECTION = re.compile(rf"(?P<high>{_HIGH})|{_LOW}")
_NEGATION = re.compile(r"\bnot\b|n't|不|没")
# The company after one of these words is the one compared with, not the one spoken of.
_COMPARED_WITH = re.compile(r"(?:than|above|below|exceeds?|比|于|不如|没有)[^,，;；]*?[\0\1]")
_WITH_ITSELF = re.compile(r"([\x00\x01])[^\x00\x01,，;；。]*?(?:than|比|于) ?\1")
_CLAUSE_END = re.compile(r"[;；。!\n]|\.(?!\d)|,? (?:but|while|whereas) |，?[而但]")


def environment(prices: Path) -> Environment:
    closing = {row["name"].lower(): row["price"] for _, row in read_records(prices)}

    def get_closing_price(name: str) -> str:
        """Get the latest closing price of a company's stock.

        Args:
            name: the company's name, exactly as in the question
        """
        if name.strip().lower() not in closing:
            raise ValueError(f"no company is named {json.dumps(name, ensure_ascii=False)}")
        return f"{closing[name.strip().lower()]:.2f}"

    return Environment(tools=[get_closing_price], checker=check, reference=reference)


def check(answer: str, task: Task) -> bool | None:
    """Every number must be a true price, and a comparison must pick the right company."""
    if task.gold is None:
        return None
    prices: dict[str, float] = task.gold["prices"]
    stated = {float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*\.?\d*", answer)}
    if not stated <= set(prices.values()):
        return False
    if len(prices) == 1:
        return bool(stated)
    # Names go first, because one may hold a comparing word, as 贵州茅台 holds 贵.
    text = answer.lower()
    for mark, name in zip("\0\1", sorted(prices, key=prices.__getitem__), strict=True):
        text = text.replace(name.lower(), mark)
    claims = [claim for clause in _CLAUSE_END.split(text) if (claim := _claim(clause)) is not None]
    if claims:
        return all(claims) and not _WITH_ITSELF.search(text)
    # With no comparison, only a bare pick passes: quoting one price answers another question.
    picked = set(re.findall("[\0\1]", text))
    return not stated and picked == {"\1" if task.gold["wants"] == "higher" else "\0"}


def _claim(clause: str) -> bool | None:
    """Whether a clause's comparison is true. \\0 marks the cheaper company and \\1 the dearer."""
    directions = list(_DIRECTION.finditer(clause))
    subjects = _COMPARED_WITH.sub(lambda match: " " * len(match[0]), clause)
    verdicts = []
    for direction in directions:
        before = re.findall("[\0\1]", subjects[: direction.start()])
        after = re.findall("[\0\1]", subjects[direction.end() :])
        if before or after:
            says_high = bool(direction["high"]) != bool(_NEGATION.search(clause))
            verdicts.append(says_high == ((before[-1] if before else after[0]) == "\1"))
    return all(verdicts) if verdicts else None


def reference(task: Task, steps: Sequence[Step]) -> Step:
    prices: dict[str, float] = task.gold["prices"]
    calls = [call for step in steps for call in step.calls if not call.failed]
    known = {str(call.arguments["name"]).lower() for call in calls}
    for position, name in enumerate(prices):
        if name.lower() not in known:
            plan = ("One company", "Two companies")[len(prices) - 1]
            thought = "Now the second company." if position else f"{plan} to look up."
            call = Call(tool="get_closing_price", arguments={"name": name})
            return Step(thought=thought, calls=[call])
    if len(prices) == 1:
        return Step(thought="I can answer now.", answer=task.answer)
    # A small model compares two prices well but then picks a name at random, unless the thought
    # first ties each name to its side, in the order of the question.
    first, second = prices.values()
    sides = ("higher", "lower") if first > second else ("lower", "higher")
    named, wanted = dict(zip(sides, prices, strict=True)), task.gold["wants"]
    tied = ", ".join(f"{side} is {name}" for side, name in named.items())
    thought = f"{first:.2f} is {sides[0]} than {second:.2f}, so {tied}."
    return Step(thought=f"{thought} Asked: {wanted} is {named[wanted]}.", answer=task.answer)
