from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from browser import chromium
from provider import Provider, Raw, as_json, delta, recorded
from support import refusal, wait_for

CHAT = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Price of fig"}]}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def stats_once_idle(http):
    wait_for(lambda: http.get("/stats").json()["in_flight"] == 0)
    return http.get("/stats").json()


def test_what_is_missing_or_unsafe_is_refused_at_the_start(start, paid):
    command = ["gateway", "--port", "0", "--upstream", paid.url]
    assert "$REACTUNE_GATEWAY_KEYS" in refusal(*command, "--host", "0.0.0.0")
    assert "--model" in refusal(*command, "--mode", "cascade")
    assert "--upstream" in refusal("gateway")
    port = start().base_url.port
    assert "Another Reactune process" in refusal(*command, "--record", "traffic")
    assert "gateway.port" in refusal(*command, "--port", port)


def test_keys_guard_every_route_and_never_reach_the_teacher(start, paid, monkeypatch):
    monkeypatch.setenv("REACTUNE_GATEWAY_KEYS", "client-one, client-two")
    monkeypatch.setenv("REACTUNE_ADMIN_KEY", "operators-key")
    monkeypatch.setenv("OPENAI_API_KEY", "teachers-key")
    http = start()
    routes = [("POST", CHAT), ("POST", "/feedback"), ("GET", "/stats"), ("GET", "/metrics")]
    for method, path in [*routes, ("GET", "/v1/models"), ("POST", "/admin/rollback")]:
        for headers in ({}, bearer("client"), bearer("")):
            headers = {name: value.strip() for name, value in headers.items()}
            assert http.request(method, path, json=ASK, headers=headers).status_code == 401
    assert (paid.raw, http.get("/health").status_code) == ([], 200)
    assert http.post(CHAT, json=ASK, headers=bearer("client-two")).is_success
    assert paid.raw[0][1].get_all("authorization") == ["Bearer teachers-key"]
    assert http.get("/v1/files", headers=bearer("client-one")).status_code == 404
    assert http.delete("/v1/models/ours", headers=bearer("client-one")).status_code == 404
    switches = [
        http.post("/admin/route", json={"share": 1}, headers=bearer(key)).status_code
        for key in ("client-one", "operators-key")
    ]
    assert switches == [401, 200]
    paid.script = [Raw([b"Bad key teachers-key"], 401, {})]
    assert http.post(CHAT, json=ASK, headers=bearer("client-two")).text == "Bad key [key]"


def test_without_keys_no_key_is_lent_and_no_other_site_may_call(start, paid, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "teachers-key")
    http = start()
    assert http.post(CHAT, json=ASK).is_success
    assert "authorization" not in paid.raw[0][1]
    for headers in ({"Origin": "https://example.com"}, {"Host": "example.com"}):
        assert http.post("/admin/route", json={}, headers=headers).status_code == 403


def test_limits_on_size_and_concurrency(start, paid):
    http = start("max_body_mb=0.001", "max_concurrency=1")
    assert http.post(CHAT, json=ASK | {"user": "x" * 2000}).status_code == 413
    paid.reply = lambda _: paid.gate.wait() and "Done."
    with ThreadPoolExecutor() as pool:
        first = pool.submit(http.post, CHAT, json=ASK)
        wait_for(lambda: paid.requests)
        second = http.post(CHAT, json=ASK)
        paid.gate.set()
    assert (first.result().status_code, second.status_code) == (200, 503)
    assert second.headers["retry-after"] == "1"


def test_tokens_and_cost_are_reported_or_labelled_as_estimates(start, paid):
    http = start()
    for body in (ASK, ASK | {"stream": True}, ASK | {"model": "our-own"}):
        http.post(CHAT, json=body)
    stats = stats_once_idle(http)
    assert stats["tokens"]["teacher"]["prompt"]["reported"] == 2000
    assert stats["cost_usd"]["reported"] == pytest.approx(1000 * 2.5e-6 + 100 * 10e-6)
    assert 0 < stats["spend"]["estimated_usd"] == stats["cost_usd"]["estimated"] < 0.001
    assert stats["unpriced"] == 1
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert samples["reactune_requests_total"] == samples["reactune_latency_seconds_count"] == 3


def test_alerts_and_a_cap_that_outlives_a_restart(start, paid):
    with Provider() as hook:
        hook.reply = lambda _: "ok"
        settings = ["cost.teacher_usd=[1000, 0]", "alert_usd=1.5", "cap_usd=3", "period=total"]
        http = start(*settings, f"alert_url={hook.url}")
        assert [http.post(CHAT, json=ASK).status_code for _ in range(4)] == [200, 200, 200, 429]
        start.stop()
    assert ["$1.5" in alert["text"] for alert in sorted(hook.requests, key=str)] == [True, False]
    refused = start(*settings).post(CHAT, json=ASK)
    assert (refused.json()["error"]["code"], len(paid.requests)) == ("insufficient_quota", 3)


def test_the_cap_counts_open_requests_and_needs_a_price(start, paid):
    http = start("cap_usd=0.5", "cap_wait_s=0.1")
    assert http.post(CHAT, json=ASK | {"model": "our-own"}).status_code == 429
    paid.reply = lambda _: paid.gate.wait() and "Done."
    with ThreadPoolExecutor() as pool:
        pool.submit(http.post, CHAT, json=ASK | {"max_tokens": 100_000})
        wait_for(lambda: paid.requests)
        second = http.post(CHAT, json=ASK)
        paid.gate.set()
    assert second.json()["error"]["code"] == "near_cap"
    stats_once_idle(http)
    assert http.post(CHAT, json=ASK).is_success


@pytest.mark.parametrize("short_replies_before", [0, 5])
def test_many_long_replies_at_once_stay_near_the_cap(start, paid, short_replies_before):
    http = start("cap_usd=0.5")
    for _ in range(short_replies_before):
        http.post(CHAT, json=ASK)
    paid.usage = {"prompt_tokens": 10, "completion_tokens": 4000}
    statuses = all_at_once(http, paid, 100)
    assert set(statuses) == {200, 429}
    assert 0.5 <= stats_once_idle(http)["spend"]["usd"] <= 0.55


def test_requests_that_fit_under_the_cap_wait_and_are_not_refused(start, paid):
    assert all_at_once(start("cap_usd=0.5"), paid, 40) == [200] * 40


def all_at_once(http, paid, count):
    """Send `count` requests. The teacher answers none until all of them are open."""
    paid.reply = lambda _: paid.gate.wait() and "Done."
    with ThreadPoolExecutor(count) as pool, httpx2.Client(trust_env=False, timeout=60) as sender:
        url = http.base_url.join(CHAT)
        sent = [pool.submit(sender.post, url, json=ASK) for _ in range(count)]
        wait_for(lambda: http.get("/stats").json()["in_flight"] == count)
        paid.gate.set()
        return [request.result().status_code for request in sent]


def test_a_client_that_leaves_while_it_waits_for_the_cap_costs_nothing(start, paid):
    http = start("cap_usd=0.1")
    paid.reply = lambda _: paid.gate.wait() and "Done."
    with ThreadPoolExecutor() as pool:
        pool.submit(http.post, CHAT, json=ASK)
        wait_for(lambda: paid.requests)
        with pytest.raises(httpx2.ReadTimeout):
            http.post(CHAT, json=ASK, timeout=0.2)
        wait_for(recorded)
        paid.gate.set()
    assert (len(paid.requests), stats_once_idle(http)["spend"]["estimated_usd"]) == (1, 0)


@pytest.mark.parametrize(
    ("path", "model", "settings"),
    [
        (CHAT, "our-own", []),
        (CHAT, None, ["cap_usd=1"]),
        ("/openai/deployments/our-own/chat/completions", "our-own", ["cap_usd=1"]),
        ("/openai/deployments/gpt-4o-mini/chat/completions", None, ["cap_usd=1"]),
    ],
)
def test_the_replys_model_is_priced_if_the_request_does_not_tell(
    start, paid, path, model, settings
):
    choices = [{"message": {"content": "Done."}}]
    paid.reply = lambda _: as_json(
        200, {"model": "gpt-4o", "choices": choices, "usage": paid.usage}
    )
    http = start(*settings)
    body = {name: value for name, value in (ASK | {"model": model}).items() if value}
    assert [http.post(path, json=body).status_code for _ in range(2)] == [200, 200]
    assert stats_once_idle(http)["spend"]["usd"] == pytest.approx(2 * 0.0035)


def test_visible_reasoning_counts_in_an_estimate(start, paid):
    events = [delta(reasoning_content="hm " * 1000), delta("stop", content="3")]
    paid.script = [Raw([*events, b"data: [DONE]\n\n"])]
    http = start()
    http.post(CHAT, json=ASK | {"stream": True})
    assert stats_once_idle(http)["tokens"]["teacher"]["completion"]["estimated"] > 1000


def test_traffic_that_is_not_understood_is_counted_without_its_ids(start, paid, capsys):
    paid.reply = lambda _: as_json(200, {})
    http = start()
    paths = ["/v1/embeddings"] * 2 + ["/v1/threads/thread_abc/runs", "/v1/sk-12345"]
    paths += [f"/v1beta/models/gemini-{n}:generateContent?key=hidden" for n in (2, 3)]
    for path in [*paths, "/v1/responses/input_tokens"]:
        assert http.post(path, json={}).is_success
    assert http.get(CHAT).is_success
    stats = stats_once_idle(http)
    assert stats["unrecorded"] == {
        "/v1/embeddings": 2,
        "/v1/threads/*/runs": 1,
        "/v1/*": 1,
        "/v1beta/models/*:generateContent": 2,
    }
    assert (recorded(), stats["requests"]) == ([], {})
    assert capsys.readouterr().err.count("POST /v1/embeddings") == 1
    for length in range(1, 21):
        for letter in "ab":
            http.post(f"/v1/{letter * length}", json={})
    assert 'reactune_unrecorded_total{path="other"} 12' in http.get("/metrics").text


def test_a_label_for_an_unknown_id_is_kept_with_a_warning(start):
    http = start()
    reply_id = http.post(CHAT, json=ASK, headers={"X-Reactune-Session": "s1"}).json()["id"]
    for _ in ("before a restart", "after it"):
        for field, known in (("response_id", reply_id), ("session", "s1")):
            answers = [
                http.post("/feedback", json={field: value, "success": True}).json()
                for value in (known, "mistyped")
            ]
            assert answers[0] == {"recorded": True}
            assert (answers[1]["recorded"], answers[1]["known"]) == (True, False)
            assert f"{field} is unknown here" in answers[1]["warning"]
        start.stop()
        http = start()
    assert len(recorded("feedback")) == 8


def test_the_page_shows_live_figures_once_it_has_the_key(start, paid, monkeypatch):
    monkeypatch.setenv("REACTUNE_GATEWAY_KEYS", "client-one")
    http = start("alert_usd=0.001")
    with chromium() as browser:
        page = browser.new_page()
        page.goto(str(http.base_url))
        page.get_by_label("Gateway key").fill("client-one")
        page.get_by_role("button").click()
        expect(page.locator("#route")).to_contain_text("Mode: teacher", timeout=30_000)
        http.post(CHAT, json=ASK, headers=bearer("client-one"))
        expect(page.locator("#traffic")).to_contain_text("Prompt tokens1,000", timeout=30_000)
        expect(page.locator("#spend")).to_contain_text("$0.0035")
        expect(page.locator("#warnings")).to_contain_text("alert level of $0.001")
        expect(page.locator("#call-types")).to_contain_text("unknownteacher10")
        paid.script = [as_json(200, {})]
        http.post("/v1/embeddings", json={}, headers=bearer("client-one"))
        expect(page.locator("#unrecorded")).to_contain_text("/v1/embeddings1", timeout=30_000)
