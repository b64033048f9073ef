"""Chooses the chat template, and refuses one that would lose part of the examples."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.model.templates import render, tool_parser
from reactune_train.examples import Example

BUNDLED = "chatml-tools"

# These go in front of the template itself, so that they reach every server with it.
_NO_THINKING = "{%- set enable_thinking = false -%}"
_SYSTEM_INTO_USER = (
    "{%- if messages[0].role == 'system' and messages | length > 1 -%}"
    "{%- set messages = [{'role': 'user', 'content': messages[0].content ~ '\\n\\n' "
    "~ messages[1].content}] + messages[2:] -%}{%- endif -%}"
)


def install_template(tokenizer: Any, replacement: str | None) -> None:
    template: Any
    if replacement == BUNDLED:
        template = (files("reactune_train") / "templates" / f"{BUNDLED}.jinja").read_text("utf-8")
    elif replacement:
        if not Path(replacement).is_file():
            raise InputError(f"train.chat_template: {replacement} is neither a file nor {BUNDLED}.")
        template = Path(replacement).read_text(encoding="utf-8-sig")
    else:
        template = tokenizer.chat_template
        template = template.get("default") if isinstance(template, dict) else template
    if not template:
        raise InputError(
            "This model has no chat template. Set train.model to an instruct model, because LoRA "
            "cannot teach a base model its end-of-turn token."
        )
    if "enable_thinking" in template and _NO_THINKING not in template:
        template = _NO_THINKING + template
    tokenizer.chat_template = template
    asked = [{"role": "system", "content": "SYSTEM"}, {"role": "user", "content": "QUESTION"}]
    try:
        takes_system = "SYSTEM" in render(tokenizer, asked, None, generation=True)
    except TemplateError:
        takes_system = False
    if not takes_system:
        tokenizer.chat_template = _SYSTEM_INTO_USER + template


def check_template(tokenizer: Any, examples: Sequence[Example]) -> None:
    """Render a probe that has a marker in each kind of part that the examples use."""
    calling = [m for example in examples for m in example.messages if m.tool_calls]
    parts = {"system prompt": "系统S1", "question": "问题Q2", "earlier reply": "回复R3"}
    messages: list[Json] = [
        {"role": "system", "content": parts["system prompt"]},
        {"role": "user", "content": parts["question"]},
        {"role": "assistant", "content": parts["earlier reply"]},
        {"role": "user", "content": parts.setdefault("later user turn", "结果O4")},
    ]
    tools = None
    if any(example.tools for example in examples):
        schema = {"type": "object", "properties": {"listed_key": {"type": "string"}}}
        function = {"name": "listed_tool", "description": "说明D5", "parameters": schema}
        tools = [{"type": "function", "function": function}]
        parts |= {"tool list": "说明D5", "tool schemas": "listed_key"}
    if calling:
        thought = "思考T6" if any(message.content for message in calling) else ""
        count = min(2, max(len(message.tool_calls or ()) for message in calling))
        messages += _probe_calls(thought, count)
        parts |= {"tool calls": "called_tool", "argument names": "called_key", "thoughts": thought}
        parts |= {"arguments": f"参数A{count}", "tool results": f"返回V{count}"}
    try:
        rendered = render(tokenizer, messages, tools, generation=True)
        lost = [part for part, marker in parts.items() if marker not in rendered]
        fault = f"loses or escapes {', '.join(lost)}" if lost else None
    except (TemplateError, TypeError) as error:
        fault = f"refuses these examples ({error})"
    if not fault and calling and not tool_parser(tokenizer.chat_template):
        fault = "writes tool calls in a syntax for which Reactune knows no vLLM parser"
    if fault:
        chatml = f" ({BUNDLED} fits this model)" if "<|im_end|>" in tokenizer.get_vocab() else ""
        text = "Use the react dialect (format.dialect=react), or set" if calling or tools else "Set"
        raise InputError(f"The chat template {fault}. {text} train.chat_template{chatml}.")


def _probe_calls(thought: str, count: int) -> list[Json]:
    numbers = range(1, count + 1)
    calls = [
        {
            "id": f"call0000{n}",
            "type": "function",
            "function": {"name": "called_tool", "arguments": {"called_key": f"参数A{n}"}},
        }
        for n in numbers
    ]
    results = [
        {"role": "tool", "tool_call_id": f"call0000{n}", "content": f"返回V{n}"} for n in numbers
    ]
    return [{"role": "assistant", "content": thought, "tool_calls": calls}, *results]
