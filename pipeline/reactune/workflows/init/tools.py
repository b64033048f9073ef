"""The agent's tools. Each is a typed function whose docstring the model reads."""

import csv
from collections.abc import Sequence
from pathlib import Path

from reactune import Call, Environment, Step, Task


def find_order(order_id: str) -> dict[str, str]:
    """Get an order's status and the city that it goes to.

    Args:
        order_id: such as A1234
    """
    with Path(__file__).with_name("orders.csv").open(encoding="utf-8") as file:
        for order in csv.DictReader(file):
            if order.pop("id") == order_id:
                return order
    raise ValueError(f"there is no order {order_id}")


def environment() -> Environment:
    """Return the agent's tools. List each of your own functions here."""
    return Environment(tools=[find_order], reference=reference)


def reference(task: Task, steps: Sequence[Step]) -> Step:
    """A script that stands in for a teacher. With a real one, delete it and the tasks' `gold`."""
    wanted = Call(tool="find_order", arguments={"order_id": task.gold})
    if any(call.arguments == wanted.arguments for step in steps for call in step.calls):
        return Step(answer=task.answer)
    return Step(calls=[wanted])
