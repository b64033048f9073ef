"""Replaces random call ids with counted ones, in training and in the gateway alike.

A random id is noise that costs a student tokens, and some templates demand nine alphanumerics.
"""

import re
from collections.abc import Sequence
from itertools import count

from reactune.prompts.clients import CALLS_AS_TEXT
from reactune_serve.base.json_values import Json

_WRITTEN_ID = re.compile(r"(?<=\{'id': ')[^']{1,128}(?=', 'type': 'function')")


def with_numbered_calls(messages: Sequence[Json]) -> list[Json]:
    ids, latest, numbered = (f"call{n:05d}" for n in count(1)), dict[str, str](), []
    for message in messages:
        if calls := message.get("tool_calls"):
            renamed = [call | {"id": next(ids)} for call in calls]
            latest = {old["id"]: new["id"] for old, new in zip(calls, renamed, strict=True)}
            message = message | {"tool_calls": renamed}
        elif message.get("tool_call_id") in latest:
            message = message | {"tool_call_id": latest[message["tool_call_id"]]}
        elif message["role"] == "assistant" and CALLS_AS_TEXT in message["content"]:
            message = message | {
                "content": _WRITTEN_ID.sub(lambda _: next(ids), message["content"])
            }
        numbered.append(message)
    return numbered
