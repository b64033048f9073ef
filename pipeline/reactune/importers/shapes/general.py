"""Reads a message by its structure: a writer, some content, and maybe calls with their results.

This reads OpenAI's chat shape, and every message that no other shape matches.
"""

from collections.abc import Iterator
from typing import Any

from reactune.dialects.messages import BadRecordError
from reactune.dialects.values import read_value
from reactune.importers.shapes.blocks import holds_blocks, read_blocks
from reactune.importers.shapes.calls import is_call, read_call, read_own_result, read_result
from reactune.importers.shapes.common import decode_if_json, extract_text, make_assistant_message
from reactune.importers.shapes.keys import pick, pick_text, plain_fields
from reactune.importers.shapes.roles import (
    CALL,
    CALL_TYPE,
    find_role,
    is_notice,
    normalize_role,
    speaker_of,
)
from reactune.prompts.clients import CALLS_AS_TEXT
from reactune_serve.base.json_values import Json

CONTENT_KEYS = (
    *("content", "contents", "parts", "text", "value", "message", "utterance", "body", "blocks"),
    *("systemprompt", "内容"),
)
_REASONING_KEYS = ("reasoningcontent", "reasoning", "thinking")
_RESULTS_KEYS = ("observation", "observations", "toolresults", "toolresponses", "tooloutputs")
_KNOWN_KEYS = {*CONTENT_KEYS, *_RESULTS_KEYS}


def convert(message: Json) -> Iterator[Json]:
    """Yield the chat messages for one message."""
    fields = plain_fields(message)
    if is_notice(fields):
        return
    role = find_role(fields) or normalize_role(speaker_of(fields))
    yield from _read_message(role, message, fields)


def _read_message(role: str, message: Json, fields: Json) -> list[Json]:
    content = next((fields[key] for key in CONTENT_KEYS if fields.get(key)), None)
    if isinstance(fields.get("parts"), list) and fields["parts"]:
        content = fields["parts"]  # A `content` beside them repeats only their text.
    elif isinstance(content, dict) and isinstance(content.get("parts"), list):
        return list(convert({"role": role} | content))
    if role == CALL or (role == "assistant" and _is_call_itself(message, fields)):
        return _read_call_message(message, content)
    if isinstance(content, list) and (holds_blocks(content) or content is fields.get("parts")):
        messages = list(read_blocks(role, content))
    elif role == "tool":
        listed = None if content else pick(fields, ("toolresults", "responses"))
        return [read_result(item) for item in _as_list(listed or message)]
    else:
        text = extract_text(content)
        if text.startswith("```") and (name := pick_text(fields, ["metadata"])):
            text = f"{name}\n{text}"  # ChatGLM keeps there the tool's name, its reply's first line.
        messages = [{"role": role, "content": text}]
    if role not in ("assistant", "user") or any("tool_calls" in item for item in messages):
        return messages
    if not messages:
        messages = [{"role": role, "content": ""}]
    if reasoning := pick_text(fields, _REASONING_KEYS):
        messages[-1].setdefault("reasoning_content", reasoning)
    calls = _find_calls(fields, role)
    results = _read_own_results(calls, fields) if role == "assistant" else []
    if results and "toolinvocations" in fields:  # The Vercel AI SDK's text comes after its calls.
        calling = make_assistant_message(calls=[_read_any_call(call) for call in calls])
        return [calling, *results, *(item for item in messages if item["content"])]
    if calls:
        messages[-1]["tool_calls"] = [_read_any_call(call) for call in calls]
    return messages + results


def _is_call_itself(message: Json, fields: Json) -> bool:
    """Return whether a reply has a tool's name and arguments among its own fields."""
    names_tool = fields.keys() & {"tool", "toolname", "action", "arguments"}
    is_speech = fields.get("action") in ("message", "system") or fields.get("toolcalls")
    return bool(names_tool) and not is_speech and is_call(message)


def _read_call_message(message: Json, content: Any) -> list[Json]:
    """Read a message that is a call itself, or whose content is one or several."""
    if isinstance(content, str) and content.startswith(CALLS_AS_TEXT):
        content, _ = read_value(content, len(CALLS_AS_TEXT))
    calls = [message] if is_call(message) or not content else _as_list(decode_if_json(content))
    if not all(isinstance(call, dict) for call in calls):
        return [{"role": "assistant", "content": extract_text(content)}]  # A call in plain text.
    thought = extract_text(message.get("thought"))
    reply = make_assistant_message([thought], [read_call(call) for call in calls])
    return [reply, *filter(None, map(read_own_result, calls))]


def _find_calls(fields: Json, role: str) -> list[Any]:
    """Return the calls under a key such as `tool_calls` or, in a reply, under any other key."""
    for key, value in fields.items():
        if value and CALL_TYPE.fullmatch(key.removesuffix("s")):
            return _as_list(decode_if_json(value))
    if role == "assistant":
        for key, value in fields.items():
            if value and key not in _KNOWN_KEYS and all(map(is_call, _as_list(value))):
                return _as_list(value)
    return []


def _read_any_call(call: Any) -> Any:
    """Convert a call. A broken one is left for the dialect, which says what is wrong with it."""
    return read_call(call) if isinstance(call, dict) else call


def _read_own_results(calls: list[Any], fields: Json) -> list[Json]:
    """Return the results that a reply holds itself: inside its calls, or in a field beside them."""
    results = [read_own_result(call) for call in calls if isinstance(call, dict)]
    if any(results):
        return list(filter(None, results))
    value = pick(fields, _RESULTS_KEYS)
    if isinstance(value, dict) and isinstance(value.get("results"), list):
        value = value["results"]
    if value is None:
        return []
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return [read_result(item) for item in value]
    if isinstance(value, list) and len(value) != len(calls):
        raise BadRecordError("a reply does not hold one result for each of its calls")
    return [read_result({"content": item}) for item in _as_list(value)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
