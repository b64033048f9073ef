"""How a server hands a chat request to a template. Training renders through this too."""

import json
from collections.abc import Sequence
from typing import Any

from reactune_serve.base.json_values import Json

# The first syntax that a template holds names its parser in vLLM.
_TOOL_PARSERS = (
    ("<function=", "qwen3_coder"),
    ("<arg_key>", "glm45"),
    ("<tool_call>", "hermes"),
    ("<|tool_call>", "gemma4"),
    ("[TOOL_CALLS]", "mistral"),
    ("ipython<|end_header_id|>", "llama3_json"),
)


def tool_parser(template: str) -> str | None:
    return next((parser for syntax, parser in _TOOL_PARSERS if syntax in template), None)


def render(
    tokenizer: Any, messages: Sequence[Json], tools: Sequence[Json] | None, *, generation: bool
) -> str:
    prepared = [_for_template(message) for message in messages]
    return str(
        tokenizer.apply_chat_template(
            prepared, tools=tools or None, add_generation_prompt=generation, tokenize=False
        )
    )


def encode(tokenizer: Any, text: str) -> list[int]:
    """The template has written any start token already, so none is added."""
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def stop_tokens(tokenizer: Any, generation_config: Any) -> set[int]:
    listed = generation_config.eos_token_id
    ids = [tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
    return {token for token in ids if token is not None}


def _for_template(message: Json) -> Json:
    """On the wire arguments are a string, but templates want an object."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content)
    role = "system" if message["role"] == "developer" else message["role"]
    prepared: Json = {"role": role, "content": content}
    prepared |= {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    for call in message.get("tool_calls") or ():
        arguments = call["function"].get("arguments") or {}
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
        function = {"name": call["function"]["name"], "arguments": parsed}
        prepared.setdefault("tool_calls", []).append(call | {"function": function})
    return prepared
