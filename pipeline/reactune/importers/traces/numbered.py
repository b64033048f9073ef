"""Lists that a span has flattened into keys such as `llm.input_messages.0.message.role`."""

from reactune_serve.base.json_values import Json


def numbered(attributes: Json, prefix: str) -> list[Json]:
    """The attributes of each item under `prefix`, without their common start."""
    items: dict[int, Json] = {}
    for key, value in attributes.items():
        index, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(f"{prefix}.") and index.isdecimal():
            items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]
