"""Reads lists that a span has flattened into keys such as `llm.input_messages.0.message.role`."""

from reactune_serve.base.json_values import Json


def read_numbered(attributes: Json, prefix: str) -> list[Json]:
    """Return the items of the list under `prefix`, in the order of their numbers.

    With the prefix `a`, `{"a.0.b.c": 1, "a.1.b.c": 2}` gives `[{"b.c": 1}, {"b.c": 2}]`.
    """
    key_start = f"{prefix}."
    items: dict[int, Json] = {}
    for key, value in attributes.items():
        if not key.startswith(key_start):
            continue
        number, _, inner_key = key.removeprefix(key_start).partition(".")
        if number.isdecimal():
            items.setdefault(int(number), {})[inner_key] = value
    return [items[number] for number in sorted(items)]
