"""The review page in real Chromium, with a laptop's keys and a phone's taps."""

from functools import partial
from pathlib import Path

from playwright.sync_api import expect

import reactune
from browser import LAPTOP, PHONE, chromium, scrolls_sideways
from live_traffic import sell
from reactune.store.labels import LabelFile
from support import fruit_run, write_runs

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def labels():
    return LabelFile(Path("review-labels.jsonl")).history


def press(page, key):
    page.keyboard.press(key)
    expect(page.locator("body[aria-busy]")).to_have_count(0)


def test_one_key_marks_corrects_and_undoes(stall):
    runs = [fruit_run(MARKUP, MARKUP), fruit_run("桃", '{"price": "9 元"}'), fruit_run()]
    log = write_runs("log.jsonl", runs)
    with reactune.review([log], stall.config) as server, chromium() as browser:
        page, faults = browser.new_page(viewport=LAPTOP), []
        for event in ("dialog", "pageerror"):
            page.on(event, lambda what: faults.append(what))
        page.goto(server.base_url)
        expect(page.locator("#progress")).to_contain_text("0 labelled. About")
        first = page.inner_text(".user")
        expect(page.locator(".agent pre").last).to_be_hidden()
        press(page, "t")
        expect(page.locator(".agent pre").last).to_be_visible()
        press(page, "g")
        assert page.inner_text(".user") != first and labels()[-1].mark == "good"
        press(page, "z")
        assert page.inner_text(".user") == first and not labels()

        press(page, "/")
        page.keyboard.type("ONERROR=")  # None of these keys marks anything.
        expect(page.locator("#results li")).to_have_count(1)
        page.click("#results button")
        expect(page.locator("#finder")).to_be_hidden()
        assert MARKUP in page.inner_text(".user") and not page.locator("img").count()
        for key in "jb":
            press(page, key)
        assert [(label.kind, label.mark) for label in labels()] == [("reply", "bad")]
        for key in "jc":
            press(page, key)
        page.fill("textarea", "[{")
        press(page, "Control+Enter")
        expect(page.locator("#editor-error")).to_contain_text("as JSON")
        page.fill("textarea", '{"tool": "price", "arguments": {"name": 12345678901234567891}}')
        press(page, "Control+Enter")
        expect(page.locator(".correction")).to_contain_text("12345678901234567891")
        for _ in runs:
            press(page, "b")
        expect(page.locator("main")).to_have_text("Every conversation has a label.")
        assert not faults

        # Another site's page, here one on another port, can neither read nor write.
        stall.start()
        page.route(
            "**/elsewhere", lambda route: route.fulfill(body="<p>", content_type="text/html")
        )
        page.goto(f"{stall.http.base_url}elsewhere")
        attempts = """url => Promise.allSettled(
            [{headers: {"x-reactune-review": "1"}}, {mode: "no-cors"}]
            .map(options => fetch(url, {method: "POST", body: "{}", ...options})))"""
        before = labels()
        assert page.evaluate(attempts, f"{server.base_url}/api/undo")[0]["status"] == "rejected"
        assert labels() == before


def test_a_phone_in_chinese_compares_replies(stall, monkeypatch):
    monkeypatch.setenv("REACTUNE_REVIEW_KEYS", "open-sesame")
    stall.start()
    stall.promote(mode="shadow")
    stall.student.reply = partial(sell, wording="价格是{}元。")
    stall.shadow(2, fruit="水蜜桃" + "x" * 300)
    with reactune.review((), stall.config) as server, chromium() as browser:
        page = browser.new_page(viewport=PHONE, locale="zh-CN", has_touch=True)
        page.goto(server.base_url)
        page.get_by_label("评审密钥").fill("open-sesame")
        page.get_by_role("button", name="打开").tap()
        page.locator(".agent").last.tap()
        expect(page.locator("#target")).to_contain_text("正在标注一条回复")
        assert not scrolls_sideways(page)
        page.get_by_role("button", name="回复对比").tap()
        expect(page.locator(".replies .agent")).to_have_count(2)
        assert not scrolls_sideways(page)
        students = page.locator(".replies .agent", has_text="价格是").locator("h2").inner_text()
        page.get_by_role("button", name=f"{students} 更好").tap()
        expect(page.locator("#progress")).to_contain_text("已标注 1 条")
        assert labels()[-1].preference == "student"
        page.get_by_role("button", name="English").tap()
        expect(page.locator("#progress")).to_contain_text("1 labelled")
