"""A tiny student, really trained and served, is judged, improved and put on duty.

It knows three fruits by heart and no rule, so by itself it fails every held-out task.
"""

import json
import shutil
import sys
from pathlib import Path

import httpx2
import pytest

import reactune
from browser import PHONE, chromium, scrolls_sideways
from provider import Provider
from reactune.reporting.browser import build_run_browser
from reactune.reporting.page import render_html
from reactune_serve.model.folder import ModelFolder
from support import TOOLS, cli, cli_json, read_lines, refusal, write_lines

HOSTILE = "<img src=x onerror=alert(1)></script>"
AGENT = """
import json, os, sys, urllib.request

task = json.load(sys.stdin)
assert "answer" not in task
if "Then" in task["question"]:
    os.environ["OPENAI_BASE_URL"] = "nowhere"
messages = [json.load(open("prompt.json")), {"role": "user", "content": task["question"]}]
for _ in range(3):
    body = json.dumps({"model": "gpt-4o", "messages": messages, "max_tokens": 48}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    if "Final Answer: " in reply["content"]:
        print("thinking")
        print(json.dumps({"answer": reply["content"].split("Final Answer: ")[1]}))
        break
    result = "5" if "kiwi" in reply["content"] else "Error: no such fruit"
    messages += [reply, {"role": "user", "content": f"Observation: {result}"}]
else:
    sys.exit("gave up")
"""


def asking(*openings):
    return [{"question": f"{opening} kiwi", "answer": 5} for opening in openings]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("evidence")
    (folder / "tools.py").write_text(TOOLS, encoding="utf-8")
    prices = {"fig": 3, "plum": 7, "桃": 9, "kiwi": 5}
    tasks = [{"question": f"Price of {k}", "answer": v} for k, v in prices.items()]
    write_lines(folder / "train.jsonl", tasks)
    write_lines(folder / "dev.jsonl", asking("Look up", "Done", "What is", "And", "So", "My"))
    write_lines(folder / "test.jsonl", asking(HOSTILE, "Tell ann@corp.com of", "Then", "猕猴桃"))
    with Provider(100, 10) as teacher:
        settings = {
            "agent": {"max_tokens": 48},
            "environment": {"tools": "tools.py:price"},
            "tasks": {name: f"{name}.jsonl" for name in ("train", "dev", "test")},
            "teacher": {"base_url": teacher.url, "model": "gpt-4o"},
            "collect": {"limit": 3},
            "train": {"model": tiny_model, "learning_rate": 0.01, "epochs": 150},
            "serve": {"engine": "embedded"},
            "eval": {"arms": ["teacher", "tuned", "cascade"], "samples": 2},
            # This student's cascade is right only because the teacher takes every step.
            "gate": {"min_student_share": 0},
            "calibrate": {"target": 1, "thresholds": [-5, 0]},
            "cost": {"machine_usd_per_hour": 1, "tasks_per_day": 10},
            "improve": {"tasks": 4, "own_share": 1, "learning_rate": 0.01},
        }
        (folder / "fruit.yaml").write_text(json.dumps(settings))
        reactune.run(reactune.load_config(folder / "fruit.yaml"), folder / "runs" / "fruit")
        yield folder


@pytest.fixture
def load(trained, tmp_path, monkeypatch):
    """Works in a copy of the trained project, and loads its config."""
    shutil.copytree(trained, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    return lambda *settings: reactune.load_config("fruit.yaml", settings)


def test_the_calibrated_cascade_makes_up_for_the_student(load):
    report = reactune.write_report(load())
    teacher, tuned, cascade = report["arms"].values()
    assert [arm["pass_k"]["2"] for arm in (teacher, tuned, cascade)] == [1, 0, 1]
    assert (sum(tuned["failures"].values()), tuned["tasks_alone"]) == (4, 2)
    assert (cascade["escalated_runs"], tuned["escalated_runs"]) == (4, 0)
    calibration = report["calibration"]
    assert calibration["reached"] and calibration["curve"][-1]["escalated_steps"] == 1
    assert cascade["min_logprob"] == calibration["chosen"]["min_logprob"]
    assert [gate["verdict"] for gate in report["gates"].values()] == ["fail", "too_few_tasks"]
    assert report["cost"]["arms"]["cascade"]["teacher_usd_per_task"] > 0
    assert "does not pay" in " ".join(report["verdict"]["reasons"])


def test_with_no_target_calibration_aims_above_what_the_gate_barely_allows(load):
    result = reactune.calibrate(load("calibrate.target=null", "gate.margin=0.2"))
    assert result["reached"] and result["chosen"]["success_rate"] == 1
    assert 0.9 < result["target"] < 1


def test_the_gate_has_an_exit_code_and_distrusts_a_checker_that_passes_anything(load):
    result = cli("gate", "-c", "fruit.yaml")
    assert result.returncode == 1 and "Too few tasks; about" in result.stdout
    assert cli_json("gate", "-c", "fruit.yaml", "--set=gate.margin=0.5")["arm"] == "cascade"
    Path("lax.py").write_text("def check(answer, task): return True")
    verdict = reactune.gate(load("gate.margin=0.5", "checker.name=lax.py:check"))
    assert verdict["verdict"] == "withheld" and "does nothing passes 4 of 4" in verdict["why"]


def test_a_cascade_in_which_the_teacher_does_everything_is_not_promoted(load):
    config = load("gate.margin=0.5", "gate.min_student_share=0.2", "gateway.port=0")
    assert config.gate.min_student_share == reactune.Config().gate.min_student_share
    verdict = reactune.gate(config, arm="cascade")
    assert (verdict["verdict"], verdict["student_share"]["steps"]) == ("withheld", 0)
    assert "took 0% of the steps, and none of the teacher's cost" in verdict["why"]
    with reactune.gateway(config) as gateway:
        for mode in (None, "cascade", "canary"):
            with pytest.raises(reactune.ReactuneError, match="Not promoted"):
                reactune.promote(config, mode=mode, url=gateway.base_url)
        assert reactune.switch(url=gateway.base_url)["mode"] == "teacher"


def test_two_arms_that_get_nothing_right_are_no_pass(load):
    Path("strict.py").write_text("def check(answer, task): return False")
    verdict = reactune.gate(load("gate.margin=0.5", "checker.name=strict.py:check"))
    assert verdict["verdict"] == "withheld" and "next to nothing" in verdict["why"]


def test_tasks_that_were_trained_on_are_refused(load):
    message = refusal("eval", "-c", "fruit.yaml", "--set=tasks.test=train.jsonl")
    assert "train.jsonl has a question or group that is trained on" in message


def test_a_users_own_agent_is_run_as_a_command(load):
    (run, *_) = reactune.read_trajectories("runs/fruit/collected.jsonl")
    Path("prompt.json").write_text(json.dumps(next(run.exchanges())[0]["messages"][0]))
    Path("agent.py").write_text(AGENT)
    config = load(f"eval.command={sys.executable} agent.py", "eval.samples=1")
    config.gateway.min_logprob = 0
    reactune.evaluate(config)
    report = reactune.write_report(config)
    teacher, tuned, cascade = report["arms"].values()
    assert [(a["successes"], a["errors"]) for a in (teacher, tuned, cascade)] == [
        (3, 1),
        (0, 1),
        (3, 1),
    ]
    assert (teacher["prompt_tokens"], cascade["escalated_steps"]) == (600, 6)
    assert report["cost"]["arms"]["teacher"]["usd_per_task"] == pytest.approx(0.0007)
    assert report["verdict"]["verdict"] == "withheld"
    errors = [run.get("error", "") for run in read_lines("runs/fruit/eval/last/teacher.jsonl")]
    assert any("sent nothing to its base URL" in error for error in errors)
    Path("prompt.json").write_text(json.dumps({"role": "system", "content": "Another prompt."}))
    config.gate.max_errors = 0.5
    reactune.evaluate(config, fresh=True)
    verdict = reactune.gate(config, arm="tuned")
    assert "to the teacher, as prompt_changed" in verdict["why"]
    assert verdict["student_share"] == {"steps": 0, "cost": 0, "reasons": {"prompt_changed": 6}}
    tuned = reactune.write_report(config)["arms"]["tuned"]
    assert (tuned["successes"], tuned["failures"]["teacher"]) == (0, 3)
    assert "not a program" in refusal("eval", "-c", "fruit.yaml", "--command", "./missing")


def test_a_round_teaches_what_the_student_got_wrong_and_survives_a_rerun(load):
    first = ModelFolder.open(Path("runs/fruit/model")).tuned().name
    result = reactune.improve(load("gate.margin=0.5"))
    (record,) = result["rounds"]
    assert (record["kept"], record["attempts"]["successes"]) == (True, 3)
    assert (record["lessons"]["corrections"], record["lessons"]["rehearsed"]) == (1, 3)
    assert reactune.ask(load(), "Price of kiwi", tuned=True).answer == "5"
    training = reactune.train("runs/fruit/examples.jsonl", "runs/fruit/model", load())
    assert training["examples"] > 3 and result["model"] != first
    assert "has changed since its evaluation" in refusal("report", "-c", "fruit.yaml")
    Path("runs/fruit/rounds/1/round.json").unlink()
    assert reactune.improve(load("gate.margin=0.5")) == result
    assert ModelFolder.open(Path("runs/fruit/rounds/0/model")).tuned().name == first


def test_a_round_with_dpo_that_the_gate_cannot_vouch_for_is_not_kept(load):
    first = ModelFolder.open(Path("runs/fruit/model")).tuned().name
    result = reactune.improve(load("improve.preference=dpo", "train.epochs=1"))
    assert (result["kept"], result["model"]) == (0, first)
    (pair,) = read_lines("runs/fruit/rounds/1/pairs.jsonl")
    assert "kiwi" in pair["messages"][-1]["content"] != pair["rejected"]["content"]
    before, after = (
        ModelFolder.open(Path("runs/fruit/rounds/1", name)).manifest
        for name in ("before-preference", "model")
    )
    assert after.recipe.parent == before.weights_hash != after.weights_hash
    assert after.training.loss[0][1] == pytest.approx(0.6931, abs=1e-3)  # Its own reference.
    report = reactune.write_report(load())
    assert report["training"]["seconds"] > report["training"]["first"]["seconds"]


def test_promote_respects_the_gate_and_escalations_feed_the_next_round(load):
    with reactune.gateway(load("gateway.port=0", "gateway.shutdown_s=1")) as gateway:
        flags = ["-c", "fruit.yaml", "--url", gateway.base_url]
        assert "Not promoted" in refusal("promote", *flags, status=1)
        assert "Not promoted" in refusal("promote", *flags, "--mode=student", status=1)
        route = cli_json("promote", *flags, "--set=gate.margin=0.5")
        assert (route["mode"], Path(route["models"][0]).parent.name) == ("cascade", "releases")
        live = load(f"teacher.base_url={gateway.base_url}")
        assert reactune.ask(live, "Cost of kiwi").answer == "5"
        stats = httpx2.get(gateway.base_url.removesuffix("v1") + "stats", trust_env=False).json()
        assert stats["escalations"] and "prompt_changed" not in stats["escalations"]
        assert cli_json("rollback", *flags)["mode"] == "teacher"
    settings = ["improve.tasks=0", "curate.keep_unverified=true", "train.epochs=1"]
    assert reactune.improve(load(*settings))["rounds"][0]["lessons"] == {"escalations": 1}
    (row,) = read_lines("runs/fruit/rounds/1/examples.jsonl")
    assert row["messages"][0] == {"role": "user", "content": "Cost of kiwi"}


def test_the_report_in_chromium(trained):
    with chromium() as browser:
        page, seen = browser.new_page(viewport=PHONE, offline=True), []
        for event in ("dialog", "console", "pageerror", "request"):
            page.on(event, lambda what: seen.append(what))
        page.goto((trained / "runs" / "fruit" / "report.html").as_uri())
        assert page.locator("h1").inner_text().startswith("Too few tasks")
        assert page.locator("svg").count() == 4
        assert page.inner_text("#verdict").startswith("Add about")
        assert not scrolls_sideways(page)
        assert "ann@corp.com" not in page.content()
        page.fill("#search", "ONERROR")
        task = page.locator("#runs details:visible")
        task.locator("summary").click()
        assert HOSTILE in task.inner_text() and not page.locator("img").count()
        assert task.locator(".side:visible").count() == 2
        page.select_option("#right", "cascade")
        page.select_option("#only", "wrong")
        assert page.inner_text("#count") == "0 of 4 tasks match."
        assert len(seen) == 1  # The file itself.


def test_a_card_does_not_round_up_to_all(trained):
    report = json.loads((trained / "runs" / "fruit" / "report.json").read_text(encoding="utf-8"))
    report["arms"]["cascade"]["success_rate"] = 0.997
    html = render_html(report, build_run_browser({"cascade": []}, reactune.Config().redact))
    with chromium() as browser:
        page = browser.new_page(viewport=PHONE)
        page.set_content(html)
        assert page.inner_text(".card.cascade strong") == "over 99%"
        assert not scrolls_sideways(page)
