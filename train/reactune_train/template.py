"""Chooses the chat template, and refuses one that would lose part of the examples."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.model.templates import render, tool_parser
from reactune_train.examples import Example, Message

BUNDLED = "chatml-tools"
"""The name of the template that comes with Reactune."""

_MAX_PROBE_CALLS = 2
_CLOCK_CALL = re.compile(r"""strftime_now\(\s*(["'])(?P<format>[^"'\\]*)\1\s*\)""")
_FIXED_DATE = datetime(2025, 1, 1)
"""It is the same in every training, so that students can share a template and a server."""

# These go in front of the template itself, so that they reach every server with it.
_START_TOKEN = "{{- bos_token -}}"
_NO_THINKING = "{%- set enable_thinking = false -%}"
_MERGE_SYSTEM_INTO_USER = (
    "{%- if messages[0].role == 'system' and messages | length > 1 -%}"
    "{%- set messages = [{'role': 'user', 'content': messages[0].content ~ '\\n\\n' "
    "~ messages[1].content}] + messages[2:] -%}{%- endif -%}"
)


def install_template(tokenizer: Any, replacement: str | None) -> None:
    """Give `tokenizer` the template to train with: its own, the bundled one, or one from a file.

    Thinking is switched off. If the template has no system role, the system message is made part of
    the first user turn. Today's date becomes a fixed one, or the prompt would change overnight.
    """
    template = _read_template(tokenizer, replacement)
    if not template:
        raise InputError(
            "This model has no chat template. Set train.model to an instruct model, because LoRA "
            "cannot teach a base model its end-of-turn token."
        )
    template = _CLOCK_CALL.sub(_fixed_date, template)
    if "enable_thinking" in template and _NO_THINKING not in template:
        template = _NO_THINKING + template
    tokenizer.chat_template = template
    if not _renders_system_message(tokenizer):
        tokenizer.chat_template = _MERGE_SYSTEM_INTO_USER + template


def lacks_only_tools(tokenizer: Any) -> bool:
    """Return whether the model's own template is ChatML with no usable syntax for tool calls.

    The bundled template can then stand in for it.
    """
    template = _read_template(tokenizer, None) or ""
    if "<|im_start|>" not in template or "<|im_sep|>" in template:
        return False
    probe = _Probe()
    probe.add_tool_list()
    probe.add_calls_like([Message(role="assistant", tool_calls=[{}])])
    return bool(probe.find_fault(tokenizer)) or not tool_parser(template)


def check_template(tokenizer: Any, examples: Iterable[Example]) -> None:
    """Refuse a chat template that would lose a kind of content that the examples have.

    It renders a probe, which is a conversation with a marker in each such kind of content.
    """
    has_tools = False
    message_of_each_kind = {}
    for example in examples:
        has_tools |= bool(example.tools)
        for message in example.messages:
            if message.tool_calls:
                message_of_each_kind[bool(message.content), len(message.tool_calls)] = message
    calling_messages = list(message_of_each_kind.values())
    probe = _Probe()
    if has_tools:
        probe.add_tool_list()
    if calling_messages:
        probe.add_calls_like(calling_messages)
    fault = probe.find_fault(tokenizer)
    if not fault and calling_messages and not tool_parser(tokenizer.chat_template):
        fault = "writes tool calls in a syntax for which Reactune knows no vLLM parser"
    if not fault:
        return
    fix = "Set train.chat_template"
    if calling_messages or has_tools:
        fix = "Use the react dialect (format.dialect=react), or set train.chat_template"
    if "<|im_end|>" in tokenizer.get_vocab():
        fix += f" ({BUNDLED} fits this model)"
    raise InputError(f"The chat template {fault}. {fix}.")


def _read_template(tokenizer: Any, replacement: str | None) -> str | None:
    if replacement == BUNDLED:
        bundled = (files("reactune_train") / "templates" / f"{BUNDLED}.jinja").read_text("utf-8")
        if "bos_token" in (_read_template(tokenizer, None) or ""):  # As LFM2's needs.
            return _START_TOKEN + bundled
        return bundled
    if replacement:
        if not Path(replacement).is_file():
            raise InputError(f"train.chat_template: {replacement} is neither a file nor {BUNDLED}.")
        return Path(replacement).read_text(encoding="utf-8-sig")
    template: str | dict[str, str] | None = tokenizer.chat_template
    if isinstance(template, dict):  # The model has several named templates.
        return template.get("default")
    return template


def _fixed_date(call: re.Match[str]) -> str:
    return json.dumps(_FIXED_DATE.strftime(call["format"]), ensure_ascii=False)


def _renders_system_message(tokenizer: Any) -> bool:
    messages = [{"role": "system", "content": "SYSTEM"}, {"role": "user", "content": "QUESTION"}]
    try:
        return "SYSTEM" in render(tokenizer, messages, None, generation=True)
    except TemplateError:
        return False


class _Probe:
    """A conversation with markers. Most are Chinese, to catch a template that escapes it."""

    def __init__(self) -> None:
        self._markers = {
            "system prompt": "系统S1",
            "question": "问题Q2",
            "earlier reply": "回复R3",
            "later user turn": "结果O4",
        }
        self._messages: list[Json] = [
            {"role": "system", "content": self._markers["system prompt"]},
            {"role": "user", "content": self._markers["question"]},
            {"role": "assistant", "content": self._markers["earlier reply"]},
            {"role": "user", "content": self._markers["later user turn"]},
        ]
        self._tools: list[Json] | None = None

    def add_tool_list(self) -> None:
        schema = {"type": "object", "properties": {"listed_key": {"type": "string"}}}
        function = {"name": "listed_tool", "description": "说明D5", "parameters": schema}
        self._tools = [{"type": "function", "function": function}]
        self._markers |= {"tool list": "说明D5", "tool schemas": "listed_key"}

    def add_calls_like(self, messages: Sequence[Message]) -> None:
        """Add a step with calls. It has a thought, or parallel calls, only if `messages` do."""
        thought = ""
        if any(message.content for message in messages):
            thought = "思考T6"
        most_calls = max(len(message.tool_calls or ()) for message in messages)
        call_count = min(_MAX_PROBE_CALLS, most_calls)
        calls = []
        results = []
        for number in range(1, call_count + 1):
            call_id = f"call0000{number}"
            function = {"name": "called_tool", "arguments": {"called_key": f"参数A{number}"}}
            calls.append({"id": call_id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": call_id, "content": f"返回V{number}"})
        self._messages += [{"role": "assistant", "content": thought, "tool_calls": calls}, *results]
        self._markers |= {
            "tool calls": "called_tool",
            "argument names": "called_key",
            "thoughts": thought,
            "arguments": f"参数A{call_count}",
            "tool results": f"返回V{call_count}",
        }

    def find_fault(self, tokenizer: Any) -> str | None:
        """Return what the template does wrong, as the end of "The chat template ...", or None."""
        try:
            rendered = render(tokenizer, self._messages, self._tools, generation=True)
        except (TemplateError, TypeError) as error:
            return f"refuses these examples ({error})"
        lost = [part for part, marker in self._markers.items() if marker not in rendered]
        if lost:
            return f"loses or escapes {', '.join(lost)}"
        return None
