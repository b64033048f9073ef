"""Reads the records that hold whole runs. Each layout of such a record is a *form*.

To add a form:

1. Write a module in this folder with the three members that `Form` describes:

       NAME = "Q&A"

       def matches(record: Json) -> bool:
           return "q" in record and "a" in record

       def read_conversations(record: Json) -> Iterator[list[Json]]:
           question = {"role": "user", "content": extract_text(record["q"])}
           yield [question, {"role": "assistant", "content": extract_text(record["a"])}]

2. Import it below and add it to `FORMS`. mypy then checks it against `Form`.

A form only finds the messages. The caller, `conversion`, detects the dialect, parses the steps, and
reads the record's `id`, `task_id`, `group`, `outcome`, `system` and `tools`. If the form has other
keys for any of these, the module also says which:

    KEYS = {"id": "ticket", "outcome": "resolved"}

If a log differs only in how one message is written, add a shape instead (see `shapes`).

JSON, JSONL, Parquet and datasets need nothing more. A CSV file is read only if it has a column
named in `sources._LOG_COLUMNS`, and a plain text file only if `text_logs` can cut it into runs.
"""

from collections.abc import Iterator
from typing import Protocol

from reactune.importers.forms import alpaca, chat, langchain_verbose, react_text, sharegpt, steps
from reactune_serve.base.json_values import Json


class Form(Protocol):
    """A form is a module with these members. It keeps no state, since it runs in many workers."""

    NAME: str
    """What users call the form. It is listed in the error about a file that holds no run."""

    def matches(self, record: Json, /) -> bool:
        """Return whether the record is in this form.

        It may be called with any JSON object, so it must be quick and must not raise.
        """

    def read_conversations(self, record: Json, /) -> Iterator[list[Json]]:
        """Yield each run of a matching record as a list of OpenAI chat messages.

        Each message has a `role` (system, user, assistant or tool) and a `content` that is text.
        `shapes.to_chat_messages` makes these from any provider's messages, and
        `shapes.make_tool_call` makes an item of `tool_calls`. A run needs a user's message and an
        assistant's. ReAct text may stay unparsed in one assistant message.

        Raise `BadRecordError` with the reason if the record is broken. The record is then listed
        as a reject, and the import goes on.
        """


TEXT_FORMS: tuple[Form, ...] = (langchain_verbose, react_text)
"""These match any record with a fitting text in it, so they are tried last."""

# The first form that matches reads the record.
FORMS: tuple[Form, ...] = (
    sharegpt,
    chat,
    steps,
    alpaca,
    *TEXT_FORMS,
)


def find_form(record: Json) -> Form | None:
    """Return the first form that matches the record, or None if there is none."""
    for form in FORMS:
        if form.matches(record):
            return form
    return None


def with_usual_keys(record: Json, form: Form) -> Json:
    """Return the record with each value that the form's `KEYS` names also under its usual key."""
    own_keys: dict[str, str] = getattr(form, "KEYS", {})
    return record | {usual: record[own] for usual, own in own_keys.items() if own in record}
