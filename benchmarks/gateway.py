"""Compares the recording gateway's speed with a direct connection, a release and LiteLLM.

The upstream is a stub that answers at once. The stub, the load generator and the proxy share this
machine.
"""

import argparse
import asyncio
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import aiohttp
import httpx2
import psutil
import uvloop
from aiohttp import web

from reactune_serve.base.supervise import supervised
from reactune_serve.engines.server import claim_port

Json = dict[str, Any]
STREAMS, STREAM_CHUNKS, CHUNK_GAP_S, AT_ONCE = 200, 50, 0.1, 32
PACKAGES = ("pipeline", "train", "serve")
KEY = f"sk-{secrets.token_hex(24)}"
MESSAGES = [
    {"role": "system", "content": "You have these tools. " * 90},
    {"role": "user", "content": "青岛啤酒和贵州茅台的收盘价哪个贵?"},
]
HEAD = {"id": "chatcmpl-1", "created": 0, "model": "gpt-4o"}
MESSAGE = {"role": "assistant", "content": "Thought: I need a price. " * 8}
USAGE = {"prompt_tokens": 500, "completion_tokens": 50, "total_tokens": 550}


async def stub(request: web.Request) -> web.StreamResponse:
    """Answer a chat request at once, or stream a reply for five seconds if it asks for that."""

    def event(delta: Json, ending: str | None) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": ending}]
        chunk = HEAD | {"object": "chat.completion.chunk", "choices": choices}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    if not (await request.json()).get("stream"):
        choices = [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}]
        return web.json_response(
            HEAD | {"object": "chat.completion", "choices": choices, "usage": USAGE}
        )
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(STREAM_CHUNKS):
        await response.write(event({"content": "word "}, None))
        await asyncio.sleep(CHUNK_GAP_S)
    await response.write(event({}, "stop") + b"data: [DONE]\n\n")
    return response


async def measure(url: str, pid: int, requests: int) -> Json:
    """Return the latency, stream capacity, request rate and memory of the server at `url`."""

    def megabytes() -> float:
        family = psutil.Process(pid).children(recursive=True)
        return round(sum(process.memory_info().rss for process in family) / 2**20, 1)

    async def call(stream: bool = False) -> tuple[float, float]:
        """Send one request, and return the times of its first and last bytes."""
        body = {"model": "gpt-4o", "messages": MESSAGES, "stream": stream}
        async with http.post(f"{url}/chat/completions", json=body) as response:
            text = await response.content.readany()
            first = time.perf_counter()
            text += await response.content.read()
        assert response.ok and b'"stop"' in text, text
        return first, time.perf_counter()

    async def load(count: int) -> None:
        async def worker() -> None:
            for _ in range(count // AT_ONCE):
                await call()

        await asyncio.gather(*(worker() for _ in range(AT_ONCE)))

    # A server closes a connection that has idled for 5 seconds.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    headers = {"Authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as http:
        await load(10 * AT_ONCE)
        times = []
        for _ in range(1000):
            started = time.perf_counter()
            times.append(((await call())[1] - started) * 1000)
        started = time.perf_counter()
        spans = await asyncio.gather(*(call(stream=True) for _ in range(STREAMS)))
        tenth = -(-requests // (10 * AT_ONCE)) * AT_ONCE
        loaded, memory = time.perf_counter(), []
        for _ in range(10):
            await load(tenth)
            memory.append(megabytes())
    return {
        "p50_ms": round(median(times), 2),
        "p99_ms": round(quantiles(times, n=100)[-1], 2),
        "open_streams": max(sum(a <= moment < b for a, b in spans) for moment, _ in spans),
        "slowest_stream_s": round(max(end for _, end in spans) - started, 2),
        "requests": 10 * tenth,
        "requests_per_s": round(10 * tenth / (time.perf_counter() - loaded)),
        "memory_mb": memory,
    }


@contextmanager
def running(command: list[str], port: int) -> Iterator[tuple[str, int]]:
    """Start a server, wait until it answers, and yield its base URL and process id."""
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    env["LITELLM_MASTER_KEY"] = KEY  # It does not start without one.
    with supervised([*command, "--port", str(port)], subprocess.DEVNULL, env) as process:
        while True:
            try:
                httpx2.get(f"http://127.0.0.1:{port}/v1/models", trust_env=False)
                break
            except httpx2.TransportError:
                if process.poll() is not None:
                    sys.exit(f"This did not start: {' '.join(command)}")
                time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1", process.pid


def main() -> None:
    """Measure the stub and each proxy in front of it. With `--port`, run as the stub instead."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--litellm", help="The litellm command, best from its own environment.")
    parser.add_argument("--release", type=Path, help="Another checkout, whose gateway to measure.")
    parser.add_argument("--json", action="store_true", help="Print on one line.")
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)  # Be the stub.
    args = parser.parse_args()
    if args.port:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", stub)
        options: Json = {"access_log": None, "backlog": 1024, "loop": uvloop.new_event_loop()}
        web.run_app(app, host="127.0.0.1", port=args.port, **options)
        return
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        upstream, pid = stack.enter_context(
            running([sys.executable, __file__], claim_port("127.0.0.1", 0))
        )
        results = {"direct": uvloop.run(measure(upstream, pid, args.requests // 5))}
        ours = [sys.executable, "-m", "reactune", "gateway", "--upstream", upstream]
        proxies = {"gateway": ([*ours, "--record", folder], args.requests)}
        if args.release:
            paths = os.pathsep.join(str(args.release.resolve() / name) for name in PACKAGES)
            command = ["env", f"PYTHONPATH={paths}", *ours, "--record", f"{folder}/release"]
            proxies["release"] = (command, args.requests)
        if args.litellm:
            model = {"model": "openai/gpt-4o", "api_base": upstream, "api_key": "none"}
            listed = {"model_list": [{"model_name": "gpt-4o", "litellm_params": model}]}
            config = Path(folder, "litellm.yaml")
            config.write_text(json.dumps(listed), encoding="utf-8")
            command = [args.litellm, "--config", str(config), "--host", "127.0.0.1"]
            proxies["litellm"] = (command, args.requests // 30)
        for name, (command, requests) in proxies.items():
            print(f"Measuring {name}.", file=sys.stderr)
            with running(command, claim_port("127.0.0.1", 0)) as (url, pid):
                results[name] = uvloop.run(measure(url, pid, requests))
            results[name]["added_ms"] = round(
                results[name]["p50_ms"] - results["direct"]["p50_ms"], 2
            )
        lines = 0
        for file in Path(folder).glob("traffic-*.jsonl"):
            with file.open("rb") as records:
                lines += sum(1 for _ in records)
        results["gateway"]["records"] = lines
    print(json.dumps(results | {"cores": os.cpu_count()}, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
