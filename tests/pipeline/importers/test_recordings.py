"""Recordings at size: compact files, several folders, and a graph that does not fit in memory."""

import gzip
import json
import os
import stat
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.importers.rebuilding import index, storage
from reactune.importers.rebuilding.growing import GrowingRequests
from reactune.importers.rebuilding.sharing import SharedParts
from reactune_serve.gateway.compacting import Compactor, name_of
from reactune_serve.gateway.recording import Recorder, delete_old_days
from support import read_lines
from traffic import PROMPT, day_of, exchanges, interleave, record

NAMES = [f"fruit{n}" for n in range(12)]


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def traffic(steps=4):
    return interleave(*(exchanges(name, steps) for name in NAMES))


def imported(*sources):
    Path("runs.jsonl").unlink(missing_ok=True)
    imported.counts = reactune.import_logs(sources, "runs.jsonl")
    runs = reactune.read_trajectories("runs.jsonl")
    return [(r.question, len(r.calls), r.answer, [s.masked for s in r.steps]) for r in runs]


def whole(steps=4):
    return [(f"What does {n} cost?", steps - 1, f"{n} costs 3.", [None] * steps) for n in NAMES]


def test_repeats_are_stored_once_and_every_byte_comes_back():
    sent = traffic(8)
    record("compact", sent)
    record("plain", sent, compact=False)
    text = day_of("compact").read_text()
    assert (text.count("Rule 7:"), text.count("call-fruit3-0")) == (1, 3)
    assert len(text) < day_of("plain").stat().st_size / 4
    for folder in ("compact", "plain"):
        bodies = [(r["request"], r["response"]) for r in reactune.read_recording(folder)]
        assert bodies == [(fields["request"], fields["response"]) for fields in sent]
        assert imported(folder) == whole(8)


def test_a_time_in_the_prompt_does_not_store_the_history_again():
    sent = list(exchanges("fig", 30))
    for number, fields in enumerate(sent):
        fields["request"] = fields["request"].replace("Rule 0:", f"It is 10:{number * 7}. Rule 0:")
    record("traffic", sent)
    lengths = [len(line) for line in day_of("traffic").read_text().splitlines()]
    assert lengths[-1] < len(sent[-1]["request"]) / 6
    assert [r["request"] for r in reactune.read_recording("traffic")] == [
        f["request"] for f in sent
    ]


PIECES = ["a" * 70, "b" * 200, "桃" * 90, "}", "}]", "},", "\\n", "x", "c" * 5000]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=14), max_size=8))
def test_any_bodies_come_back_from_their_parts(bodies):
    compactor, texts = Compactor(), {}
    for body in map("".join, bodies):
        pieces = []
        for part in compactor.compact(body):
            if isinstance(part, str):
                texts[name_of(part)] = part
                pieces.append(part)
            else:
                name, start, length = [*part, 0, len(body)][:3]
                pieces.append(texts[name][start : start + length])
        assert "".join(pieces) == body


def test_a_key_is_hidden_even_where_a_body_is_cut():
    key = "sk-test-0123456789"
    recorder = Recorder(Path("traffic"), pytest.fail)
    for fields in exchanges("fig", question=f"Use {key} for figs."):
        recorder.write("exchange", fields, [key])
    assert "0123456789" not in day_of("traffic").read_text()
    assert all("Use [key] for" in each["request"] for each in reactune.read_recording("traffic"))


def test_a_day_may_be_gzipped_joined_to_another_or_saved_with_crlf():
    record("a", traffic())
    record("b", exchanges("yam"))
    text = day_of("a").read_bytes()
    Path("all.jsonl").write_bytes((text + day_of("b").read_bytes()).replace(b"\n", b"\r\n"))
    assert imported("all.jsonl")[:-1] == whole()
    Path(f"{day_of('a')}.gz").write_bytes(gzip.compress(text))
    min(Path("a").glob("*.jsonl")).unlink()
    assert imported("a") == whole()


def test_a_removed_line_costs_only_the_records_that_repeat_it():
    record("traffic", [*exchanges("fig"), *exchanges("yam"), *exchanges("kiwi")])
    lines = day_of("traffic").read_text().splitlines(keepends=True)
    day_of("traffic").write_text("".join(lines[:4] + lines[5:]))
    assert [run[2] for run in imported("traffic")] == ["fig costs 3.", None, "kiwi costs 3."]
    causes = {reject["cause"] for reject in read_lines("runs.jsonl.rejects.jsonl")}
    assert causes == {"it repeats text from a line that was changed or removed"}


def test_a_file_that_was_emptied_is_not_referred_to():
    (recorder,) = record("traffic", exchanges("fig"))
    os.truncate(day_of("traffic"), 0)
    for fields in exchanges("yam"):
        recorder.write("exchange", fields)
    assert [run[1:3] for run in imported("traffic")] == [(2, "yam costs 3.")]


@pytest.mark.parametrize("sources", [["lb"], ["lb/b", "lb/a"], ["lb/*/traffic-*.jsonl"]])
def test_the_folders_of_several_gateways_give_whole_runs(sources):
    sent = [fields for name in NAMES for fields in exchanges(name, 4)]
    first, _ = record(["lb/a", "lb/b"], sent)
    first.write("feedback", {"response_id": "reply-fruit0-3", "outcome": "success"})
    assert imported(*sources) == whole()
    assert imported.counts["successful"] == 1


def test_one_compact_day_dealt_into_two_folders_gives_whole_runs():
    record("one", [fields for name in NAMES for fields in exchanges(name, 4)])
    lines = day_of("one").read_text().splitlines(keepends=True)
    for number, folder in enumerate(map(Path, "ab")):
        folder.mkdir()
        (folder / day_of("one").name).write_text("".join(lines[number::2]))
    assert imported("a", "b") == whole()


def test_runs_are_whole_when_the_graph_does_not_fit_in_memory(monkeypatch):
    record("traffic", traffic())
    imported("traffic")
    expected = Path("runs.jsonl").read_text()
    monkeypatch.setattr(index, "MAX_GROUPS_IN_MEMORY", 2)
    monkeypatch.setattr(storage, "_MAX_RECENT_CHARACTERS", 10_000)
    assert imported("traffic") == whole()
    assert Path("runs.jsonl").read_text() == expected


def test_only_days_past_the_retention_period_are_deleted():
    def day(days_ago, suffix=""):
        date = time.strftime("%Y-%m-%d", time.gmtime(time.time() - days_ago * 86_400))
        path = Path(f"traffic-{date}.jsonl{suffix}")
        path.touch()
        return path

    kept = {day(0), day(7), day(30, ".notes")}
    old = [day(9, ".gz"), day(8)]
    assert delete_old_days(Path(), 7) == old
    assert set(Path().iterdir()) == kept


def test_whatever_holds_users_text_is_private():
    log = {"success": True, "messages": json.loads(next(exchanges("fig"))["request"])["messages"]}
    log["messages"].append({"role": "assistant", "content": PROMPT[:20]})
    Path("log.txt").write_text(json.dumps(log) + "\n{broken\n")
    judged = reactune.load_config(None, ["judge.base_url=http://127.0.0.1:1/v1", "judge.model=m"])
    mask = os.umask(0o022)
    try:
        reactune.import_logs(["log.txt"], "out/runs.jsonl")
        reactune.label("out/runs.jsonl", "out/labelled.jsonl", judged)
        reactune.curate("out/labelled.jsonl", "out/kept.jsonl")
        reactune.format_runs("out/kept.jsonl", "out/examples.jsonl")
    finally:
        os.umask(mask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()}
    assert len(modes) >= 8 and set(modes.values()) == {0o600}, modes


def test_workers_build_the_same_runs():
    sent = traffic()
    record("traffic", sent)
    recorder = Recorder(Path("traffic"), pytest.fail)
    recorder.write(
        "feedback", {"response_id": json.loads(sent[-1]["response"])["id"], "outcome": "success"}
    )
    recorder.close()
    for workers in (1, 2):
        config = reactune.load_config(None, [f"data.workers={workers}"])
        counts = reactune.import_logs(["traffic"], f"runs{workers}.jsonl", config)
        assert counts["successful"] == 1
    assert Path("runs1.jsonl").read_bytes() == Path("runs2.jsonl").read_bytes()


TRICKY = [{"a": 1}, {"a": '}], "model": "},'}, {"b": [{"c": 1}], "model": 2}, {"d": [{}, {}]}]


@given(
    st.permutations(["messages", "model", "tools"]),
    st.sampled_from([(",", ":"), (", ", ": ")]),
    st.lists(
        st.tuples(st.sampled_from(["messages", "tools"]), st.sampled_from(TRICKY)), max_size=8
    ),
)
def test_a_request_that_grew_is_what_a_full_parse_gives(keys, separators, additions):
    growing = GrowingRequests(SharedParts())
    body = {key: "m" if key == "model" else [{"a": 0}] for key in keys}
    for key, item in [("messages", {}), ("messages", {"a": 2}), *additions]:
        body[key].append(item)
        text = json.dumps(body, separators=separators)
        grown = growing.parse(text)
        assert grown == body if item == {"a": 2} else grown in (None, body)
        if not grown:
            growing.add(text, json.loads(text))
