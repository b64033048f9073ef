"""A scripted model API on loopback, with streams. It stands in for a paid one."""

import json
import sys
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import provider_anthropic
from reactune_serve.gateway.expanding import StoredTexts
from support import read_lines, solve


@dataclass
class Raw:
    """A reply's exact bytes. A callable among `chunks` is called, and `dies` drops the line."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    dies: bool = False


def as_json(status, payload, headers=None):
    headers = {"Content-Type": "application/json", **(headers or {})}
    return Raw([json.dumps(payload).encode()], status, headers)


def event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def delta(finish_reason=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": finish_reason}
    return event(id="streamed", object="chat.completion.chunk", model="paid", choices=[choice])


def calling(tool, /, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments, ensure_ascii=False)}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def recorded(kind="exchange", folder="traffic"):
    records = []
    for file in sorted(Path(folder).glob("traffic-*.jsonl")):
        records += map(StoredTexts([file]).expand, read_lines(file))
    return [record for record in records if record["kind"] == kind]


class Provider(ThreadingHTTPServer):
    """Answers from `script` first, then with `reply(body)`.

    That is a text, a message, a `Raw`, or a status with its JSON body and any headers.

    A request to Anthropic's `/messages` reaches `reply` as a chat request, and the text or message
    is sent back in Anthropic's form. Under Azure's `/openai/`, replies name `deployed_model`.
    """

    request_queue_size = 256

    def __init__(self, prompt_tokens=1000, completion_tokens=100):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.raw, self.script, self.reply = [], [], [], solve
        self.usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
        self.usage["total_tokens"] = prompt_tokens + completion_tokens
        self.logprob = -0.01
        self.deployed_model = "gpt-4o-2024-08-06"
        self.gate = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Clients hang up on purpose.
            super().handle_error(request, client_address)

    def answer(self, path, body):
        path = path.partition("?")[0]
        if path.endswith("/count_tokens") and not self.script:
            return as_json(200, {"input_tokens": self.usage["prompt_tokens"]})
        is_anthropic = path.endswith("/messages")
        if self.script:
            reply = self.script.pop(0)
        else:
            reply = self.reply(provider_anthropic.as_chat(body) if is_anthropic else body)
        if isinstance(reply, Raw):
            return reply
        if isinstance(reply, tuple):
            return as_json(*reply)
        message = {"role": "assistant", "content": reply} if isinstance(reply, str) else reply
        if is_anthropic:
            whole = provider_anthropic.write(body, message, self.usage)
            return (
                Raw(provider_anthropic.stream(whole)) if body.get("stream") else as_json(200, whole)
            )
        if "/openai/" not in path:
            return self.wire(body, message)
        raw = self.wire(body | {"model": self.deployed_model}, message)
        if body.get("stream"):
            verdicts = [{"prompt_index": 0, "content_filter_results": {}}]
            blank = {"id": "", "object": "", "created": 0, "model": "", "choices": []}
            raw.chunks.insert(0, event(**blank, prompt_filter_results=verdicts))
        return raw

    def wire(self, body, reply):
        if isinstance(reply, tuple):
            return as_json(*reply)
        message = {"role": "assistant", "content": reply} if isinstance(reply, str) else reply
        text, calls = message["content"] or "", message.get("tool_calls", [])
        ending = message.pop("finish_reason", "tool_calls" if calls else "stop")
        head = {"id": f"paid-{uuid.uuid4().hex}", "created": 0, "model": body.get("model")}
        if not body.get("stream"):
            said = {"text": text} if "prompt" in body else {"message": message}
            scores = {"content": [{"token": text, "logprob": self.logprob}]}
            choice = {"index": 0, **said, "finish_reason": ending}
            choice["logprobs"] = scores if body.get("logprobs") else None
            whole = head | {"object": "chat.completion", "choices": [choice], "usage": self.usage}
            return as_json(200, whole)
        deltas = [{"role": "assistant", "content": text[:5]}, {"content": text[5:]}]
        for index, call in enumerate(calls):
            name, arguments = call["function"].values()
            deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name}}]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]})
        choices = [
            {"text": part.get("content", "")} if "prompt" in body else {"delta": part}
            for part in [*deltas, {}]
        ]
        choices[-1]["finish_reason"] = ending
        head["object"] = "chat.completion.chunk"
        events = [event(**head, choices=[{"index": 0} | choice]) for choice in choices]
        return Raw([*events, b"data: [DONE]\n\n"])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.raw.append((self.path, self.headers, b""))
        self._send(as_json(200, {"data": [{"id": "paid"}]}))

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(raw)
        server.raw.append((self.path, self.headers, raw))
        server.requests.append(body)
        self._send(server.answer(self.path, body))

    def _send(self, reply):
        self.send_response(reply.status)
        for key, value in {"Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(key, value)
        self.end_headers()
        for chunk in reply.chunks:
            if callable(chunk):
                chunk()
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.close_connection = reply.dies
        if not reply.dies:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
