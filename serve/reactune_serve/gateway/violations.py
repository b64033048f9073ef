"""Checks a student's message against the rules of the request, which `reply_rules` describes.

A grammar makes most violations impossible. This check is what guarantees that none is sent.
"""

import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.base.schemas import find_violation

_UNPARSED_CALL = "<tool_call>"


def violated_rule(chat: Json, message: Json, *, cut_off: bool) -> str | None:
    """Return the reason to escalate if `message` breaks a rule of `chat`, which has `rules`."""
    rules = chat["rules"]
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    text = message.get("content") or ""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in chat["tools"]}
    if not _obeys_tool_choice(rules.get("tool_choice"), calls, text, schemas):
        return "tool_choice"
    if rules.get("parallel_tool_calls") is False and len(calls) > 1:
        return "parallel_tool_calls"
    if strict_names := set(rules.get("strict_tools", ())):
        is_broken = _UNPARSED_CALL in text or (cut_off and bool(calls))
        if is_broken or not _calls_fit(calls, schemas, strict_names):
            return "breaks_schema"
    if response_format := rules.get("response_format"):
        schema = response_format.get("schema", {"type": "object"})
        if cut_off or not (calls or _fits(text, schema)):
            return "response_format"
    return None


def without_thought(chat: Json, message: Json) -> Json:
    """Drop the text beside calls if the request has a format, since clients parse all text."""
    if message.get("tool_calls") and "response_format" in chat["rules"]:
        return message | {"content": None}
    return message


def _obeys_tool_choice(
    choice: Json | str | None, calls: list[Json], text: str, schemas: Json
) -> bool:
    names = [call["name"] for call in calls]
    if isinstance(choice, dict):
        return names == [choice["name"]]
    if choice == "required":
        return bool(names) and all(name in schemas for name in names)
    if choice == "none":
        return not names and _UNPARSED_CALL not in text
    return True


def _calls_fit(calls: list[Json], schemas: Json, strict_names: set[str]) -> bool:
    """Return whether each call names a tool of the request, and each strict one fits it."""
    if any(call["name"] not in schemas for call in calls):
        return False
    strict_calls = (call for call in calls if call["name"] in strict_names)
    return all(_fits(call["arguments"], schemas[call["name"]]) for call in strict_calls)


def _fits(text: str, schema: Json) -> bool:
    try:
        value = orjson.loads(text)  # Like most clients, it refuses NaN and half a character.
    except ValueError:
        return False
    return find_violation(schema, value, exact=True) is None
