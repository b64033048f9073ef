"""Reads `<tool_call>` blocks, the syntax of Qwen and of the bundled template, out of a reply."""

import json
import uuid

from reactune_serve.base.json_values import Json

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"


def split_tool_calls(text: str) -> tuple[str, list[Json]]:
    """The text before the calls, and the calls. If any is broken, all of it stays text."""
    content, *blocks = text.split(_OPEN)
    calls = []
    for block in blocks:
        try:
            call = json.loads(block.partition(_CLOSE)[0])
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
            function = {"name": str(call["name"]), "arguments": arguments}
        except (ValueError, KeyError, TypeError, RecursionError):
            return text, []
        calls.append({"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function})
    return content, calls
