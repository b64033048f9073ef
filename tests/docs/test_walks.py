"""Runs the commands of each walk as they stand on its page, with a tiny model for the student."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from provider import Provider
from reactune.examples.shop.teacher import complete
from reactune_serve.engines.server import claim_port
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


def test_from_traffic_with_no_answers(walk):
    """The toy model is really trained, but a script answers for it, since it gets nothing right."""

    def student(request):
        message = complete(request)["choices"][0]["message"]
        if Path("worse").exists() and message["content"]:
            return json.dumps({"message": "Have a nice day.", "status": "done"})
        return message

    def chat_until(mode, first):
        return (
            f"for n in $(seq {first} 10 {first + 600}); do "
            "python -m reactune.examples.shop chat $n $((n + 10)); "
            f'curl -s ${{OPENAI_BASE_URL%v1}}admin/route | grep \'"mode":"{mode}\' && break; done'
        )

    with Provider() as replica:
        replica.reply = student
        changes = {
            "chat 0 500": "chat 0 8",
            "8100": str(claim_port("127.0.0.1", 0)),
            "--auto": f"--auto --replica {replica.url}",
            "python -m reactune.examples.shop chat 1000 1600 --pause 3": chat_until(
                "cascade", 1000
            ),
            "gate --live": f"gate --live; touch worse; {chat_until('teacher', 2000)}",
        }
        settings = ["gateway.verify=false", "format.prompt=keep", "format.results=all"]
        settings += ["curate.max_runs=2", "eval.limit=1", "gate.margin=0.2"]
        settings += ["calibrate.max_disagreement=0.3", "live.wait_s=0", "live.look_s=0.1"]
        report, printed = walk("live", *settings, replacing=changes)
    assert (report["mode"], report["verdict"]["verdict"]) == ("steps", "withheld")
    assert "Next: Try the student on live traffic with reactune promote --auto." in printed
    marks = ["Mode: shadow", '"mode":"cascade"', "canary: pass", '"mode":"teacher"']
    assert sorted(marks, key=printed.index) == marks
    events = json.loads(Path("traffic/gateway-state.json").read_text())["trial"]["events"]
    assert events[-1]["text"].startswith("Rolled back")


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
