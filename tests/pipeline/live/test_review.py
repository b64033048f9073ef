"""The review's server, and what its labels do to curation, training and the gate."""

import json
import subprocess
from functools import partial
from pathlib import Path

import httpx2
import pytest

import reactune
from live_traffic import FROM_PAGE, Page, is_right, reviewing, sell
from provider import Provider
from reactune.store.labels import Label, LabelFile
from reactune.workflows.improve.escalations import import_traffic, lessons_from_traffic
from scripted_student import CALL, CHAT, classic
from support import REACTUNE, cli_json, fruit_run, read_lines, refusal, write_runs

LABELS = Path("review-labels.jsonl")


def replies(item):
    return [turn for turn in item["runs"][0]["turns"] if "reply" in turn]


def by_answer(item):
    return "good" if is_right(replies(item)[-1]["answer"]) else "bad"


def trained_on():
    """What the student learns to write from the recording, for each question."""
    reactune.import_logs(["traffic"], "runs.jsonl")
    reactune.curate("runs.jsonl", "kept.jsonl")
    reactune.format_runs("kept.jsonl", "rows.jsonl")
    targets = {}
    for row in read_lines("rows.jsonl"):
        question = next(each["content"] for each in row["messages"] if each["role"] == "user")
        targets.setdefault(question.split("Price of ")[-1].split()[0], []).extend(
            each["content"] or each["tool_calls"][0]["function"]["arguments"]
            for each in row["messages"]
            if each.get("weight")
        )
    return targets


def test_marks_and_corrections_decide_what_is_trained_on(stall):
    stall.start()
    thumbs = {"fig": False, "plum": True}
    for fruit in ("fig", "plum", "kiwi", "桃", "yam", "lime"):
        stall.talk(fruit=fruit, vote=lambda _, fruit=fruit: thumbs.get(fruit))
    with reviewing(stall.config) as page:

        def label(fruit, step=None, **fields):
            item = page.open(fruit)
            reply = None if step is None else replies(item)[step]["reply"]
            return page.send("label", subject=item["subject"], reply=reply, **fields)

        label("fig", mark="good")
        label("PLUM", mark="bad")  # Its user gave it a thumbs-up.
        label("kiwi", 1, correction={"answer": "A kiwi is 3."})
        label("kiwi", mark="bad")
        label("桃", 0, correction={"calls": [{"tool": "price", "arguments": {"name": "桃子"}}]})
        label("yam", 0, mark="good")
        label("yam", mark="bad")
        label("lime", mark="good")
        assert page("undo")["item"]["mark"] is None
        for call, why in [
            ({"tool": "cost"}, "Choose: price"),
            ({"tool": "price", "arguments": {"kind": 1}}, "could not read"),
        ]:
            assert why in label("fig", 0, correction={"calls": [call]}).text
        assert "Write a reply" in label("fig", 1, correction={"answer": " "}).text
    assert trained_on() == {
        "fig": ['{"name": "fig"}', "It costs 3."],
        "kiwi": ['{"name": "kiwi"}', "A kiwi is 3."],
        "桃": ['{"name": "桃子"}'],
        "yam": ['{"name": "yam"}'],
    }
    assert LABELS.stat().st_mode & 0o077 == 0
    assert cli_json("label", "runs.jsonl", "-o", "labelled.jsonl")["successful"] == 3
    assert reactune.audit(["traffic"])["call_types"][0]["labelled"] == 5


def test_a_correction_is_written_in_a_text_agents_own_format(stall):
    stall.start()
    for fruit in ("fig", "yam"):
        stall.teacher.script = [CALL, " I know.\nFinal Answer: 4"]
        stall.http.post(CHAT, json=classic(f"Price of {fruit}"))
        stall.http.post(CHAT, json=classic(f"Price of {fruit}", "3"))
    with reviewing(stall.config, "traffic") as page:
        item = page.open("yam")
        reply = replies(item)[1]["reply"]
        page("label", subject=item["subject"], reply=reply, correction={"answer": "3"})
    assert trained_on() == {"yam": [CALL, "Final Answer: 3"]}


def test_a_corrected_reply_of_the_student_is_a_lesson(stall):
    stall.start()
    stall.promote(mode="student", force=True)
    stall.talk(2)
    with reviewing(stall.config) as page:
        item = page.open("fig1")
        reply = replies(item)[1]["reply"]
        page("label", subject=item["subject"], reply=reply, correction={"answer": "3 each."})
    stall.settings.append("improve.own_share=0")
    import_traffic([Path("traffic")], stall.config, Path("runs.jsonl"))
    ((kind, run),) = lessons_from_traffic(Path("runs.jsonl"), stall.config, ())
    assert (kind, run.answer, run.outcome) == ("corrections", "3 each.", "success")
    assert [step.masked for step in run.steps] == [None, None]


@pytest.mark.parametrize(("wording", "verdict"), [("It costs {}.", "pass"), ("It is 8.", "fail")])
def test_blind_labels_give_the_canary_its_verdict_whatever_the_judge_says(stall, wording, verdict):
    stall.start()
    stall.promote(mode="canary", force=True)
    stall.student.reply = partial(sell, wording=wording)
    stall.talk(90)
    with Provider() as judge:
        judge.reply = lambda _: '{"verdict": "success"}'
        stall.settings += [f"judge.base_url={judge.url}", "judge.model=judge"]
        assert reactune.gate_live(stall.config)["verdict"] == "too_few_tasks"
        with reviewing(stall.config) as page:
            first = page("show")
            assert page("show")["item"] == first["item"]  # It cannot be skipped.
            assert not {"student", "teacher", "success"} & set(json.dumps(first["item"]).split('"'))
            assert first["progress"]["labels_needed"] > 0
            progress = page.label_all(by_answer)
        result = reactune.gate_live(stall.config)
    assert result["verdict"] == verdict and len(judge.requests) == 90
    assert 5 < progress["labels"] < 90
    assert (progress["judge"]["agreement"] == 1) == (verdict == "pass")


def test_too_many_unsure_labels_withhold_the_verdict(stall):
    stall.start()
    stall.promote(mode="canary", force=True)
    stall.talk(90)
    marks = iter(["unsure"] * 8 + ["good"] * 90)
    with reviewing(stall.config) as page:
        page.label_all(lambda _: next(marks))
    assert "8 drawn conversations are marked as unsure" in reactune.gate_live(stall.config)["why"]


def test_pairs_are_blind_and_feed_the_threshold_and_curation(stall):
    stall.start()
    stall.promote(mode="shadow")
    stall.student.reply = partial(sell, wording="That would be {}.")
    stall.shadow(30, vote=is_right)
    with reviewing(stall.config) as page:
        shown, places = page("show", view="pairs"), []
        while shown["progress"]["labels_needed"]:
            answers = [reply["answer"] for reply in shown["item"]["replies"]]
            places.append(answers.index("That would be 3."))
            choice = "both" if len(places) > 1 else "ab"[places[0]]
            shown = page("label", subject=shown["item"]["subject"], choice=choice)
    assert set(places) == {0, 1}
    assert reactune.calibrate_shadow(stall.config)["reached"]
    assert len(trained_on()) == 29  # The teacher's reply that was unfit is left out.


def test_logs_get_a_success_rate_and_the_judges_error(stall):
    runs = [fruit_run(f"fig{n}", "3" if n % 4 else "8", outcome="unverified") for n in range(40)]
    with Provider() as judge:
        judge.reply = lambda body: json.dumps(
            {"verdict": "failure" if "fig1" in str(body) else "success"}
        )
        stall.settings += [f"judge.base_url={judge.url}", "judge.model=judge", "gate.margin=0.05"]
        with reviewing(stall.config, write_runs("log.jsonl", runs)) as page:
            progress = page.label_all(by_answer)
            found = {
                only: len(page("search", only=only)["results"])
                for only in ("bad", "judged_bad", "judge_differs", "unlabelled")
            }
    assert (progress["labels"], progress["estimate"]) == (40, 0.75)
    assert progress["judge"]["agreement"] == 23 / 40
    assert found == {"bad": 10, "judged_bad": 11, "judge_differs": 17, "unlabelled": 0}


def test_a_label_survives_a_kill(stall):
    write_runs("log.jsonl", [fruit_run(), fruit_run("yam")])
    command = [*REACTUNE, "review", "log.jsonl", "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            page = Page(json.loads(process.stdout.readline())["base_url"])
            assert "Another Reactune process" in refusal("review", "log.jsonl", "--port=0")
            first = page("show")["item"]["subject"]
            second = page("label", subject=first, mark="bad")["item"]["subject"]
        finally:
            process.kill()
    LABELS.write_bytes(LABELS.read_bytes() + '{"version":1,"kind":"桃'.encode()[:-1])
    with reviewing(stall.config, "log.jsonl") as page:
        assert page("show")["item"]["subject"] == second
        assert page("label", subject=second, mark="good")["item"] is None
        assert [page("undo")["item"]["subject"] for _ in range(2)] == [second, first]
        assert "nothing to undo" in page.send("undo").text
    assert [line["kind"] for line in read_lines(LABELS)][-3:] == ["conversation", "undo", "undo"]


def test_a_label_file_that_was_edited_is_read_or_refused_by_its_line(stall):
    LabelFile(LABELS).add(Label(kind="conversation", subject="a", mark="good"))
    line = LABELS.read_text().strip()
    LABELS.write_text(f"\ufeff{line}\r\n\r\n{line}", encoding="utf-8")
    LabelFile(LABELS).add(Label(kind="undo"))
    assert len(LabelFile(LABELS).history) == 1
    labels = LabelFile(LABELS)
    LABELS.unlink()
    labels.add(Label(kind="conversation", subject="b", mark="bad"))
    LABELS.write_text(f"{LABELS.read_text()}{line}\n")  # As when a colleague's labels are merged.
    labels.add(Label(kind="conversation", subject="c", mark="bad"))
    assert [label.subject for label in LabelFile(LABELS).history] == ["b", "a", "c"]
    write_runs("log.jsonl", [fruit_run()])
    for bad, why in [("{oops", "not a line of JSON"), (line.replace("good", "fine"), "mark")]:
        LABELS.write_text(f"{line}\n{bad}\n{line}\n")
        message = refusal("curate", "log.jsonl", "-o", "kept.jsonl")
        assert "review-labels.jsonl:2" in message and why in message


def test_only_the_page_itself_may_call(stall, monkeypatch):
    assert "Name logs" in refusal("review")
    write_runs("log.jsonl", [fruit_run()])
    assert "REACTUNE_REVIEW_KEYS" in refusal("review", "log.jsonl", "--set=review.host=0.0.0.0")
    with reviewing(stall.config, "log.jsonl") as page:
        url = page.http.base_url.join("/api/show")
        assert url.host == "127.0.0.1"
        post = partial(httpx2.post, url, json={}, trust_env=False)
        assert post().status_code == 403
        for header in ({"origin": "https://shop.example"}, {"host": "shop.example"}):
            assert post(headers=FROM_PAGE | header).status_code == 403
        assert "access-control-allow-origin" not in page.http.options("/api/show").headers
        assert page.send("label", subject="none", mark="good").status_code == 400
        assert page.http.post("/api/label", content="{").status_code == 400
    monkeypatch.setenv("REACTUNE_REVIEW_KEYS", "open-sesame")
    with reviewing(stall.config, "log.jsonl") as page:
        assert page.send("show").status_code == 401
        page.http.headers["authorization"] = "Bearer open-sesame"
        assert page("show")["item"]
