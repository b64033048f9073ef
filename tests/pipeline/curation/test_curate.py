import pytest

from reactune import InputError, curate, load_config, read_trajectories
from reactune.core.trajectory import Malformed, Step
from reactune.curation.split import hold_out_logged_runs
from support import cli_json, fruit_run, read_lines, refusal, write_lines, write_runs


def test_each_dropped_run_has_its_reason(tmp_path):
    stumbling = fruit_run("lime")
    stumbling.turns[1:] = [Step(malformed=Malformed(cause="empty", detail=""))]
    runs = [
        fruit_run("fig", outcome="failure", id="failed"),
        fruit_run("fig"),
        fruit_run("fig", id="again"),
        fruit_run("yam", outcome="unverified"),
        fruit_run("nut", outcome=None),
        stumbling,
        fruit_run("kiwi"),
        fruit_run("date", group="palms"),
        fruit_run("plum"),
    ]
    test = write_lines(
        tmp_path / "test.jsonl", [{"question": " PRICE of kiwi？", "group": "palms"}]
    )
    source, output = write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "kept.jsonl"
    counts = cli_json("curate", source, "-o", output, "--set", f"tasks.test={test}")
    assert [run.id for run in read_trajectories(output)] == ["fig", "plum"]
    assert {r["id"]: r["reason"] for r in read_lines(tmp_path / "kept.jsonl.rejects.jsonl")} == {
        "failed": "failure",
        "again": "duplicate",
        "yam": "unverified",
        "nut": "infrastructure_error",
        "lime": "malformed_step",
        "kiwi": "test_overlap",
        "date": "test_overlap",
    }
    assert (counts["kept"], counts["dropped"]["test_overlap"]) == (2, 2)


def test_no_successes_is_one_message_and_loses_nothing(tmp_path):
    source = write_runs(tmp_path / "runs.jsonl", [fruit_run(outcome="failure")])
    output = write_runs(tmp_path / "kept.jsonl", [fruit_run("earlier")])
    before = source.read_bytes(), output.read_bytes()
    assert "no successful run to train on (1 failure)" in refusal("curate", source, "-o", output)
    assert (source.read_bytes(), output.read_bytes()) == before


def test_unverified_runs_are_kept_only_on_request(tmp_path):
    source = write_runs(
        tmp_path / "runs.jsonl", [fruit_run(f, outcome="unverified") for f in "abc"]
    )
    with pytest.raises(InputError, match="keep_unverified"):
        curate(source, tmp_path / "kept.jsonl")
    config = load_config(None, ["curate.keep_unverified=true", "curate.max_runs=2"])
    assert curate(source, tmp_path / "kept.jsonl", config)["dropped"] == {"over_max_runs": 1}


def test_a_rerun_is_skipped_until_the_input_or_output_changes(tmp_path):
    source, output = write_runs(tmp_path / "runs.jsonl", [fruit_run()]), tmp_path / "kept.jsonl"
    curate(source, output)
    written = output.stat().st_mtime_ns
    assert (curate(source, output)["kept"], output.stat().st_mtime_ns) == (1, written)
    output.write_text("")
    curate(source, output)
    assert len(read_lines(output)) == 1
    write_runs(source, [fruit_run(), fruit_run("plum")])
    assert curate(source, output)["kept"] == 2


def test_logs_are_split_by_question_whatever_their_order(tmp_path):
    runs = [fruit_run(f"fruit {i % 20}", id=str(i)) for i in range(40)]

    def questions(runs):
        splits = hold_out_logged_runs(write_runs(tmp_path / "runs.jsonl", runs), 3, False)
        return [{run.question for run in splits[name]} for name in ("test", "dev")]

    test, dev = questions(runs)
    assert (len(test), len(dev), test & dev) == (3, 3, set())
    assert questions(runs[::-1]) == [test, dev]


def test_a_filter_that_leaves_nothing_says_how_to_turn_it_off(tmp_path):
    run = fruit_run()
    run.steps[0].masked, run.steps[-1].answer = "voted_down", "4711"
    runs = write_runs(tmp_path / "runs.jsonl", [run])
    with pytest.raises(InputError, match=r"set curate\.skip=unsupported_answer\."):
        curate(runs, tmp_path / "kept.jsonl", load_config(None, ["curate.warn=[]"]))
    config = load_config(None, ["curate.warn=[]", "curate.skip=unsupported_answer"])
    assert curate(runs, tmp_path / "kept.jsonl", config)["kept"] == 1


def test_a_deleted_output_is_written_again(tmp_path, capsys):
    runs, kept = write_runs(tmp_path / "runs.jsonl", [fruit_run()]), tmp_path / "kept.jsonl"
    assert curate(runs, kept) == curate(runs, kept)
    assert "Delete it to have it written again" in capsys.readouterr().err
    kept.unlink()
    curate(runs, kept)
    assert len(read_lines(kept)) == 1
