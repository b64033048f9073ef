"""Several gateways share one route and one cap through a real Redis server."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
import redis

import reactune
from provider import Provider
from reactune_serve.base.supervise import supervised
from reactune_serve.engines.server import claim_port
from support import wait_for

CHAT = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Price of fig"}]}
PASSWORD = "open-sesame-0123"


@contextmanager
def running_redis(port):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with supervised([*command, "--requirepass", PASSWORD], subprocess.DEVNULL, {}):
        wait_for(lambda: answers(port))
        yield


def answers(port):
    try:
        with redis.Redis.from_url(f"redis://127.0.0.1:{port}", password=PASSWORD) as client:
            return client.ping()
    except redis.ConnectionError:
        return False


@pytest.fixture
def port(monkeypatch):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on the PATH")
    monkeypatch.setenv("REACTUNE_STORE_PASSWORD", PASSWORD)
    return claim_port("127.0.0.1", 0)


@pytest.fixture
def join(start, port):
    return lambda name, *settings: start(
        f"record={name}", f"store=redis://127.0.0.1:{port}", *settings
    )


def share_of(http):
    return http.get("/admin/route").json()["share"]


def test_a_switch_reaches_every_gateway_and_any_of_them_undoes_it(join, port):
    with running_redis(port):
        first, second = join("a"), join("b")
        assert first.post("/admin/route", json={"share": 0.3}).json()["shared"]
        wait_for(lambda: share_of(second) == 0.3)
        assert share_of(join("late")) == 0.3
        assert second.post("/admin/rollback").json()["share"] == 0.1
        wait_for(lambda: share_of(first) == 0.1)
        refused = first.post("/admin/route", json={"mode": "shadow", "auto": True})
        assert "cannot run with gateway.store" in refused.text
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert stored and PASSWORD.encode() not in stored


def test_a_route_whose_student_is_missing_here_leaves_the_teacher(join, port):
    with running_redis(port):
        http = join("a")
        with redis.Redis.from_url(f"redis://127.0.0.1:{port}", password=PASSWORD) as client:
            route = '{"mode": "student", "models": ["elsewhere"]}'
            client.set("{reactune}:v1:routes", f'{{"configured": {{}}, "routes": [{route}]}}')
            wait_for(lambda: http.get("/stats").json()["last_alert"])
            assert "elsewhere" in client.get("{reactune}:v1:routes").decode()
        assert "the teacher answers" in http.get("/stats").json()["last_alert"]
        assert http.post(CHAT, json=ASK).headers["x-reactune-served-by"] == "teacher"


def test_one_cap_holds_for_requests_at_once_on_two_gateways(join, port, paid):
    paid.usage = {"prompt_tokens": 10, "completion_tokens": 4000}
    paid.reply = lambda _: time.sleep(0.05) or "Done."
    with running_redis(port), Provider() as hook, ThreadPoolExecutor(40) as pool:
        hook.reply = lambda _: "ok"
        settings = ["cap_usd=0.5", "alert_usd=0.2", f"alert_url={hook.url}"]
        gateways = [join("a", *settings), join("b", *settings)]
        with httpx2.Client(trust_env=False, timeout=60) as sender:
            urls = [http.base_url.join(CHAT) for http in gateways] * 20
            statuses = [r.status_code for r in pool.map(lambda u: sender.post(u, json=ASK), urls)]
        spent = len(paid.requests) * 0.040025
        assert set(statuses) == {200, 429} and 0.5 <= spent <= 0.55
        for http in (*gateways, join("late", *settings)):
            stats = lambda http=http: http.get("/stats").json()  # noqa: E731
            wait_for(lambda stats=stats: stats()["spend"]["usd"] == pytest.approx(spent))
        wait_for(lambda: len(hook.requests) >= 2)
        assert len(hook.requests) == 2  # One for the level and one for the cap.


def test_an_outage_stops_only_capped_spend_and_loses_nothing(join, port):
    with running_redis(port):
        free = join("a", "cost.teacher_usd=[1000, 0]")
        capped = join("b", "cap_usd=5")
    assert free.post(CHAT, json=ASK).is_success
    assert capped.post(CHAT, json=ASK).json()["error"]["code"] == "store_down"
    assert free.post("/admin/route", json={"share": 0.4}).json()["shared"] is False
    with running_redis(port):
        wait_for(lambda: share_of(capped) == 0.4)
        wait_for(lambda: capped.get("/stats").json()["spend"]["usd"] == 1)


def test_a_store_that_cannot_be_used_is_refused_at_the_start(join, port, monkeypatch):
    with pytest.raises(reactune.InputError, match="Start Redis there"):
        join("a")
    with pytest.raises(reactune.InputError, match="not in the URL") as error:
        reactune.load_config(None, [f"gateway.store=redis://:{PASSWORD}@127.0.0.1"])
    assert PASSWORD not in str(error.value)
