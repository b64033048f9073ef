"""Questions about a table, answered with `columns()` and `lookup(select, where)`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from reactune import Call, Environment, InputError, Step, Task, read_records

Table = tuple[list[str], list[list[str]]]


def environment(tables: Path) -> Environment:
    """`tables` is JSONL with `id`, `columns` and `rows`. A task names its own in `table`."""
    by_id = _read_tables(tables)

    def table_of(task: Task) -> Table:
        name = str(task.data.get("table", next(iter(by_id)) if len(by_id) == 1 else None))
        if name not in by_id:
            raise ValueError(f"this task's table, {name}, is not in {tables.name}")
        return by_id[name]

    def columns(task: Task) -> str:
        """List the table's columns."""
        return " | ".join(table_of(task)[0])

    def lookup(select: str, where: dict[str, str], task: Task) -> str:
        """Get a cell from the rows that match exactly.

        Args:
            select: the column that holds the answer
            where: each column to match, with its value
        """
        return _lookup(table_of(task), select, where)

    return Environment(tools=[columns, lookup], reference=reference)


def reference(task: Task, steps: Sequence[Step]) -> Step:
    select, where = task.gold["select"], _as_asked(task.gold["where"], task.question)
    calls = [call for step in steps for call in step.calls]
    wanted = Call(tool="lookup", arguments={"select": select, "where": where})
    for call in calls:
        if _meaning(call) == _meaning(wanted) and call.observation is not None:
            return Step(thought="That is the answer.", answer=call.observation)
    if not any(call.tool == "columns" for call in calls):
        return Step(thought="I need the columns.", calls=[Call(tool="columns")])
    return Step(thought=f"I need {select} by {' and '.join(where)}.", calls=[wanted])


def _as_asked(where: dict[str, str], question: str) -> dict[str, str]:
    """The values in the question's order and case: a small model copies well and respells badly."""
    found = []
    for column, value in where.items():
        match = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", question, re.IGNORECASE)
        same = match and match[0].lower() == value.lower()
        found.append((match.start(), column, match[0]) if match and same else (0, column, value))
    return {column: value for _, column, value in sorted(found)}


def _meaning(call: Call) -> object:
    return json.loads(json.dumps(call.arguments, ensure_ascii=False).lower())


def _lookup(table: Table, select: str, where: dict[str, str]) -> str:
    names, rows = table
    index = {name.lower(): i for i, name in enumerate(names)}
    for name in (select, *where):
        if name.lower() not in index:
            raise ValueError(f"no column {_quote(name)}. The columns are: {' | '.join(names)}")
    wanted = [(index[name.lower()], value.lower()) for name, value in where.items()]
    found = [row for row in rows if all(row[i].lower() == value for i, value in wanted)]
    if found:
        return " | ".join(row[index[select.lower()]] for row in found)
    for column, value in wanted:
        holders = [name for i, name in enumerate(names) if any(r[i].lower() == value for r in rows)]
        if names[column] not in holders:
            hint = f" It is in: {' | '.join(holders)}" if holders else ""
            raise ValueError(f"no {_quote(value)} in {_quote(names[column])}.{hint}")
    raise ValueError("no row has all of these values")


def _read_tables(path: Path) -> dict[str, Table]:
    tables = {}
    for line, record in read_records(path):
        try:
            names = [str(name) for name in record["columns"]]
            rows = [
                [str(cell) for _, cell in zip(names, row, strict=True)] for row in record["rows"]
            ]
            tables[str(record["id"])] = names, rows
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}:{line}: a table needs "id", "columns", and "rows" with one cell a column.'
            ) from None
    return tables


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
