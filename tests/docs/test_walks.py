"""Runs the commands of each walk as they stand on its page, with a tiny model for the student."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import reactune
from reactune.config.workdir import Workdir
from reactune.examples.shop.agent import play
from reactune.examples.shop.customers import make_conversation
from reactune.examples.shop.teacher import TeacherServer, complete
from reactune_serve.engines.server import claim_port
from reactune_serve.gateway.state import read_state
from support import REACTUNE, ROOT, read_lines, refusal, write_lines


def executable(path, text):
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)


@pytest.fixture
def walk(tmp_path, tiny_model, monkeypatch):
    (folder := tmp_path / "我的 project").mkdir()
    monkeypatch.chdir(folder)

    def walk(name, *settings, replacing=None):
        port = claim_port("127.0.0.1", 0)
        given = [f"train.model={tiny_model}", "serve.engine=embedded", "agent.max_tokens=24"]
        flags = shlex.join(f"--set={s}" for s in [*given, f"gateway.port={port}", *settings])
        program = shlex.join(REACTUNE)
        executable(
            tmp_path / "reactune",
            f'#!/bin/sh\n[ "$1" = init ] && exec {program} "$@"\nexec {program} "$@" {flags}\n',
        )
        page = (ROOT / "docs" / "start" / f"{name}.md").read_text(encoding="utf-8")
        script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("8080", str(port))
        for old, new in (replacing or {}).items():
            assert old in script
            script = script.replace(old, new)
        executable(tmp_path / "python", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        done = subprocess.run(
            ["bash", "-ec", f"trap 'jobs -p | xargs -r kill; wait' EXIT\n{script}"],
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        (report,) = folder.glob("**/report.json")
        return json.loads(report.read_text(encoding="utf-8")), done.stdout

    return walk


def test_from_a_running_agent(walk):
    fewer = {"chat 0 500": "chat 0 8", "1000 1100": "1000 1006", "2000 2100": "2000 2002"}
    fewer["8100"] = str(claim_port("127.0.0.1", 0))
    # The toy student takes no step in its cascade, so the gate is loosened until it passes.
    loose = ["gate.margin=0.5", "gate.min_student_share=0", "gateway.student_max_tokens=8"]
    report, printed = walk("agent", *loose, "eval.arms=[teacher, cascade]", replacing=fewer)
    assert (report["mode"], report["verdict"]["verdict"]) == ("command", "pass")
    assert report["arms"]["teacher"]["successes"] == 6
    agent, title = report["gates"]["cascade"]["call_types"].values()
    assert (title["escalations"], agent["runs"]) == ({"teachers_call_type": 6}, 6)
    assert "prompt_changed" not in str(report) + printed
    assert printed.index("Mode: cascade") < printed.index("2 of 2") < printed.index("Mode: teacher")


def shop_text(start, stop):
    """Return what is said in these of the shop's conversations, for a tokenizer to learn."""
    texts = []

    def teacher(_, request):
        reply = complete(request)
        texts.append(json.dumps([request["messages"][1:], reply["choices"][0]["message"]]))
        return reply

    for number in range(start, stop):
        play(make_conversation(number), teacher)
    return [text.replace("\\", "") for text in texts]


def test_from_traffic_with_no_answers(walk, tmp_path):
    """A toy model only learns by heart, so the customers whom it was trained on come again."""
    from tiny import save_tiny_model

    base = save_tiny_model(tmp_path / "base", sharpness=4, corpus=shop_text(6, 12), size=1000)
    shop = "python -m reactune.examples.shop"
    regulars = [(7, 9), (10, 12)]  # Of the recorded conversations, 6 and 9 are held out.
    visit = "".join(f"{shop} chat {start} {stop}; " for start, stop in regulars)
    is_promoted = """curl -s ${OPENAI_BASE_URL%v1}admin/route | grep '"mode":"cascade'"""
    until_promoted = f"for _ in $(seq 100); do {visit}{is_promoted} && break; done"
    teacher_port = claim_port("127.0.0.1", 0)
    changes = {
        "8100": str(teacher_port),
        "chat 0 500": "chat 6 12",
        f"{shop} chat 1000 1600 --pause 3": until_promoted,
    }
    settings = [f"train.model={base}", "train.chat_template=chatml-tools", "train.rank=64"]
    settings += ["train.learning_rate=0.005", "train.epochs=60", "train.checkpoint_steps=1000"]
    settings += ["serve.engine=embedded", "gate.margin=0.3", "calibrate.max_disagreement=0.3"]
    settings += ["train.batch_runs=1", "live.wait_s=0", "live.look_s=0.1"]
    settings += ["redact.kinds=key"]  # The toy would learn the stand-ins, not the originals.
    report, printed = walk("live", *settings, replacing=changes)
    assert (report["mode"], report["verdict"]["verdict"]) == ("steps", "withheld")
    assert "Next: Try the student on live traffic with reactune promote --auto." in printed
    marks = ["Mode: shadow", '"mode":"cascade"', "canary: pass"]
    assert sorted(marks, key=printed.index) == marks
    assert re.search(r"^agent +student", printed, re.MULTILINE)

    # The weights change while the gateway is down. With `verify`, it would not serve them at all.
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "live_gate.py"))
    config = reactune.load_config(
        "reactune.yaml", [*settings, "gateway.verify=false", "gateway.port=0"]
    )
    worse = benchmark["train_worse"](Workdir(config, None), settings, epochs=20)
    (release,) = read_state(Path("traffic")).routes[-1].models
    shutil.copy(worse / "merged" / "model.safetensors", release / "merged")
    with TeacherServer(teacher_port) as teacher, reactune.gateway(config) as gateway:
        threading.Thread(target=teacher.serve_forever, daemon=True).start()
        modes = []
        while "teacher" not in modes and len(modes) < 100:
            modes.append(reactune.switch(url=gateway.base_url)["mode"])
            benchmark["chat"](gateway.base_url, *regulars[len(modes) % 2])
        teacher.shutdown()
    assert (modes[0], modes[-1]) == ("cascade", "teacher")
    events = [event.text for event in read_state(Path("traffic")).trial.events]
    # Its bad replies reach the customers, or the cascade catches them. An outage would not count.
    assert re.match("Rolled back.*(feedback|needed the teacher)", events[-1])


def test_from_logs(walk):
    def logged(n):
        texts = [f"Item {n}", f"Action: search[{n}]", f"Observation: x{n}", f"Action: finish[x{n}]"]
        roles = zip(["user", "assistant"] * 2, texts, strict=True)
        return {"id": n, "messages": [{"role": role, "content": text} for role, text in roles]}

    Path("logs").mkdir()
    write_lines("logs/一月.jsonl", map(logged, range(11)))
    Path("outcomes.csv").write_text("id,outcome\n" + "".join(f"{n},{n > 0}\n" for n in range(11)))
    report, printed = walk("logs", "eval.arms=tuned")
    assert (report["mode"], report["data"]["kept"], len(read_lines("train.jsonl"))) == (
        "replay",
        6,
        20,
    )
    assert "Dropped as failure" in printed


def test_from_tools_and_questions(walk):
    settings = ["collect.limit=8", "eval.limit=4", "eval.arms=[teacher, tuned, cascade]"]
    report, _ = walk("tools", *settings)
    assert [arm["successes"] for arm in report["arms"].values()] == [4, 0, 4]
    assert "exists already" in refusal("init", "orders")
