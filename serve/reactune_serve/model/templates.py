"""Renders a chat request with a chat template, in the same way for serving and for training."""

import json
from collections.abc import Sequence
from typing import Any

from reactune_serve.base.json_values import Json

# Pairs of tool-call markup and the vLLM parser that reads it. The first match wins.
_TOOL_PARSERS = (
    ("<function=", "qwen3_coder"),
    ("<arg_key>", "glm45"),
    ("<tool_call>", "hermes"),
    ("<|tool_call>", "gemma4"),
    ("[TOOL_CALLS]", "mistral"),
    ("ipython<|end_header_id|>", "llama3_json"),
)


def tool_parser(template: str) -> str | None:
    """Name the vLLM parser for a template's tool calls. Returns None if none is known."""
    for markup, parser in _TOOL_PARSERS:
        if markup in template:
            return parser
    return None


def render(
    tokenizer: Any,
    messages: Sequence[Json],
    tools: Sequence[Json] | None,
    *,
    generation: bool,
    **variables: bool,
) -> str:
    """Return the text of a conversation. With `generation`, it ends where a reply would start."""
    prepared = [_message_for_template(message) for message in messages]
    return str(
        tokenizer.apply_chat_template(
            prepared,
            tools=tools or None,
            add_generation_prompt=generation,
            tokenize=False,
            **variables,
        )
    )


def encode(tokenizer: Any, text: str) -> list[int]:
    """Return the token ids of rendered text. No start token is added: the template writes that."""
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def stop_tokens(tokenizer: Any, generation_config: Any) -> set[int]:
    """Return the ids of all tokens that end a reply."""
    configured_ids = generation_config.eos_token_id
    if not isinstance(configured_ids, list):
        configured_ids = [configured_ids]
    return {token for token in (tokenizer.eos_token_id, *configured_ids) if token is not None}


def _message_for_template(message: Json) -> Json:
    """Convert a message from the form that clients send to the form that templates expect."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content)
    role = message["role"]
    if role == "developer":
        role = "system"
    prepared: Json = {"role": role, "content": content}
    prepared |= {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    if calls := message.get("tool_calls"):
        prepared["tool_calls"] = [_call_for_template(call) for call in calls]
    return prepared


def _call_for_template(call: Json) -> Json:
    """Parse a call's arguments: clients send them as a string, but templates expect an object."""
    arguments = call["function"].get("arguments") or {}
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    return call | {"function": {"name": call["function"]["name"], "arguments": arguments}}
