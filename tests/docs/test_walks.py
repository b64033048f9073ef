"""Runs the commands of each walk as they stand on its page, with a tiny model for the student."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from reactune_serve.engines.server import claim_port
from support import REACTUNE, ROOT, read_lines, refusal, write_lines

AGENT = """
import csv, json, os, sys, urllib.request

def run(question):
    system = "Sell fruit. Write Action: price, Action Input: a fruit, or Final Answer: its price."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    for _ in range(3):
        body = json.dumps({"model": "gpt-4o", "messages": messages, "max_tokens": 48}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        if "Final Answer: " in reply["content"]:
            return reply["content"].split("Final Answer: ")[1]
        result = "3" if reply["content"].endswith("fig") else "Error: no such fruit"
        messages += [reply, {"role": "user", "content": f"Observation: {result}"}]

asked = csv.DictReader(open(sys.argv[2])) if sys.argv[1:] else [json.load(sys.stdin)]
for task in asked:
    print(run(task["question"]))
"""


def executable(path, text):
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)


@pytest.fixture
def walk(tmp_path, tiny_model, teacher, monkeypatch):
    (folder := tmp_path / "我的 project").mkdir()
    monkeypatch.chdir(folder)

    def walk(name, *settings):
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
        done = subprocess.run(
            ["bash", "-ec", f"trap 'jobs -p | xargs -r kill; wait' EXIT\n{script}"],
            env=os.environ
            | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TEACHER_URL": teacher.url},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        (report,) = folder.glob("**/report.json")
        return json.loads(report.read_text(encoding="utf-8")), done.stdout

    return walk


def test_from_a_running_agent(walk):
    executable(Path("my-agent"), f"#!{sys.executable}{AGENT}")
    for name, numbers in (("seen", range(4)), ("test", range(4, 10))):
        rows = "".join(f"Day {n}: price of fig,3\n" for n in numbers)
        Path(f"{name}.csv").write_text(f"question,answer\n{rows}")
    # The toy student takes no step in its cascade, so the gate is loosened until it passes.
    report, printed = walk("agent", "gate.margin=0.5", "gate.min_student_share=0")
    assert (report["mode"], report["verdict"]["verdict"]) == ("command", "pass")
    assert report["arms"]["teacher"]["successes"] == 6
    assert printed.index("Mode: cascade") < printed.index("Mode: teacher")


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
