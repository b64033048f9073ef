"""Chat logs: a record holds `messages`, each with a `role` and `content`."""

from reactune.importers.messages import BadRecordError
from reactune.trajectory import Json

NAME = "chat"


def matches(record: Json) -> bool:
    return "messages" in record


def messages(record: Json) -> list[Json]:
    listed = record["messages"]
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise BadRecordError('"messages" is not a list of objects')
    for message in listed:
        parts = message.get("content")
        for part in parts if isinstance(parts, list) else ():
            if isinstance(part, dict) and "text" not in part:
                raise BadRecordError(f"a message has a part of type {part.get('type')}, not text")
    return listed
