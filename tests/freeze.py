"""Stores one small project, for every later release to open: python tests/freeze.py NEW_FOLDER

Run it for a release that changes a stored format, into a new folder of tests/frozen. The folders
that are there must never change. Weights are left out, and the teacher is a script.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import httpx2

import reactune
from live_traffic import Stall, is_right, reviewing, sell
from provider import Provider, calling
from reactune.llm.cache import ReplyCache
from scripted_student import write_model
from support import TOOLS, fruit_run, wait_for, write_lines, write_runs
from tiny import save_tiny_model
from traffic import exchanges, interleave, record

CHAT = {"messages": [{"role": "user", "content": "Price of 桃"}], "tools": []}
LEFT_OUT = [".*.lock", "*-wal", "*-shm", "__pycache__", "adapter", "merged", "logs", "tiny"]
LEFT_OUT += ["report.html", "releases", "README.md", "*.jinja"]
CONFIG = """version: 1
name: fruit
agent: {max_tokens: 24}
environment: {tools: "tools.py:price"}
tasks: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl}
teacher: {model: gpt-4o}
collect: {limit: 1}
train: {model: tiny, learning_rate: 0.01, epochs: 2}
serve: {engine: embedded}
eval: {arms: [teacher, tuned, cascade]}
calibrate: {thresholds: [-1]}
improve: {rounds: 1, tasks: 1}
cost: {machine_usd_per_hour: 1}
"""
STALL_CONFIG = """version: 1
name: stall
gateway: {record: traffic, port: 0, shutdown_s: 1}
logs: {files: traffic, held_out: 1}
agent: {max_tokens: 24}
train: {model: ../tiny, learning_rate: 0.01, epochs: 1}
serve: {engine: embedded}
eval: {arms: [tuned]}
"""
TERSE_CONFIG = """version: 1
name: terse
logs: {files: log.jsonl, held_out: 2}
format: {prompt: drop, terse: true}
train: {candidates: [../tiny], epochs: 1}
serve: {engine: embedded, grounding: true}
agent: {max_tokens: 8}
eval: {arms: [tuned]}
"""
CUSTOMERS = {"Ann Oak": "fig", "Bo Elm": "plum", "Cy Ash": "kiwi", "Di Fir": "桃", "Ed Yew": "yam"}
CUSTOMERS |= {"Flo Box": "lime", "Gus Bay": "pear", "Hal Gum": "date"}
PRICE_TOOL = {"name": "price", "parameters": {"properties": {"name": {"type": "string"}}}}


def write_project():
    Path("tools.py").write_text(TOOLS.lstrip(), encoding="utf-8")
    Path("reactune.yaml").write_text(CONFIG)
    for split, prices in {
        "train": {"桃": 9, "fig": 3},
        "dev": {"plum": 7},
        "test": {"kiwi": 5},
    }.items():
        tasks = [{"question": f"Price of {name}", "answer": p} for name, p in prices.items()]
        write_lines(f"{split}.jsonl", tasks)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    write_lines("later.jsonl", [{"history": history, "question": "Price of fig", "answer": 3}])
    Path("notes").mkdir()
    Path("notes/fruit.md").write_text("# 桃\n\n桃子七月成熟。\n", encoding="utf-8")
    save_tiny_model(Path("tiny"))


def use_everything(teacher):
    def load(*settings):
        return reactune.load_config("reactune.yaml", [f"teacher.base_url={teacher.url}", *settings])

    reactune.run(load())
    reactune.collect(load("tasks.train=later.jsonl"), "with-history.jsonl")
    with reactune.gateway(load("gateway.port=0", "gateway.shutdown_s=1")) as gateway:
        reactune.ask(load(f"teacher.base_url={gateway.base_url}"), "Price of fig")
        reply = httpx2.post(f"{gateway.base_url}/chat/completions", json=CHAT, trust_env=False)
        label = {"response_id": reply.json()["id"], "success": False}
        httpx2.post(gateway.base_url.removesuffix("v1") + "feedback", json=label, trust_env=False)
        reactune.switch("shadow", models=["runs/fruit/model"], url=gateway.base_url)
    ReplyCache(load().cache, Path("runs/fruit/cache.sqlite")).put("frozen", CHAT, {"content": "9"})
    reactune.index(load("knowledge.folder=notes", "knowledge.model=null"))

    write_runs("log.jsonl", [fruit_run(outcome="unverified"), fruit_run("yam", outcome="failure")])
    Path("log.jsonl").write_text(Path("log.jsonl").read_text() + "{oops\n")
    reactune.import_logs(["log.jsonl"], "imported.jsonl")
    teacher.script = [json.dumps({"why": "It looked.", "verdict": "success"})]
    judging = reactune.load_config(None, [f"judge.base_url={teacher.url}", "judge.model=judge"])
    reactune.curate("imported.jsonl", "kept.jsonl", judging)


def serve_customer(base_url, teacher, day, customer, fruit):
    """Plays a greeting that is voted down, a question that is voted up, and a title call."""

    def post(path, body):
        return httpx2.post(f"{base_url}/{path}", json=body, trust_env=False).json()

    def step(said, reply, vote=None):
        messages.append(said)
        teacher.script = [reply]
        answer = post("chat/completions", {"messages": messages, "tools": tools})
        messages.append(answer["choices"][0]["message"])
        if vote is not None:
            post("feedback", {"response_id": answer["id"], "success": vote})

    prompt = f"You sell fruit. Never guess.\nToday is 2026-12-0{day}.\nThe customer is {customer}."
    messages = [{"role": "system", "content": prompt}]
    tools = [{"type": "function", "function": PRICE_TOOL}]
    call = calling("price", name=fruit)
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": str(day)}
    question = {"role": "user", "content": f"Price of {fruit}"}
    step({"role": "user", "content": "Hi"}, "What now?", vote=False)
    step(question, call)
    step(result, str(day), vote=True)
    teacher.script = [f"About {fruit}"]
    post("chat/completions", {"messages": [{"role": "system", "content": "Title it."}, question]})


def record_an_application(teacher):
    """Stores a second project, whose student learns a call type with slots from a recording."""
    Path("stall").mkdir()
    os.chdir("stall")
    Path("reactune.yaml").write_text(STALL_CONFIG)
    config = reactune.load_config("reactune.yaml", [f"teacher.base_url={teacher.url}"])
    with reactune.gateway(config) as gateway:
        for day, (customer, fruit) in enumerate(CUSTOMERS.items(), 1):
            serve_customer(gateway.base_url, teacher, day, customer, fruit)
        reactune.run(config)
        name = reactune.audit(["traffic"])["call_types"][0]["name"]
        reactune.switch(
            "teacher",
            models=["runs/stall/model"],
            call_types={name: "shadow"},
            url=gateway.base_url,
        )
    os.chdir("..")


def train_a_terse_student():
    """Stores a third project, whose student is terse and has learnt where its values come from."""
    Path("terse").mkdir()
    os.chdir("terse")
    Path("reactune.yaml").write_text(TERSE_CONFIG)
    names = [f"{start}{end}" for start in ("ka", "lo", "mi", "nu", "po") for end in "bcdfgh"]
    write_runs("log.jsonl", [fruit_run(name, str(n)) for n, name in enumerate(names)])
    reactune.run(reactune.load_config("reactune.yaml"))
    os.chdir("..")


def review_a_trial():
    """Stores a fourth project: an automatic promotion that is in its canary, and its review."""
    Path("trial/runs/run").mkdir(parents=True)
    os.chdir("trial")
    write_model("runs/run/model")
    with Provider() as teacher, Provider() as student, Provider() as judge, ExitStack() as stack:
        stall = Stall(teacher, student, stack)
        judge.reply = lambda _: '{"verdict": "success"}'
        student.reply = partial(sell, wording="That would be {}.")
        stall.start("calibrate.max_disagreement=0.9", "calibrate.thresholds=[]")
        stall.promote(mode="shadow")
        stall.shadow(6)
        with reviewing(stall.config) as page:
            while pair := page("show", view="pairs")["item"]:
                page("label", subject=pair["subject"], choice="both")
        stall.start(f"judge.base_url={judge.url}", "judge.model=judge")
        stall.promote(auto=True)
        wait_for(lambda: stall.stats()["route"]["mode"] == "canary")
        stall.talk(6, vote=is_right)
        wait_for(lambda: '"judged":6,"agreement"' in stall.http.get("/stats").text)
        with reviewing(stall.config) as page:
            item = page("show")["item"]
            reply, correction = item["runs"][0]["turns"][-1]["reply"], {"answer": "三元。"}
            page("label", subject=item["subject"], reply=reply, correction=correction)
            page("label", subject=item["subject"], mark="unsure")
            page("undo")
            page.label_all(lambda _: "good")
    os.chdir("..")


def record_compactly():
    """Stores a compact recording with one person removed, and the bodies that are left."""
    Path("compact").mkdir()
    os.chdir("compact")
    record(
        "traffic", interleave(exchanges("yam", session="gone"), exchanges("桃"), exchanges("fig"))
    )
    reactune.forget("traffic", sessions=["gone"])
    write_lines(Path("bodies.txt"), interleave(exchanges("桃"), exchanges("fig")))
    os.chdir("..")


def main(target):
    with tempfile.TemporaryDirectory() as scratch, Provider() as teacher:
        os.chdir(scratch)
        write_project()
        use_everything(teacher)
        record_an_application(teacher)
        train_a_terse_student()
        review_a_trial()
        record_compactly()
        for path in Path().rglob("*.sqlite"):
            with closing(sqlite3.connect(path)) as database:
                database.executescript("pragma wal_checkpoint(truncate)")
        shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(*LEFT_OUT))
    for path in target.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(scratch.encode(), b"/srv/fruit"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
