import json
import shutil
import threading
from pathlib import Path

import pytest

import reactune
from reactune.llm.cache import ReplyCache
from reactune.store.labels import Correction, Label, LabelFile, reply_keys
from reactune.store.manifest import file_hash
from support import ROOT, cli, refusal
from traffic import day_of, exchanges, interleave, record

ANN = "Ann.Lee@corp.com"


@pytest.fixture(autouse=True)
def made(tmp_path, monkeypatch):
    """Records three people, and makes runs and examples. Ann's words are the first to be stored."""
    monkeypatch.chdir(tmp_path)
    (recorder,) = record(
        "traffic",
        interleave(
            exchanges("durian", question=f"I am {ANN}, 李安. What does durian cost?", session="s1"),
            exchanges(
                "fig",
                question="I am jo.ann.lee@corp.com, or ann.lee@corp.com.au. And figs?",
                session="s2",
            ),
            exchanges("yam"),
        ),
    )
    for name in ("durian", "fig", "yam"):
        recorder.write("feedback", {"response_id": f"reply-{name}-2", "outcome": "success"})
    recorder.write("shadow", {"response_id": "reply-durian-0", "student_reply": "durian?"})
    reactune.import_logs(["traffic"], "runs.jsonl")
    reactune.curate("runs.jsonl", "kept.jsonl")
    reactune.format_runs("kept.jsonl", "examples.jsonl")
    return recorder


def files_with(text):
    return sorted(
        str(p) for p in Path().rglob("*") if p.is_file() and text.encode() in p.read_bytes()
    )


def run_ids():
    return {run.answer: run.id for run in reactune.read_trajectories("runs.jsonl")}


def model(path, examples_hash="", ids=None, weights="w", parent=None):
    frozen = ROOT / "tests" / "frozen" / "0.1" / "runs" / "fruit" / "model" / "reactune.json"
    manifest = json.loads(frozen.read_text()) | {"weights_hash": weights}
    manifest["recipe"] |= {"data": {"examples": examples_hash}, "parent": parent}
    Path(path).mkdir(parents=True)
    Path(path, "reactune.json").write_text(json.dumps(manifest))
    if ids is not None:
        Path(path, "trained-ids.json").write_text(json.dumps({"version": 1, "ids": ids}))


@pytest.mark.parametrize(
    "who",
    [{"sessions": ["s1"]}, {"texts": [ANN.lower()]}, {"texts": ["李安"]}, {"texts": "durian 1"}],
)
def test_a_conversation_goes_from_every_file_and_the_others_stay_whole(who):
    before = run_ids()
    assert len(files_with("durian")) >= 4
    result = reactune.forget("traffic", **who)
    assert (result["conversations"], result["records"]) == (1, 5)
    assert files_with("durian") == files_with(ANN) == []
    assert len(Path("examples.jsonl").read_text().splitlines()) == 2
    counts = reactune.import_logs(["traffic"], "runs.jsonl")
    assert counts == {"trajectories": 2, "calls": 4, "successful": 2, "skipped": 0}
    assert run_ids() == {answer: id for answer, id in before.items() if "durian" not in answer}


def test_the_models_that_learnt_it_are_named():
    ids = run_ids()
    model("runs/by-hash", file_hash(Path("examples.jsonl")), weights="a")
    model("runs/by-id", ids=[ids["durian costs 3."]], weights="b")
    model("runs/child", ids=[], weights="c", parent="a")
    model("runs/clean", ids=[ids["fig costs 3."]], weights="d")
    model("runs/old", weights="e")
    printed = cli("forget", "traffic", "--session", "s1").stdout.splitlines()
    named = [line.split()[0] for line in printed if "was trained on them" in line]
    assert named == ["runs/by-hash", "runs/by-id", "runs/child"]
    assert printed[0] == "Removed 1 conversations, in 5 records."
    assert printed[-1].startswith("runs/old does not list its runs")


def test_corrections_caches_and_exports_are_covered_and_other_files_are_left():
    (run,) = (r for r in reactune.read_trajectories("runs.jsonl") if "durian" in r.question)
    labels = LabelFile(Path("review-labels.jsonl"))
    labels.add(Label(kind="conversation", subject="other", mark="good"))
    labels.add(
        Label(kind="reply", subject=reply_keys(run)[-1], correction=Correction(answer="榴莲"))
    )
    labels.add(Label(kind="undo"))
    cache = ReplyCache(reactune.Config().cache, Path("traffic/cache.sqlite"))
    asked = {"messages": [{"role": "user", "content": "Hi"}], "tools": []}
    cache.put("m", asked, {"role": "assistant", "content": "榴莲"})
    reactune.export("kept.jsonl", "openai.jsonl", "openai")
    Path("mine.jsonl").write_text(json.dumps({"version": 1, "session": "s1", "text": ANN}))
    result = reactune.forget("traffic", sessions=["s1"], texts=[ANN])
    assert files_with("榴莲") == [] and files_with(ANN) == ["mine.jsonl"]
    assert [label.subject for label in LabelFile(labels.path).history] == ["other"]
    assert [Path(path).name for path in result["stale_exports"]] == ["openai.jsonl"]


def test_an_address_in_a_url_is_found_and_a_token_count_is_not(made):
    fields = next(exchanges("lime", 1, question="See /find?who=bo%40corp.com"))
    made.write("exchange", fields | {"response": fields["response"][:-1] + ', "created": 4471}'})
    assert reactune.forget("traffic", texts=["4471"])["records"] == 0
    assert reactune.forget("traffic", texts=["bo@corp.com"])["records"] == 1


def test_a_dry_run_changes_nothing():
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert reactune.forget("traffic", sessions=["s1"], dry_run=True)["conversations"] == 1
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_gateway_that_keeps_recording_loses_nothing(made):
    later = [fields for number in range(60) for fields in exchanges(f"pear{number}")]
    writer = threading.Thread(target=lambda: [made.write("exchange", fields) for fields in later])
    writer.start()
    reactune.forget("traffic", sessions=["s1"])
    writer.join()
    made.write("exchange", next(exchanges("last")))
    requests = [r["request"] for r in reactune.read_recording("traffic") if "request" in r]
    assert requests[6:-1] == [fields["request"] for fields in later]
    assert "durian" not in day_of("traffic").read_text()


def test_a_conversation_in_two_gateways_folders_and_a_broken_line():
    shutil.rmtree("traffic")
    record(["lb/a", "lb/b"], [*exchanges("kiwi", 4), *exchanges("lime")])
    with day_of("lb/a").open("a") as file:
        file.write('{"version":1,"kind":"exchange","request":"kiwi 2 cost')
    assert reactune.forget("lb", texts=["kiwi 2"])["records"] == 4
    assert files_with("kiwi") == [] and files_with("lime")


def test_a_text_of_the_prompt_is_refused(made):
    for number in range(10):
        made.write("exchange", next(exchanges(f"pear{number}")))
    assert "13 of 13 conversations" in refusal("forget", "traffic", "--text", "never guess")
    assert files_with("durian")
    with pytest.raises(reactune.InputError, match="--session ID or --text"):
        reactune.forget("traffic")
    with pytest.raises(reactune.InputError, match="is no recording"):
        reactune.forget("runs.jsonl", sessions=["s1"])
