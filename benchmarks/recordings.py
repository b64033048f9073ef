"""Measures the size of a large recording, and the time and memory that its import takes.

The traffic is generated: runs of native calls, 16 at a time, with an 8 KB prompt and 15 tools.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from random import Random
from typing import Any

from reactune_serve.gateway.recording import Recorder

Json = dict[str, Any]
AT_ONCE = 16
PACKAGES = ("pipeline", "train", "serve")


def prose(random: Random, length: int) -> str:
    """Return about so many characters of made-up words."""
    words = ("".join(random.choices("aeioulnrstdkm", k=5)) for _ in range(length // 6))
    return " ".join(words)


def make_setup() -> tuple[str, list[Json]]:
    """Return the prompt and the tools."""
    random = Random(0)
    prompt = "\n".join(prose(random, 126) for _ in range(64))
    tools = []
    for number in range(15):
        properties = {name: {"type": "string", "description": prose(random, 66)} for name in "qk"}
        schema = {"type": "object", "properties": properties, "required": ["q"]}
        function = {"name": f"tool_{number}", "description": prose(random, 150)}
        tools.append({"type": "function", "function": function | {"parameters": schema}})
    return prompt, tools


def make_run(number: int, steps: int, prompt: str, tools: list[Json]) -> Iterator[Json]:
    """Yield the fields of each exchange of one run."""
    random = Random(number)
    question = {"role": "user", "content": f"Case {number}: {prose(random, 90)}?"}
    messages: list[Json] = [{"role": "system", "content": prompt}, question]
    for step in range(steps):
        call_id = f"call_{random.getrandbits(96):024x}"
        arguments = json.dumps({"q": prose(random, 36)})
        function = {"name": f"tool_{random.randrange(15)}", "arguments": arguments}
        call = {"id": call_id, "type": "function", "function": function}
        reply: Json = {"role": "assistant", "content": None, "tool_calls": [call]}
        if step == steps - 1:
            reply = {"role": "assistant", "content": prose(random, 120)}
        ending = "tool_calls" if step < steps - 1 else "stop"
        response = {
            "id": f"chatcmpl-{random.getrandbits(96):024x}",
            "object": "chat.completion",
            "model": "gpt-4o",
            "choices": [{"index": 0, "message": reply, "finish_reason": ending}],
            "usage": {"prompt_tokens": 4000 + 100 * step, "completion_tokens": 30},
        }
        yield {
            "path": "/v1/chat/completions",
            "status": 200,
            "ended": "complete",
            "seconds": 0.8,
            "served_by": "teacher",
            "request": json.dumps({"messages": messages, "model": "gpt-4o", "tools": tools}),
            "response": json.dumps(response),
        }
        result = json.dumps({"rows": [{"name": prose(random, 60), "n": n} for n in range(3)]})
        messages += [reply, {"role": "tool", "tool_call_id": call_id, "content": result}]


def record(folder: Path, runs: int, steps: int, compact: bool) -> float:
    """Write the recording with the gateway's own recorder, and return its size in MB."""
    recorder, setup = Recorder(folder, sys.exit, compact), make_setup()
    for start in range(0, runs, AT_ONCE):
        numbers = range(start, min(start + AT_ONCE, runs))
        for exchanges in zip_longest(*(make_run(number, steps, *setup) for number in numbers)):
            for fields in exchanges:
                recorder.write("exchange", fields)
    recorder.close()
    return round(sum(file.stat().st_size for file in folder.iterdir()) / 1e6, 1)


def time_import(folder: Path, checkout: Path) -> Json:
    """Run a checkout's `reactune import`, and return its counts, its times and its peak memory."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(checkout / name) for name in PACKAGES)}
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, "-m", "reactune", "import", str(folder), "-o", "runs.jsonl"]
        started = time.perf_counter()
        with subprocess.Popen([*command, "--json"], cwd=work, env=env, stdout=-1) as process:
            assert process.stdout
            counts = json.loads(process.stdout.read())
            _, _, usage = os.wait4(process.pid, 0)
    return {
        "runs": counts["trajectories"],
        "calls": counts["calls"],
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
    }


def main() -> None:
    """Print one line of JSON for each size, and for the other checkout at the first size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["1000x20", "10000x20", "1x500"])
    parser.add_argument("--release", type=Path, help="A checkout that reads only version 1.")
    args = parser.parse_args()
    cases = [(size, Path(__file__).parents[1], True) for size in args.sizes]
    if args.release:
        cases.insert(0, (args.sizes[0], args.release, False))
    for size, checkout, compact in cases:
        runs, steps = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            megabytes = record(Path(folder), runs, steps, compact)
            figures = time_import(Path(folder), checkout.resolve())
        print(json.dumps({"size": size, "compact": compact, "mb": megabytes} | figures), flush=True)


if __name__ == "__main__":
    main()
