import codecs
import gzip
import json
import os
import re
import resource
import signal
import stat
import subprocess
import threading
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx2
import openai
import pytest

from provider import Raw, calling, delta, event, recorded
from support import REACTUNE, cli_json, wait_for

CHAT = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Price of fig"}]}
STREAM = ASK | {"stream": True}
DONE = b"data: [DONE]\n\n"
JSON = {"Content-Type": "application/json"}


@contextmanager
def gateway_process(paid, *args, **options):
    command = [*REACTUNE, "gateway", "--upstream", paid.url, "--port", "0", "--record", "traffic"]
    with subprocess.Popen(
        [*command, "--json", *args], stdout=subprocess.PIPE, **options
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["base_url"].removesuffix("/v1")
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield process, http
        finally:
            process.kill()


@pytest.mark.parametrize("path", [CHAT, "/v1/completions", "/v1/responses"])
@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_bodies_pass_and_are_stored_exactly(start, paid, path, kind):
    request = '{ "model":"m",\n "x": 1.50, "text": "青岛\\u5564 \\ud83d" }'.encode()
    reply = b': ping\r\n\r\ndata: {"a":  "\xe9\x85\x92"}\r\n\r\ndata: [DONE]\r\n\r\n'
    pieces = [reply[i : i + 3] for i in range(0, len(reply), 3)]
    paid.script = [Raw(pieces, headers={"Content-Type": kind, "X-Request-Id": "7"})]
    response = start().post(f"{path}?api-version=a%20b", content=request, headers={"X-Team": "t"})
    assert (response.content, response.headers["x-request-id"]) == (reply, "7")
    ((sent_to, headers, sent),) = paid.raw
    assert (sent_to, headers["x-team"], sent) == (f"{path}?api-version=a%20b", "t", request)
    (record,) = recorded()
    assert (record["request"].encode(), record["response"].encode()) == (request, reply)


def test_other_routes_pass_unrecorded(start, paid):
    http = start()
    assert http.get("/v1/models").json() == http.get("/models").json() == {"data": [{"id": "paid"}]}
    paid.script = ["vector"]
    assert http.post("/v1/embeddings", json={"input": "fig"}).is_success
    assert http.get(CHAT).is_success
    assert (http.get("/health").status_code, recorded()) == (200, [])


def test_keys_stay_off_the_disk_and_files_are_private(start, paid):
    key = "sk-test-0123456789"
    paid.script = [Raw([f'{{"error": {{"message": "Bad key {key}"}}}}'.encode()], 401, JSON)]
    asked = ASK | {"user": key}
    response = start().post(CHAT, json=asked, headers={"Authorization": f"Bearer {key}"})
    assert (response.status_code, paid.raw[0][1]["authorization"]) == (401, f"Bearer {key}")
    start.stop()
    assert recorded()[0]["ended"] == "error"
    assert not any(key.encode() in file.read_bytes() for file in Path("traffic").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in Path("traffic").iterdir()} == {0o600}
    assert stat.S_IMODE(Path("traffic").stat().st_mode) == 0o700


@pytest.mark.parametrize("form", ["whole", "status 200", "not UTF-8", "streamed"])
def test_no_credential_is_stored_when_an_error_quotes_the_request(start, paid, form):
    secrets = {
        "x-goog-api-key": "AIzaSyGoogle0001",
        "cookie": "lang=en; sid=Cookie0002",
        "x-vendor-pass": "Vendor0003/Vendor0004==",
        "authorization": "Basic Base640005",
    }
    query = "key=Query0006&sig=Query0007%2BQuery0008&api-version=2024-10-21"
    quoted = json.dumps({"url": f"/?{query}", "again": quote(query), "headers": secrets})
    error = json.dumps({"error": {"message": f"Refused: {quoted}"}})
    error = error.replace("/", "\\/").replace("=", "\\u003d").encode()
    paid.script = [
        {
            "whole": Raw([error], 403, JSON),
            "status 200": Raw([error], 200, JSON),
            "not UTF-8": Raw([b"\xff" + error], 500, {}),
            "streamed": Raw([delta(content="Hel"), b"data: " + error + b"\n\n"]),
        }[form]
    ]
    assert error in start().post(f"{CHAT}?{query}", json=ASK, headers=secrets).content
    (record,) = recorded()
    stored = record.get("response") or b64decode(record["response_base64"]).decode("latin-1")
    assert ("Refused" in stored, "2024-10-21" in stored) == (True, True)
    assert re.findall(r"[A-Za-z]+\d*000\d", stored) == []


def test_a_call_with_a_field_named_error_is_stored_as_it_is(start, paid):
    paid.script = [calling("report", error="support is down")]
    start().post("/v1/messages", json=ASK, headers={"x-app": "support"})
    assert "support is down" in recorded()[0]["response"]


def test_a_streamed_error_does_not_show_the_teachers_key_to_the_client(start, paid, monkeypatch):
    monkeypatch.setenv("REACTUNE_GATEWAY_KEYS", "client-one")
    monkeypatch.setenv("OPENAI_API_KEY", "teachers-key")
    paid.script = [Raw([event(error={"message": "Bad key teachers-key"}), DONE])]
    response = start().post(CHAT, json=STREAM, headers={"api-key": "client-one"})
    assert "Bad key [key]" in response.text


def test_a_placeholder_key_is_not_blanked_in_text(start):
    start().post(
        CHAT, json=ASK | {"user": "anything"}, headers={"Authorization": "Bearer anything"}
    )
    assert "anything" in recorded()[0]["request"]


@pytest.mark.parametrize("line_end", [b"\n", b"\r", b"\r\n"])
def test_a_stream_is_live_and_recorded_before_its_end(start, paid, line_end):
    events = [codecs.BOM_UTF8 + delta(content="Hel"), delta(content="lo"), delta("stop"), DONE]
    first, second, *ending = [each.replace(b"\n", line_end) for each in events]
    paid.script = [Raw([first, paid.gate.wait, second, *ending])]
    with start().stream("POST", CHAT, json=STREAM) as response:
        chunks = response.iter_raw()
        assert (next(chunks), recorded()) == (first, [])
        paid.gate.set()
        for chunk in chunks:
            assert b'"stop"' not in chunk or len(recorded()) == 1
    (record,) = recorded()
    assert record["response"].encode().endswith(b"".join(ending))
    assert record["ended"] == "complete"


def test_a_client_that_hangs_up_ends_the_teachers_stream(start, paid):
    def forever():
        try:
            while True:
                yield delta(content="and on ")
                yield lambda: paid.gate.wait(0.01)
        finally:
            cut.set()

    cut, http = threading.Event(), start()
    paid.reply = lambda _: Raw(forever())
    with http.stream("POST", CHAT, json=STREAM) as response:
        next(response.iter_raw())
    assert cut.wait(30)
    wait_for(lambda: http.get("/stats").json()["in_flight"] == 0)
    assert [record["ended"] for record in recorded()] == ["client_hung_up"]


@pytest.mark.parametrize("dies", [True, False])
def test_a_teacher_that_breaks_off_a_stream_is_an_error_for_the_client(start, paid, dies):
    paid.script = [Raw([delta(content="Hel"), b'data: {"cho'], dies=dies)]
    client = openai.OpenAI(base_url=start().v1, api_key="none")
    with client, pytest.raises(openai.APIError, match="broke off"):
        list(client.chat.completions.create(**STREAM))
    assert recorded()[0]["ended"] == "upstream_broke"


def test_a_teacher_that_is_down_silent_or_cut_short(start, paid):
    paid.script = [Raw([b'{"cho'], headers=JSON, dies=True), Raw([paid.gate.wait], headers=JSON)]
    http = start("upstream_timeout_s=0.5")
    statuses = [http.post(CHAT, json=ASK).status_code for _ in range(2)]
    paid.__exit__()
    start.stop()
    response = start().post(CHAT, json=ASK)
    assert [*statuses, response.status_code] == [502, 504, 502]
    assert paid.url in response.json()["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"a": "\xff"}', b"[" * 100_000])
def test_a_malformed_body_is_refused_in_openais_shape(start, paid, body):
    http = start()
    response = http.post(CHAT, content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_json")
    assert (http.post(CHAT, json=ASK).status_code, paid.requests) == (200, [ASK])


def test_feedback_labels_runs_and_the_folder_imports(start, paid):
    http = start()
    paid.reply = lambda _: "Final Answer: 3"
    first = http.post(CHAT, json=ASK).json()["id"]
    http.post(CHAT, json=STREAM, headers={"X-Reactune-Session": "会话".encode()})
    assert http.post("/feedback", json={"response_id": first, "success": True}).is_success
    assert http.post("/feedback", json={"session": "会话", "outcome": "failure"}).is_success
    for wrong in [{"success": True}, {"session": "s"}, {"session": "s", "success": "no"}]:
        assert http.post("/feedback", json=wrong).status_code == 400
    counts = cli_json("import", "traffic", "-o", "runs.jsonl")
    assert (counts["trajectories"], counts["successful"], counts["skipped"]) == (2, 1, 0)
    assert "x-reactune-session" not in paid.raw[1][1]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_fails_no_request_and_leaves_no_torn_record(paid):
    with gateway_process(paid, stderr=subprocess.PIPE) as (process, http):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
        assert all(http.post(CHAT, json=body).is_success for body in [ASK, STREAM] * 4)
        stats, stored = http.get("/stats").json(), len(recorded())
        assert 0 < stored == 8 - stats["recording_faults"] < 8
        assert "too large" in stats["recording"]["fault"]
        label = {"session": "s" * 2000, "success": True}
        assert http.post("/feedback", json=label).status_code == 507
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        http.post(CHAT, json=ASK)
        assert (len(recorded()), http.get("/stats").json()["recording"]["fault"]) == (
            stored + 1,
            None,
        )


def test_kill_9_under_load_loses_no_reply_that_was_received(paid):
    received = []

    def work(worker):
        with suppress(httpx2.HTTPError):
            for n in range(100_000):
                name = f"{worker}-{n}"
                http.post(CHAT, json=ASK | {"stream": bool(n % 2), "user": name}).raise_for_status()
                received.append(name)

    with gateway_process(paid) as (process, http), ThreadPoolExecutor(16) as pool:
        workers = [pool.submit(work, worker) for worker in range(16)]
        wait_for(lambda: len(received) > 400)
        process.kill()
        assert [worker.result() for worker in workers] == [None] * 16
    (file,) = Path("traffic").glob("traffic-*")
    whole = [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]
    assert set(received) <= {json.loads(record["request"])["user"] for record in whole}
    with file.open("ab") as torn:
        torn.write(b'{"version":1,"kind":"exch')
    with gateway_process(paid) as (_, http):
        http.post(CHAT, json=ASK | {"user": "after"})
    assert "after" in json.loads(file.read_bytes().splitlines()[-1])["request"]
    assert cli_json("import", "traffic", "-o", "runs.jsonl")["skipped"] == 1


def test_a_stop_signal_lets_open_streams_finish(paid):
    paid.script = [Raw([delta(content="Hel"), paid.gate.wait, delta("stop"), DONE])]

    def refuses_more():
        with suppress(httpx2.TransportError):
            return not httpx2.get(f"{http.base_url}/health", trust_env=False)
        return True

    with gateway_process(paid) as (process, http), http.stream("POST", CHAT, json=STREAM) as reply:
        os.kill(process.pid, signal.SIGTERM)
        wait_for(refuses_more)
        paid.gate.set()
        assert reply.read().endswith(DONE)
        assert process.wait(30) == 0
    assert recorded()[0]["ended"] == "complete"


def test_a_reply_that_unpacks_past_the_limit_is_refused(start, paid):
    packed = gzip.compress(b" " * 3 * 2**20)
    paid.script = [Raw([packed], headers=JSON | {"Content-Encoding": "gzip"})]
    response = start("max_reply_mb=1").post(CHAT, json=ASK)
    assert response.status_code == 502 and "1 MB (gateway.max_reply_mb)" in response.text
    assert len(recorded()[0]["response"]) < 1000


def test_the_gateway_deletes_old_days_when_it_starts(start):
    old = Path("traffic/traffic-2020-01-01.jsonl")
    old.parent.mkdir()
    old.touch()
    assert start("keep_days=30").post(CHAT, json=ASK).is_success
    assert not old.exists() and len(recorded()) == 1
