"""Shadow calibration, the live gate and `promote --auto`, at a real gateway."""

import gzip
import json
import re
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect

import reactune
from browser import PHONE, chromium, scrolls_sideways
from live_traffic import is_right, sell
from provider import Provider, calling, recorded
from scripted_student import CALL, CHAT, classic
from support import cli, cli_json, failure, refusal, wait_for

REWORDED = partial(sell, wording="That would be {}.")
WRONG = partial(sell, wording="It costs 8.")


def verdict(name):
    return json.dumps({"why": "So it seems.", "verdict": name})


def only(result):
    (figures,) = result["call_types"].values()
    return figures


def start_canary(stall, *settings):
    stall.start(*settings)
    stall.promote(mode="canary", force=True)


def test_a_student_is_promoted_through_restarts_and_rolled_back_when_it_gets_worse(stall):
    with Provider() as pager:
        stall.start(f"gateway.alert_url={pager.url}/alerts", "live.teacher_share=0.2")
        assert stall.promote(auto=True)["mode"] == "shadow"
        assert stall.talk(5) == ["teacher"] * 5
        stall.start()
        stall.talk_until("canary")
        stall.talk(40)  # With no outcomes, time alone promotes nobody.
        stall.start()
        assert stall.stats()["route"]["mode"] == "canary"
        stall.talk_until("cascade", vote=is_right)
        stall.start()
        served = stall.talk(60, vote=is_right)
        assert 0 < served.count("teacher") < 30
        stall.student.reply = WRONG
        stall.talk_until("teacher", vote=is_right)
        wait_for(lambda: any("Rolled back" in alert["text"] for alert in pager.requests))
    stall.start()
    assert stall.talk(3) == ["teacher"] * 3 and not stall.stats()["route"]["auto"]
    first, second, third = (event["text"] for event in stall.stats()["events"])
    assert "Agreement is not success" in first and second.startswith("Promoted")
    assert "By feedback" in third
    assert reactune.rollback(stall.config)["mode"] == "teacher"  # It does not bring it back.


def test_one_rollback_undoes_the_promotion_and_a_switch_by_hand_ends_it(stall):
    stall.start()
    printed = cli("promote", "--auto", "--replica", stall.student.url, *stall.flags()).stdout
    assert "Mode: shadow" in printed and "by itself" in printed
    stall.talk_until("canary")
    assert not reactune.switch("canary", config=stall.config)["auto"]
    reactune.switch(share=0.4, config=stall.config)
    stall.talk(70, vote=is_right)
    wait_for(lambda: stall.stats()["evidence"].get("gate", {}).get("verdict") == "pass")
    assert stall.stats()["route"]["mode"] == "canary"
    reactune.rollback(stall.config)
    assert reactune.rollback(stall.config)["mode"] == "teacher"


def test_a_changed_prompt_is_drift(stall):
    stall.start()
    stall.promote(auto=True)
    stall.talk_until("canary")
    stall.talk(40)
    stall.talk_until("teacher", system={"role": "system", "content": "Repair cars."})
    stall.wait_for_alert("a prompt that the student does not know")


def test_a_student_that_is_down_from_the_start_is_named_and_rolled_back(stall):
    stall.start()
    stall.promote(auto=True)
    stall.student.reply = lambda _: failure(500, "Down.")
    stall.shadow(6)
    wait_for(lambda: "gave no reply" in (stall.stats()["evidence"] or {}).get("text", ""))
    assert re.search("by itself.*gave no reply", refusal("gate", "--live", *stall.flags()))
    stall.student.reply = sell
    stall.talk_until("canary")
    stall.student.reply = lambda _: failure(500, "Down.")
    stall.talk_until("teacher")
    stall.wait_for_alert("down or too slow")
    assert re.search("Rolled back.*too slow", refusal("gate", "--live", *stall.flags()))


def test_damaged_labels_stop_a_promotion_but_no_rollback(stall):
    stall.start()
    stall.promote(auto=True)
    stall.talk_until("canary")
    Path("review-labels.jsonl").write_text("<<<<<<< HEAD\n")
    stall.talk(70, vote=is_right)
    stall.wait_for_alert("review-labels.jsonl:1")
    assert stall.stats()["route"]["mode"] == "canary"
    stall.student.reply = WRONG
    stall.talk_until("teacher", vote=is_right)


def test_a_text_agents_repeated_questions_each_count_but_pass_nobody(stall):
    start_canary(stall)
    stall.teacher.reply = stall.student.reply = lambda body: (
        " Known.\nFinal Answer: 3" if "Observation: 3" in str(body["messages"]) else CALL
    )
    for number in range(80):
        question = f"Fig {number % 20}?"
        stall.http.post(CHAT, json=classic(question))
        stream = stall.http.post(CHAT, json=classic(question, "3") | {"stream": True}).text
        reply_id = json.loads(stream.splitlines()[0].removeprefix("data: "))["id"]
        stall.http.post("/feedback", json={"response_id": reply_id, "success": True})
    result = reactune.gate_live(stall.config)
    assert sum(only(result)["feedback"]["good"].values()) == 80
    assert result["verdict"] == "withheld" and "X-Reactune-Session" in result["why"]


def test_a_judge_alone_rolls_back_but_never_promotes(stall):
    with Provider() as judge:
        judge.reply = lambda body: verdict("failure" if "costs 8" in str(body) else "success")
        stall.start(f"judge.base_url={judge.url}", "judge.model=judge")
        stall.promote(auto=True)
        stall.talk_until("canary")
        stall.talk(50)

        def judged():
            gate = stall.stats()["evidence"].get("gate")
            return only(gate)["review"]["judge"]["judged"] if gate and gate["call_types"] else 0

        wait_for(lambda: judged() >= 50)
        assert stall.stats()["route"]["mode"] == "canary"
        stall.student.reply = WRONG
        stall.talk_until("teacher")
    stall.wait_for_alert("By the judge")


def test_a_threshold_is_chosen_that_leaves_out_the_doubtful_mistakes(stall):
    def student(body):
        question = next(each["content"] for each in body["messages"] if each["role"] == "user")
        is_lost = "7" in question or "1" in question
        stall.student.logprob = -0.8 if is_lost else -0.2
        return calling("price", name="yam") if is_lost else sell(body)

    stall.start("calibrate.max_disagreement=0.2")
    stall.promote(mode="shadow")
    stall.student.reply = student
    stall.talk(1)
    wait_for(lambda: len(recorded("shadow")) == 2)
    assert "Nothing was changed" in cli("calibrate", "--shadow", *stall.flags()).stdout
    for _ in range(70):  # One request at a time, since the script's logprob is shared.
        stall.shadow(1)
    result = cli_json("calibrate", "--shadow", *stall.flags())
    assert only(result)["min_logprob"] == -0.7 and only(result)["bound"] <= 0.2
    assert "not success" in result["note"]
    assert [*reactune.switch("cascade", config=stall.config)["thresholds"].values()] == [-0.7]
    assert stall.talk(fruit="fig7") + stall.talk(fruit="fig") == ["teacher", "student"]
    assert stall.promote(mode="shadow")["thresholds"] == {}


def test_other_wording_disagrees_until_a_judge_has_read_it(stall):
    stall.start()
    stall.promote(mode="shadow")
    stall.student.reply = REWORDED
    stall.shadow(30, fruit="fig")  # The same opening, in thirty conversations.
    figures = only(reactune.calibrate_shadow(stall.config))
    assert (figures["reached"], figures["undecided"], figures["conversations"]) == (False, 30, 30)
    assert 0 < figures["labels_needed"] <= 30
    with Provider() as judge:
        judge.reply = lambda _: verdict("success")
        stall.settings += [f"judge.base_url={judge.url}", "judge.model=judge"]
        for _ in range(2):
            printed = cli("calibrate", "--shadow", *stall.flags()).stdout
    assert "rests on the judge for 30 replies" in printed and "now has these" in printed
    assert len(judge.requests) == 30
    case = json.loads(judge.requests[0]["messages"][1]["content"])
    assert (case["first_reply"], case["second_reply"]) == ("It costs 3.", "That would be 3.")


def test_many_steps_of_one_conversation_are_not_many_samples(stall):
    stall.start()
    stall.promote(mode="shadow")
    stall.http.headers["x-reactune-session"] = "one"
    stall.shadow(40)
    figures = only(reactune.calibrate_shadow(stall.config))
    assert (figures["kept"], figures["disagreed"], figures["reached"]) == (80, 0, False)


def test_a_canary_by_hand_gets_a_verdict_and_an_alert_but_is_left_alone(stall):
    start_canary(stall)
    assert cli("gate", "--live", *stall.flags()).stdout.startswith("canary: too few outcomes")
    stall.student.reply = WRONG
    served = stall.talk(50, vote=is_right)
    stall.wait_for_alert("reactune switch teacher")
    assert (stall.stats()["route"]["mode"], stall.stats()["alerts"]) == ("canary", 1)
    (day,) = Path("traffic").glob("traffic-*")
    day.with_suffix(".jsonl.gz").write_bytes(gzip.compress(b"{oops\n" + day.read_bytes()))
    day.unlink()
    result = reactune.gate_live(stall.config)
    assert result["verdict"] == "fail" and cli("gate", "--live", *stall.flags()).returncode == 1
    assert only(result)["feedback"]["good"] == {"student": 0, "teacher": served.count("teacher")}
    assert only(result)["review"]["labels"] == 0  # Thumbs are no random sample.


@pytest.mark.parametrize(
    ("setting", "student", "vote", "why"),
    [
        ("live.feedback=false", sell, is_right, "live.feedback is false"),
        ("live.feedback=true", sell, lambda _: False, "Even the teacher"),
        ("gateway.risky_tools=price gate.min_student_share=0.6", sell, is_right, "nearly all"),
    ],
)
def test_feedback_that_cannot_support_a_pass(stall, setting, student, vote, why):
    start_canary(stall, *setting.split())
    stall.student.reply = student
    stall.talk(70, vote=vote)
    result = reactune.gate_live(stall.config)
    assert result["verdict"] == "withheld" and why in result["why"]


def test_users_who_only_ever_praise_do_not_pass_a_student_that_they_praise_less(stall):
    start_canary(stall)
    stall.talk(60, vote=lambda _: True)
    stall.student.reply = WRONG
    stall.talk(120, vote=lambda reply: is_right(reply) or None)
    assert "feedback less often" in reactune.gate_live(stall.config)["why"]


def test_a_conversation_counts_only_after_the_wait(stall):
    start_canary(stall)
    stall.talk(70, vote=is_right)
    assert reactune.gate_live(stall.config)["verdict"] == "pass"
    stall.settings.append("live.wait_s=600")
    assert reactune.gate_live(stall.config)["call_types"] == {}


def test_refusals_name_the_fix(stall):
    assert "gateway.record" in refusal("gate", "--live", *stall.flags())
    stall.start()
    wait_for(Path("traffic/gateway-state.json").exists)
    assert "switch canary" in refusal("gate", "--live", *stall.flags())
    assert "--mode shadow" in refusal("calibrate", "--shadow", *stall.flags())
    assert "Leave out --mode" in refusal("promote", "--auto", "--force", *stall.flags())
    assert "--share" in refusal("promote", "--auto", "--share=1", *stall.flags())
    stall.start("gateway.recording=false")
    with pytest.raises(reactune.InputError, match=r"gateway\.recording"):
        stall.promote(auto=True)


def test_the_live_page_shows_the_evidence_and_the_saving(stall):
    stall.start()
    stall.promote(auto=True)
    with chromium() as browser:
        page = browser.new_page(viewport=PHONE)
        page.goto(str(stall.http.base_url))
        stall.talk(2)
        expect(page.locator("#evidence")).to_contain_text("none is safe yet")
        stall.talk_until("canary")
        served = stall.talk(20, vote=is_right)
        expect(page.locator("#evidence")).to_contain_text(f"student {served.count('student')} of")
        students = sum(
            each.get("student", 0) for each in stall.stats()["call_type_requests"].values()
        )
        expect(page.locator("#savings")).to_contain_text(f"${0.0035 * students:.4f}")
        assert "automatic" in page.inner_text("#route") and not scrolls_sideways(page)
