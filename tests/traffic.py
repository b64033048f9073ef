"""Writes recordings of an agent with a long prompt, through the gateway's own recorder."""

import json
from itertools import zip_longest
from pathlib import Path

import pytest

from reactune_serve.gateway.recording import Recorder

PROMPT = "\n".join(f"Rule {n}: answer in {n} words or fewer, and never guess." for n in range(40))
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": name * 30, "parameters": SCHEMA}}
    for name in ("price", "stock", "origin")
]


def exchanges(name, steps=3, question=None, prompt=PROMPT, **fields):
    """Yield the fields of each exchange of a run that asks about `name`."""
    messages = [
        {"role": "system", "content": prompt},
        {"role": "user", "content": question or f"What does {name} cost?"},
    ]
    for step in range(steps):
        function = {"name": "price", "arguments": json.dumps({"name": f"{name} {step}"})}
        call = {"id": f"call-{name}-{step}", "type": "function", "function": function}
        reply = {"role": "assistant", "content": None, "tool_calls": [call]}
        if step == steps - 1:
            reply = {"role": "assistant", "content": f"{name} costs 3."}
        response = {"id": f"reply-{name}-{step}", "choices": [{"message": reply}]}
        yield fields | {
            "path": "/v1/chat/completions",
            "status": 200,
            "ended": "complete",
            "served_by": "teacher",
            "request": json.dumps({"model": "m", "messages": messages, "tools": TOOLS}),
            "response": json.dumps(response),
        }
        result = f"{name} {step} costs 3. " * 8
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def interleave(*runs):
    return [fields for step in zip_longest(*runs) for fields in step if fields]


def record(folders, all_fields, compact=True):
    """Deal the exchanges to a recorder in each folder in turn, and return the recorders."""
    folders = [folders] if isinstance(folders, str | Path) else folders
    recorders = [Recorder(Path(folder), pytest.fail, compact) for folder in folders]
    for number, fields in enumerate(all_fields):
        recorders[number % len(recorders)].write("exchange", fields)
    return recorders


def day_of(folder):
    (day,) = Path(folder).glob("traffic-*")
    return day
