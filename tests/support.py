"""What several test files need: the command line, a scripted endpoint and small runs."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from reactune import Task
from reactune.agent.loop import Agent
from reactune.core.trajectory import Call, Origin, Step, ToolSpec, Trajectory, UserTurn
from reactune.store.trajectories import write_trajectories

ROOT = Path(__file__).parents[1]
STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REACTUNE = [sys.executable, "-m", "reactune"]
CLI_VARIABLES = {}  # What `cli` adds to the environment. conftest.py fills it.
TOOLS = '''
def price(name: str) -> float:
    """Get a fruit's price.

    Args:
        name: the fruit
    """
    return {"fig": 3, "plum": 7, "kiwi": 5, "桃": 9}[name]
'''


def cli(*args, stdin=""):
    return subprocess.run(
        [*REACTUNE, *map(str, args)],
        input=stdin,
        env=os.environ | CLI_VARIABLES,
        capture_output=True,
        text=True,
        timeout=600,
    )


def cli_json(*args):
    result = cli(*args, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*args, status=2):
    """The one message with which a command refuses."""
    result = cli(*args)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
    return result.stderr


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def all_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def write_lines(path, rows):
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(path).write_text(text, encoding="utf-8")
    return Path(path)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def assert_holds(opened, stored):
    """A later release may add to what was stored, and lose none of it."""
    if hasattr(opened, "model_dump"):
        opened = opened.model_dump(mode="json")
    if isinstance(stored, dict):
        for key in stored.keys() - {"version", "reactune"}:
            assert_holds(opened[key], stored[key])
    elif isinstance(stored, list):
        for pair in zip(opened, stored, strict=True):
            assert_holds(*pair)
    else:
        assert opened == stored


def spec(tool, /, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return ToolSpec(name=tool, description=f"Use {tool}.", parameters=parameters)


def fruit_run(fruit="fig", price="3", **fields):
    turns = [
        UserTurn(text=f"Price of {fruit}"),
        Step(
            thought="Look it up. Then answer.",
            calls=[Call(tool="price", arguments={"name": fruit}, observation=price)],
        ),
        Step(thought="Done.", answer=price),
    ]
    defaults = {
        "id": fruit,
        "instructions": "Sell fruit.",
        "tools": [spec("price", name="string")],
        "turns": turns,
        "outcome": "success",
        "origin": Origin(kind="model", name="paid"),
    }
    return Trajectory(**defaults | fields)


def write_runs(path, runs):
    write_trajectories(Path(path), runs)
    return Path(path)


def use_tool(environment, tool, /, **arguments):
    """One call, made by the real loop."""

    class Answering:
        async def step(self, run, on_retry):
            return Step(answer="done")

    history = [Step(calls=[Call(tool=tool, arguments=arguments)])]
    return asyncio.run(Agent(environment).run(Answering(), Task("t", "q"), history)).calls[0]


def calls(*made):
    """A reply with native calls, each a tool and its arguments."""
    listed = [
        {"id": str(n), "function": {"name": tool, "arguments": json.dumps(arguments)}}
        for n, (tool, arguments) in enumerate(made)
    ]
    return completion(None, tool_calls=listed)


def completion(content, finish_reason="stop", usage=True, **fields):
    message = {"role": "assistant", "content": content, **fields}
    counts = {"usage": {"prompt_tokens": 100, "completion_tokens": 10}} if usage else {}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}], **counts}


def failure(status, message, headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


def solve(body):
    last = body["messages"][-1]["content"]
    if last.startswith("Observation: "):
        return f"Thought: Done.\nFinal Answer: {last.removeprefix('Observation: ')}"
    return f"Thought: Look it up.\nAction: price\nAction Input: {last.split()[-1]}"
