"""Replaces random call ids with numbered ones, in the same way in training and in the gateway.

A random id is noise that costs a student tokens, and some templates demand nine alphanumerics.
"""

import re
from collections.abc import Sequence
from itertools import count

from reactune.prompts.clients import CALLS_AS_TEXT
from reactune_serve.base.json_values import Json

_ID_IN_TEXT = re.compile(r"(?<=\{'id': ')[^']{1,128}(?=', 'type': 'function')")


def with_numbered_calls(messages: Sequence[Json]) -> list[Json]:
    """Return the messages with the call ids `call00001`, `call00002` and so on."""
    new_ids = (f"call{number:05d}" for number in count(1))
    new_id_of: dict[str, str] = {}  # Only for the latest reply with calls, since ids are reused.
    numbered = []
    for message in messages:
        if calls := message.get("tool_calls"):
            renamed = [call | {"id": next(new_ids)} for call in calls]
            new_id_of = {old["id"]: new["id"] for old, new in zip(calls, renamed, strict=True)}
            message = message | {"tool_calls": renamed}
        elif message.get("tool_call_id") in new_id_of:
            message = message | {"tool_call_id": new_id_of[message["tool_call_id"]]}
        elif message["role"] == "assistant" and CALLS_AS_TEXT in message["content"]:
            content = _ID_IN_TEXT.sub(lambda _: next(new_ids), message["content"])
            message = message | {"content": content}
        numbered.append(message)
    return numbered
