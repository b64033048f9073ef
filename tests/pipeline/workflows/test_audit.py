"""The audit, and what the gateway then does with the shop's traffic. The teacher is a script."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import reactune
from reactune.config.workdir import Workdir
from reactune.examples.shop.agent import play
from reactune.examples.shop.customers import make_conversation
from reactune.examples.shop.teacher import complete
from reactune.serving.students import TunedStudent
from reactune.store.manifest import written_summary
from reactune.workflows.run import prepare_examples
from reactune_serve.gateway.cascade import Cascade, EscalationError
from reactune_serve.model.folder import MANIFEST, TEMPLATE, ModelFolder
from reactune_serve.model.manifest import Manifest
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.replies import Reply
from support import cli, cli_json, read_lines, refusal, write_lines

AGENT, TITLE = "answer-customer-chats", "name-support-chat"
ADDRESS = "support@pedalpannier.example"


def exchanges(numbers, labelled=("agent",), **fields):
    records = []

    def model(kind, request):
        body = json.loads(json.dumps({"model": "gpt-4o", **request}))
        reply = complete(body)
        records.append({"request": body | fields, "response": reply})
        if kind in labelled:
            records[-1]["outcome"] = "success"
        return reply

    for number in numbers:
        play(make_conversation(number), model)
    return records


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_student(records, *settings):
    """Do all that `run` does before it trains, and write the manifest that training would."""
    write_lines("log.jsonl", records)
    write_lines("test.jsonl", [{"question": "Is it in stock?", "answer": "no"}])
    given = ["logs.files=log.jsonl", "tasks.test=test.jsonl", "eval.command=true", *settings]
    config = reactune.load_config(None, given)
    work = Workdir(config)
    prepare_examples(config, work)
    agent = written_summary(work.examples)["agent"]
    work.model.mkdir()
    manifest = Manifest(base_model="base", weights_hash="a" * 12, rank=8, agent=agent)
    (work.model / MANIFEST).write_text(manifest.model_dump_json())
    (work.model / TEMPLATE).write_text("<tool_call>")
    student = TunedStudent(ModelFolder.open(work.model), config.gateway, config.serve, "react")
    return work, Cascade([student], config.gateway)


def offered(cascade, body):
    try:
        return cascade.prepare(CHAT, body).call_type
    except EscalationError as error:
        return error.reason


def test_the_shop_has_two_call_types_and_each_obstacle_has_a_count():
    picture = {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}
    records = [*exchanges(range(24)), *(sampled := exchanges(range(24, 27), n=2))]
    write_lines("log.jsonl", [*records, {"request": picture, "response": records[0]["response"]}])
    result = cli_json("audit", "log.jsonl")
    agent, title = result["call_types"]
    assert (agent["name"], title["name"], title["requests"]) == (AGENT, TITLE, 27)
    assert (result["requests"], result["servable"]) == (
        len(records) + 1,
        len(records) - len(sampled),
    )
    assert (title["reasons"], title["static_share"], title["labelled"]) == ({"n": 3}, 1, 0)
    assert 0.9 < agent["static_share"] < 1
    assert agent["successful"] == 27
    usages = [record["response"]["usage"] for record in records]
    list_price = sum(2.5 * u["prompt_tokens"] + 10 * u["completion_tokens"] for u in usages) / 1e6
    assert agent["usd"] + title["usd"] == pytest.approx(list_price, abs=1e-5)
    assert result["other"]["reasons"] == {"the request holds an image, a sound or a file": 1}
    assert any(step.startswith(f"{TITLE}: no run is labelled") for step in result["next"])


def test_the_audit_loads_no_torch_and_keeps_a_corrected_file():
    write_lines("log.jsonl", exchanges(range(6)))
    code = "import reactune, sys; reactune.audit(['log.jsonl']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert "reactune run" in cli("audit", "log.jsonl", "-o", "types.yaml").stdout
    assert "Today is {{date}}." in Path("types.yaml").read_text()
    assert "exists" in refusal("audit", "log.jsonl", "-o", "types.yaml")

    Path("types.yaml").write_text(Path("types.yaml").read_text().replace("45 days", "30 days"))
    result = cli_json("audit", "log.jsonl", "--set", "format.call_types=types.yaml")
    assert result["servable"] == 6
    assert list(result["other"]["reasons"]) == ["prompt_changed"]


def test_tau_bench_is_one_call_type(shared):
    (call_type,) = reactune.audit([shared / "logs" / "tau-bench"])["call_types"]
    assert call_type["servable"] == call_type["requests"] > 2000
    assert (call_type["labelled"], call_type["successful"], call_type["usd"]) == (200, 84, None)


def test_a_student_is_sent_what_it_was_trained_on_and_never_a_type_that_it_did_not_learn():
    recorded = exchanges(range(60))
    work, cascade = prepare_student(recorded, "format.results=used", "redact.kinds=[]")
    rows = read_lines(work.examples)
    assert "Never change an order" not in str(rows)
    trained = set()
    for row in rows:
        messages = [{k: v for k, v in m.items() if k != "weight"} for m in row["messages"]]
        trained |= {json.dumps(messages[:end]) for end in range(len(messages))}
    for record in recorded[:20]:
        if "tools" in record["request"]:
            sent = cascade.prepare(CHAT, record["request"]).request
            assert json.dumps(sent["messages"]) in trained
            assert "structured_outputs" in sent

    later = exchanges(range(700, 720))
    for record in later:
        wanted = AGENT if "tools" in record["request"] else "teachers_call_type"
        assert offered(cascade, record["request"]) == wanted
    write_lines("later.jsonl", later)
    agent, title = reactune.audit(["later.jsonl"], model=work.model)["call_types"]
    assert (agent["reasons"], title["reasons"]) == ({}, {"teachers_call_type": 20})


def test_one_student_learns_both_call_types_and_can_tell_them_apart():
    _, cascade = prepare_student(exchanges(range(30), labelled=("agent", "title")))
    title = next(r["request"] for r in exchanges([700]) if "tools" not in r["request"])
    prepared = cascade.prepare(CHAT, title)
    assert (prepared.call_type, prepared.request["messages"][0]["content"]) == (TITLE, TITLE)


def test_a_redacted_address_in_the_rules_is_matched_and_given_back():
    work, cascade = prepare_student(exchanges(range(30)))
    stored = (work.model / MANIFEST).read_text()
    assert ADDRESS not in stored + work.call_types.read_text() + work.examples.read_text()
    stand_in = stored.partition("give the address ")[2].partition(". ")[0]

    body = exchanges([700])[0]["request"]
    edited = json.loads(json.dumps(body).replace(ADDRESS, "refunds@pedalpannier.example"))
    assert [offered(cascade, each) for each in (edited, body, edited)] == [
        "prompt_changed",
        AGENT,
        "prompt_changed",
    ]
    answer = json.dumps({"message": f"Write to {stand_in}.", "status": "done"})
    check = cascade.prepare(CHAT, body).check(Reply({"role": "assistant", "content": answer}))
    assert ADDRESS in check.message["content"]


def test_run_stops_before_it_trains_a_student_that_would_get_nothing():
    with pytest.raises(reactune.InputError, match=r"Not trained.* 0 of \d+ .*`logprobs`"):
        prepare_student(exchanges(range(8), logprobs=True))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Rules:", "Rules for key sk-proj-abcdefghijklmnopqrstuvwxyz0123456789ABCD:"),
        ("Rules:", "Rules, or ring +43 512 345 678:"),
        ("What the customer will read.", "Such as: write to help@shop.example"),
        ("Read the order with", "Write to boss@shop.example. Read the order with"),
    ],
)
def test_matching_survives_redaction(old, new):
    def edited(numbers):
        text = json.dumps(exchanges(numbers))
        assert old in text
        return json.loads(text.replace(old, new))

    work, cascade = prepare_student(edited(range(12)), "format.prompt=drop")
    assert new not in (work.model / MANIFEST).read_text()
    assert offered(cascade, edited([3])[0]["request"]) == AGENT


def test_each_log_is_read_in_its_own_form_and_the_advice_fits_it():
    chats = []
    for number in range(6):
        last = [record for record in exchanges([number]) if "tools" in record["request"]][-1]
        messages = [*last["request"]["messages"], last["response"]["choices"][0]["message"]]
        chats.append({"messages": messages, "tools": last["request"]["tools"], "success": True})
    write_lines("whole.jsonl", chats)
    write_lines("recorded.jsonl", exchanges(range(6, 12)))
    result = reactune.audit(["recorded.jsonl", "whole.jsonl"])
    assert result["servable"] == result["requests"]
    assert "format.dialect=tools" in reactune.audit(["whole.jsonl"])["next"][-1]
