"""Real clients hold streamed conversations with one trained student, and across escalations.

Each client is recorded in front of a scripted teacher. One tiny model then learns all of those
conversations by heart, without their prompts. The Java client needs `REACTUNE_TEST_JAVA=1`.
"""

import json
import os
import re
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from functools import partial
from itertools import product

import pytest

import reactune
import sdk_agents
from provider import Provider, Raw, calling, event, recorded
from sdk_agents import Visit
from support import ROOT, read_lines
from tiny import random_model, real_template, tiny_tokenizer

GOODS = {
    "agents_sdk": ("fig", "3"),
    "pydantic_agent": ("plum", "7"),
    "langgraph": ("kiwi", "5"),
    "anthropic_sdk": ("lime", "4"),
    "azure": ("pear", "9"),
    "java_sdk": ("yuzu", "6"),
}
# Each has a date, a customer, a second turn and a number of failed look-ups. The last two differ
# because curation drops a run that repeats another with only a new date and name.
RECORDED_VISITS = [
    ("2031-03-02", "Ann Lee", "Buy it", 0),
    ("2031-04-15", "Bob Ray", "Buy it", 1),
    ("2031-05-27", "Cy Diaz", "One, please", 0),
    ("2031-06-08", "Eve Kim", "One, please", 1),
]
# The date and the customer are new, but their parts are not: a tiny model knows no other words.
LATER_VISIT = ("2031-06-27", "Ann Diaz", "Buy it")
BY_STUDENT = ("student", None)


class Teacher(Provider):
    """Also streams replies in the Responses API, and keeps the ids of the items that it wrote."""

    def __init__(self):
        super().__init__()
        self.item_ids = set()
        self.reply = lambda body: (400, {"error": {"message": "The teacher was not expected."}})

    def wire(self, body, reply):
        if "input" not in body or isinstance(reply, tuple):
            return super().wire(body, reply)
        if reply["content"]:
            part = {"type": "output_text", "text": reply["content"], "annotations": []}
            item = {"type": "message", "role": "assistant", "content": [part]}
            item["id"] = f"msg_{uuid.uuid4().hex}"
        else:
            (call,) = reply["tool_calls"]
            item = {"type": "function_call", "call_id": call["id"], **call["function"]}
            item["id"] = f"fc_{uuid.uuid4().hex}"
        item["status"] = "completed"
        self.item_ids.add(item["id"])
        response = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "model": body["model"]}
        events = {
            "response.created": {"response": response | {"status": "in_progress", "output": []}},
            "response.output_item.done": {"output_index": 0, "item": item},
            "response.completed": {
                "response": response | {"status": "completed", "output": [item]}
            },
        }
        return Raw([event(type=kind, **fields) for kind, fields in events.items()])


def teachers_replies(name, failures):
    """The scripted teacher's replies in one conversation of the client `name`."""
    fruit, price = GOODS[name]

    def answer(text):
        if name == "pydantic_agent":
            return calling("final_result", text=text)
        return json.dumps({"text": text}) if name == "agents_sdk" else text

    replies = [calling("transfer_to_seller")] if name == "agents_sdk" else []
    replies += [calling("price", name=fruit) for _ in range(failures + 1)]
    return [*replies, answer(price), calling("buy", name=fruit), answer("paid")]


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    """The agents that can run here, by name."""
    found = {name: getattr(sdk_agents, name) for name in GOODS if name != "java_sdk"}
    if not why_no_java():
        found["java_sdk"] = partial(
            sdk_agents.java_sdk, build_java(tmp_path_factory.mktemp("java"))
        )
    return found


def why_no_java():
    if os.environ.get("REACTUNE_TEST_JAVA") != "1":
        return "set REACTUNE_TEST_JAVA=1 to run the Java client"
    if not shutil.which("mvn") and not os.environ.get("REACTUNE_TEST_JAVA_CLASSPATH"):
        return "the Java client needs mvn on PATH, or its SDK in REACTUNE_TEST_JAVA_CLASSPATH"
    return None


def build_java(folder):
    """Compile the Java client into `folder`, and return its class path."""
    source = ROOT / "benchmarks" / "java_client"
    libraries = os.environ.get("REACTUNE_TEST_JAVA_CLASSPATH")
    if not libraries:
        listing = folder / "libraries.txt"
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        subprocess.run(["mvn", "-B", "-q", "-f", source / "pom.xml", *goal], check=True)
        libraries = listing.read_text("utf-8").strip()
    options = ["-proc:none", "-cp", libraries, "-d", folder]
    subprocess.run(["javac", *options, source / "FruitSeller.java"], check=True)
    return f"{folder}{os.pathsep}{libraries}"


@contextmanager
def gateway(work, *settings):
    """Yield the address of a gateway, and the scripted teacher behind it."""
    with Teacher() as paid:
        settings = [f"gateway.upstream={paid.url}", "gateway.port=0", *settings]
        settings += ["serve.engine=embedded", "gateway.student_timeout_s=300"]
        with reactune.gateway(reactune.load_config(None, settings), work) as running:
            yield running.base_url.removesuffix("/v1"), paid


def save_base_model(folder, examples):
    """A random model with a token for each word. Short examples are quick and easy to learn."""
    texts = ["<tool_call></tool_call>\n<tool_response>"]
    for message in (message for example in examples for message in example["messages"]):
        calls = [call["function"] for call in message.get("tool_calls", ())]
        texts += [message["content"], *(json.dumps(call) + call["arguments"] for call in calls)]
    tokenizer = tiny_tokenizer(real_template("smollm2")).train_new_from_iterator(
        texts, vocab_size=1024, show_progress=False
    )
    model = random_model(vocab_size=len(tokenizer))
    model.model.norm.weight.data *= 3  # As in `save_tiny_model`.
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="module")
def work(tmp_path_factory, warm_start, clients):
    work = tmp_path_factory.mktemp("sdk_agents")
    with gateway(work) as (root, paid):
        for name, details in product(clients, RECORDED_VISITS):
            visit = Visit(*GOODS[name], *details)
            paid.script = teachers_replies(name, visit.failures)
            answers = clients[name](root, visit)
            assert (answers, paid.script) == ([GOODS[name][1], "paid"], [])
    settings = ["curate.keep_unverified=true", "curate.skip=near_duplicate"]
    settings += ["format.prompt=drop", f"train.model={work / 'base'}"]
    settings += ["train.chat_template=chatml-tools", "train.rank=64", "train.dev_share=0"]
    settings += ["train.epochs=120", "train.learning_rate=0.005", "train.batch_runs=5"]
    config = reactune.load_config(None, [*settings, "train.checkpoint_steps=10000"])
    reactune.import_logs([work / "traffic"], work / "runs.jsonl")
    reactune.curate(work / "runs.jsonl", work / "kept.jsonl", config)
    reactune.format_runs(work / "kept.jsonl", work / "examples.jsonl", config)
    save_base_model(work / "base", read_lines(work / "examples.jsonl"))
    reactune.train(work / "examples.jsonl", work / "model", config)
    return work


@pytest.fixture(params=GOODS)
def name(request):
    if request.param == "java_sdk" and (reason := why_no_java()):
        pytest.skip(reason)
    return request.param


@contextmanager
def cascade(work, clients, record, *settings):
    """Yield a function that holds a later conversation, and returns who took each step."""
    settings = ["gateway.mode=cascade", f"gateway.record={work / record}", *settings]
    with gateway(work, *settings) as (root, paid):

        def converse(name, teachers_reply=None, failures=0):
            paid.script = [teachers_reply] if teachers_reply else []
            paid.requests.clear()
            earlier = len(recorded(folder=work / record))
            try:
                answers = clients[name](root, Visit(*GOODS[name], *LATER_VISIT, failures))
            finally:  # Pytest shows this if the test fails.
                exchanges = recorded(folder=work / record)[earlier:]
                print([exchange.get("escalation") for exchange in exchanges])
            assert answers == [GOODS[name][1], "paid"]
            assert all(json.loads(exchange["request"])["stream"] for exchange in exchanges)
            return [
                (exchange["served_by"], exchange.get("escalation", {}).get("reason"))
                for exchange in exchanges
            ]

        yield converse, paid


@pytest.fixture(scope="module")
def trusting(work, clients):
    with cascade(work, clients, "trusting") as started:
        yield started


@pytest.fixture(scope="module")
def wary(work, clients):
    with cascade(work, clients, "wary", "gateway.risky_tools=buy") as started:
        yield started


def calls_sent_to(paid):
    """Check the teacher's one request as a provider would, and return the calls in its history."""
    (body,) = paid.requests
    calls, answered = [], []
    for item in body.get("input", ()):
        assert "id" not in item or item["id"] in paid.item_ids, "the teacher never wrote this item"
        if item.get("type") == "function_call":
            calls.append((item["call_id"], item["name"], json.loads(item["arguments"])))
        elif item.get("type") == "function_call_output":
            answered.append(item["call_id"])
    for message in body.get("messages", ()):
        for call in message.get("tool_calls") or ():
            function = call["function"]
            calls.append((call["id"], function["name"], json.loads(function["arguments"])))
        if message["role"] == "tool":
            answered.append(message["tool_call_id"])
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            assert block["type"] != "text" or block["text"], "Anthropic refuses an empty text"
            if block["type"] == "tool_use":
                calls.append((block["id"], block["name"], block["input"]))
            elif block["type"] == "tool_result":
                answered.append(block["tool_use_id"])
    assert [call_id for call_id, _, _ in calls] == answered
    assert len(set(answered)) == len(answered)
    assert all(re.fullmatch(r"[\w-]{1,40}", call_id, re.ASCII) for call_id in answered)
    assert "previous_response_id" not in body
    assert all(value in json.dumps(body) for value in ("You sell fruit.", *LATER_VISIT[:2]))
    return [(tool, arguments) for _, tool, arguments in calls]


def calls_in(replies):
    messages = [reply for reply in replies if isinstance(reply, dict)]
    functions = [call["function"] for message in messages for call in message["tool_calls"]]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_each_conversation_is_one_run_with_both_user_turns(name, work):
    question = f"Price of {GOODS[name][0]}"
    runs = [
        run for run in reactune.read_trajectories(work / "runs.jsonl") if run.question == question
    ]
    assert len(runs) == len(RECORDED_VISITS)
    for run, (_, _, order, failures) in zip(runs, RECORDED_VISITS, strict=True):
        assert list(run.user_texts) == [question, order]
        assert len(run.steps) == len(teachers_replies(name, failures))
        assert sum(call.failed for call in run.calls) == failures
        assert not run.ambiguous


def test_the_student_is_trained_on_the_slots_and_not_on_the_rules(work):
    examples = json.dumps([row["messages"] for row in read_lines(work / "examples.jsonl")])
    assert "Look up each price" not in examples
    assert all(date in examples and name in examples for date, name, *_ in RECORDED_VISITS)


def test_the_student_holds_a_whole_conversation(name, trusting):
    converse, paid = trusting
    assert converse(name) == [BY_STUDENT] * len(teachers_replies(name, 0))
    assert paid.requests == []


def test_the_teacher_takes_the_step_after_a_tool_error(name, trusting):
    converse, paid = trusting
    *before, retry, _, _, _ = teachers_replies(name, 1)
    expected = [BY_STUDENT] * len(before) + [("teacher", "after_tool_error")] + [BY_STUDENT] * 3
    assert converse(name, retry, failures=1) == expected
    assert calls_sent_to(paid) == calls_in(before)


def test_the_teacher_takes_a_risky_step_in_the_second_turn(name, wary):
    converse, paid = wary
    *before, purchase, _ = teachers_replies(name, 0)
    expected = [BY_STUDENT] * len(before) + [("teacher", "risky_tool"), BY_STUDENT]
    assert converse(name, purchase) == expected
    assert calls_sent_to(paid) == calls_in(before)
    assert "Buy it" in json.dumps(paid.requests)
