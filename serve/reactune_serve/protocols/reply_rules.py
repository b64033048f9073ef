"""Reads what a request demands of its reply, in one form for every protocol.

The *rules* are a JSON object. A key is there only if the request differs from the default:

response_format      `{"type": "json_object"}`, or `{"type": "json_schema", "schema": ...}`
tool_choice          `"none"`, `"required"`, or `{"name": ...}` for one tool
parallel_tool_calls  `False`
strict_tools         the sorted names of the tools whose calls must fit their schema exactly
"""

from reactune_serve.base.json_values import Json


def read_openai_rules(body: Json) -> Json:
    """Return the rules of a request to one of OpenAI's APIs."""
    rules: Json = {}
    if response_format := _read_response_format(body):
        rules["response_format"] = response_format
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        rules["tool_choice"] = {"name": choice.get("function", choice).get("name")}
    elif choice in ("none", "required"):
        rules["tool_choice"] = choice
    if body.get("parallel_tool_calls") is False:
        rules["parallel_tool_calls"] = False
    functions = (tool.get("function", tool) for tool in body.get("tools") or ())
    if strict_names := sorted(function["name"] for function in functions if function.get("strict")):
        rules["strict_tools"] = strict_names
    return rules


def _read_response_format(body: Json) -> Json | None:
    wanted = body.get("response_format")
    if not wanted:  # The Responses API keeps it in `text`, and does not nest the schema.
        wanted = (body.get("text") or {}).get("format") or {}
    kind = wanted.get("type", "text")
    if kind == "text":
        return None
    if kind == "json_schema":
        definition = wanted.get("json_schema") or wanted
        return {"type": kind, "schema": definition.get("schema") or {}}
    return {"type": kind}
