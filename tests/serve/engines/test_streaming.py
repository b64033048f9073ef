"""The embedded engine's event stream, over a real connection. The tests write the tokens."""

import json
import queue
import signal
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import pytest
import uvicorn
from sse_starlette.sse import AppStatus

from reactune_serve.engines.api.app import create_app
from support import wait_for


@pytest.fixture(autouse=True)
def _restore_the_exit_flag(monkeypatch):
    monkeypatch.setattr(AppStatus, "should_exit", False)


@contextmanager
def streaming(shutdown_s=30):
    """Start a server, and a streamed completion on it."""
    submitted = queue.SimpleQueue()
    scheduler = SimpleNamespace(tokenizer=range(10), submit=submitted.put)
    app = create_app(scheduler, "m", 64)
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=shutdown_s)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/completions"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        body = {"prompt": [1, 2], "stream": True}
        try:
            with httpx2.stream("POST", url, json=body, trust_env=False, timeout=60) as response:
                yield server, response, submitted.get(timeout=60)
        finally:
            server.should_exit = True
            thread.join(60)
    assert not thread.is_alive()


def write(generation, text, finish_reason=None):
    generation.text += text
    generation.finish_reason = finish_reason
    generation.on_progress()


def test_each_chunk_is_one_data_line_and_done_comes_last():
    with streaming() as (_, response, generation):
        write(generation, "桃\r\n\u2028", "stop")
        *chunks, done, rest = response.read().decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(chunk.startswith("data: {") and "\n" not in chunk for chunk in chunks)
    choices = [json.loads(chunk.removeprefix("data: "))["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == "桃\r\n\u2028"
    assert choices[-1]["finish_reason"] == "stop"


def test_a_failed_generation_ends_with_an_error_and_no_done():
    with streaming() as (_, response, generation):
        write(generation, "", "error")
        assert json.loads(response.read().removeprefix(b"data: "))["error"]["code"] == 500


def test_a_client_that_disconnects_stops_its_generation():
    with streaming() as (_, response, generation):
        response.close()
        wait_for(lambda: generation.finish_reason == "abort", 30)


def test_a_stream_may_finish_after_the_signal_to_stop_and_so_may_the_next_servers():
    for _ in range(2):
        with streaming() as (server, response, generation):
            server.handle_exit(signal.SIGTERM, None)
            assert AppStatus.should_exit
            time.sleep(0.8)  # sse-starlette looks at its flag twice a second.
            write(generation, "late", "stop")
            text = response.read().decode()
        assert '"late"' in text and text.endswith("data: [DONE]\n\n")


def test_a_stream_that_never_finishes_does_not_hold_up_the_shutdown():
    with streaming(shutdown_s=1) as (server, response, generation):
        server.handle_exit(signal.SIGTERM, None)
        with pytest.raises(httpx2.RemoteProtocolError):
            response.read()
        wait_for(lambda: generation.finish_reason == "abort", 30)
