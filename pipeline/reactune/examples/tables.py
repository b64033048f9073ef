"""Questions about a table, answered with the tools `columns()` and `lookup(select, where)`.

A task's `gold` holds the `select` and `where` of the lookup that answers it.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reactune import Call, Environment, InputError, Step, Task, read_records


class Table(NamedTuple):
    """The names of a table's columns, and its rows, with every cell as text."""

    columns: list[str]
    rows: list[list[str]]


def environment(tables: Path) -> Environment:
    """Return the two tools and the reference teacher.

    `tables` is a JSONL file whose records have `id`, `columns` and `rows`. A task gives the id of
    its table in the field `table`, which it may leave out if the file has only one table.
    """
    tables_by_id = _read_tables(tables)
    default_id = next(iter(tables_by_id)) if len(tables_by_id) == 1 else None

    def table_of(task: Task) -> Table:
        table_id = str(task.data.get("table", default_id))
        if table_id not in tables_by_id:
            raise ValueError(f"this task's table, {table_id}, is not in {tables.name}")
        return tables_by_id[table_id]

    def columns(task: Task) -> str:
        """List the table's columns."""
        return " | ".join(table_of(task).columns)

    def lookup(select: str, where: dict[str, str], task: Task) -> str:
        """Get a cell from the rows that match exactly.

        Args:
            select: the column that holds the answer
            where: each column to match, with its value
        """
        return _lookup(table_of(task), select, where)

    return Environment(tools=[columns, lookup], reference=reference)


def reference(task: Task, steps: Sequence[Step]) -> Step:
    """Return the next step of the reference teacher: it lists the columns, looks up, and answers.

    It can continue after any steps, so it can also correct a student's run.
    """
    select = task.gold["select"]
    where = _as_in_question(task.gold["where"], task.question)
    right_call = Call(tool="lookup", arguments={"select": select, "where": where})
    calls = [call for step in steps for call in step.calls]
    for call in calls:
        is_right = _lower_case_arguments(call) == _lower_case_arguments(right_call)
        if is_right and call.observation is not None:
            return Step(thought="That is the answer.", answer=call.observation)
    if not any(call.tool == "columns" for call in calls):
        return Step(thought="I need the columns.", calls=[Call(tool="columns")])
    return Step(thought=f"I need {select} by {' and '.join(where)}.", calls=[right_call])


def _as_in_question(where: dict[str, str], question: str) -> dict[str, str]:
    """Return `where` with its values in the order and the letter case of the question.

    A small model copies text well, but respells it badly. A value that is not in the question
    comes first.
    """
    conditions = []
    for column, value in where.items():
        match = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", question, re.IGNORECASE)
        # IGNORECASE accepts a few letters that `lookup`, which uses `lower`, does not.
        if match and match[0].lower() == value.lower():
            conditions.append((match.start(), column, match[0]))
        else:
            conditions.append((0, column, value))
    return {column: value for _, column, value in sorted(conditions)}


def _lower_case_arguments(call: Call) -> object:
    return json.loads(json.dumps(call.arguments, ensure_ascii=False).lower())


def _lookup(table: Table, select: str, where: dict[str, str]) -> str:
    """Return the `select` cell of each row that matches `where`, ignoring letter case."""
    positions = {name.lower(): position for position, name in enumerate(table.columns)}
    for name in (select, *where):
        if name.lower() not in positions:
            all_columns = " | ".join(table.columns)
            raise ValueError(f"no column {_quote(name)}. The columns are: {all_columns}")
    conditions = [(positions[name.lower()], value.lower()) for name, value in where.items()]
    cells = [
        row[positions[select.lower()]]
        for row in table.rows
        if all(row[position].lower() == value for position, value in conditions)
    ]
    if not cells:
        raise ValueError(_explain_no_match(table, conditions))
    return " | ".join(cells)


def _explain_no_match(table: Table, conditions: list[tuple[int, str]]) -> str:
    """Tell the model which value is missing from its column, and which columns do have it."""
    for position, value in conditions:
        column = table.columns[position]
        columns_with_value = _columns_with_value(table, value)
        if column in columns_with_value:
            continue
        message = f"no {_quote(value)} in {_quote(column)}."
        if columns_with_value:
            message += f" It is in: {' | '.join(columns_with_value)}"
        return message
    return "no row has all of these values"


def _columns_with_value(table: Table, value: str) -> list[str]:
    return [
        name
        for position, name in enumerate(table.columns)
        if any(row[position].lower() == value for row in table.rows)
    ]


def _read_tables(path: Path) -> dict[str, Table]:
    tables = {}
    for line, record in read_records(path):
        try:
            columns = [str(name) for name in record["columns"]]
            rows = [[str(cell) for cell in row] for row in record["rows"]]
            if any(len(row) != len(columns) for row in rows):
                raise ValueError("a row has the wrong number of cells")
            tables[str(record["id"])] = Table(columns, rows)
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}:{line}: a table needs "id", "columns", and "rows" with one cell a column.'
            ) from None
    return tables


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
