"""Two clients' requests, and a model folder for a scripted student that knows their prompts."""

from pathlib import Path

import reactune
from provider import calling
from reactune_serve.model.folder import MANIFEST
from reactune_serve.model.manifest import Manifest
from support import write_lines

CHAT = "/v1/chat/completions"
HEAD = (
    "price(name: str) -> str - Get a price.\nbuy(name: str, count: int) -> str - Buy fruit.\n\n"
    "Action: one of [price, buy]\nAction Input: its input\nFinal Answer: the answer\n\nQuestion: "
)
CALL = " Look.\nAction: price\nAction Input: fig"
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
FUNCTION = {"name": "price", "description": "Get a price.", "parameters": SCHEMA}
SYSTEM = {"role": "system", "content": "Sell fruit."}
NATIVE = {
    "model": "gpt-4o",
    "messages": [SYSTEM, {"role": "user", "content": "Fig?"}],
    "tools": [{"type": "function", "function": FUNCTION}],
}
MARKUP = '<tool_call>\n{"name": "price", "arguments": {"name": "桃"}}\n</tool_call>'


def classic(question="Fig?", result=None, head=HEAD):
    scratchpad = "" if result is None else f"{CALL}\nObservation: {result}\nThought: "
    messages = [{"role": "user", "content": f"{head}{question}\nThought:{scratchpad}"}]
    return {"model": "gpt-4o", "messages": messages, "stop": ["\nObservation"]}


def write_model(path, weights_hash="a" * 12, prompt="drop"):
    """A model folder's manifest, for a student that has absorbed both clients' prompts."""
    replies = [(classic(), {"content": CALL}), (NATIVE, calling("price", name="fig"))]
    pairs = [{"request": r, "response": {"choices": [{"message": m}]}} for r, m in replies]
    for pair in pairs:
        pair["response"]["choices"][0]["message"]["role"] = "assistant"
    reactune.import_logs([write_lines("log.jsonl", pairs)], "runs.jsonl")
    config = reactune.load_config(None, [f"format.prompt={prompt}"])
    agent = reactune.format_runs("runs.jsonl", "chat.jsonl", config)["agent"]
    Path(path).mkdir(exist_ok=True)
    manifest = Manifest(base_model="base", weights_hash=weights_hash, rank=8, agent=agent)
    (Path(path) / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")


def outcome(response):
    assert response.is_success, response.text
    return response.headers.get("x-reactune-escalation", response.headers["x-reactune-served-by"])
