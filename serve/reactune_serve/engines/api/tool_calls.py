"""Reads `<tool_call>` blocks, the syntax of Qwen and of the bundled template, out of a reply."""

import json
import uuid

from reactune_serve.base.json_values import Json

_OPEN_TAG = "<tool_call>"
_CLOSE_TAG = "</tool_call>"


def split_tool_calls(text: str) -> tuple[str, list[Json]]:
    """Return the text before the calls, and the calls in OpenAI's shape.

    If any call cannot be parsed, the whole reply is returned as text.
    """
    content, *blocks = text.split(_OPEN_TAG)
    calls = []
    for block in blocks:
        call_json, _, _ = block.partition(_CLOSE_TAG)
        try:
            call = json.loads(call_json)
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
            function = {"name": str(call["name"]), "arguments": arguments}
        except (ValueError, KeyError, TypeError, RecursionError):
            return text, []
        calls.append({"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function})
    return content, calls
