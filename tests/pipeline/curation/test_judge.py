import json

import pytest

from reactune import curate, load_config, read_trajectories
from reactune.core.json_values import fingerprint
from reactune.evaluation.traffic.opinions import judge_key
from support import fruit_run, read_lines, write_lines, write_runs

VERDICTS = {"fig": "success", "yam": "failure", "nut": "unsure"}
COPIED = '{"why": "one sentence", "verdict": "success", "failure" or "unsure"}'


@pytest.fixture
def judge(teacher, tmp_path):
    def reply(body):
        run = json.loads(body["messages"][1]["content"])
        return json.dumps({"why": "…", "verdict": VERDICTS[run["turns"][0]["user"][9:12]]})

    def run(*settings):
        config = load_config(
            None, [f"judge.base_url={teacher.url}", "judge.concurrency=1", *settings]
        )
        return curate(tmp_path / "runs.jsonl", tmp_path / "kept.jsonl", config)

    teacher.reply = reply
    runs = [fruit_run(f"{name} for ann@corp.com", outcome="unverified") for name in VERDICTS]
    write_runs(tmp_path / "runs.jsonl", [*runs, fruit_run("plum")])
    return run


def test_only_unverified_runs_are_asked_about_once_and_redacted(judge, teacher, tmp_path):
    for _ in range(2):
        assert judge()["dropped"] == {"failure": 1, "unverified": 1}
    assert len(teacher.requests) == 3 and "ann@corp" not in str(teacher.requests)
    assert [run.judge for run in read_trajectories(tmp_path / "kept.jsonl")] == ["paid", None]
    judge("judge.criteria=It is polite.")
    assert len(teacher.requests) == 6


def test_long_results_are_cut_for_the_judge_alone_and_after_redaction(judge, teacher, tmp_path):
    results = {"fig": "Ask annabel@corp.com for the price.", "yam": "3"}
    runs = [fruit_run(name, result, outcome="unverified") for name, result in results.items()]
    write_runs(tmp_path / "runs.jsonl", runs)
    judge("judge.result_chars=14")
    cases = [json.loads(request["messages"][1]["content"]) for request in teacher.requests]
    cut, whole = (case["turns"][1]["observation"] for case in cases)
    assert (cut[:4], cut[14:], whole) == ("Ask ", "[the rest is not shown]", "3")
    assert "annabel" not in cut
    (kept,) = read_trajectories(tmp_path / "kept.jsonl")
    assert kept.steps[0].calls[0].observation.endswith("for the price.")


def test_a_judge_that_sees_less_is_another_judge():
    judge = ["judge.base_url=http://127.0.0.1/v1", "judge.model=m", "judge.criteria=c"]
    assert judge_key(load_config(None, judge).judge) == fingerprint(["m", "c"])
    cutting = load_config(None, [*judge, "judge.result_chars=9"])
    assert judge_key(cutting.judge) != fingerprint(["m", "c"])


def test_the_budget_stops_it_and_a_second_command_goes_on(judge, teacher):
    assert judge("judge.max_tokens=1300")["dropped"] == {"unverified": 2}
    assert len(teacher.requests) == 1
    assert judge()["dropped"] == {"failure": 1, "unverified": 1} and len(teacher.requests) == 3


@pytest.mark.parametrize("reply", ["Great success!", COPIED, COPIED.replace(" or ", ": ")])
def test_an_unreadable_verdict_is_no_success_and_is_not_cached(judge, teacher, reply):
    teacher.script = [reply, reply]
    assert judge()["kept"] == 1
    assert judge()["kept"] == 2


def test_after_an_unreadable_verdict_one_word_will_do(judge, teacher):
    teacher.script = [COPIED, "**Failure.**"]
    assert judge("judge.reply_tokens=40")["dropped"] == {"failure": 2, "unverified": 1}
    assert {request["max_tokens"] for request in teacher.requests} == {40}
    first, second = (request["messages"] for request in teacher.requests[:2])
    assert second[:-1] == [*first, {"role": "assistant", "content": COPIED}]


def test_repeated_choices_in_an_older_cache_are_asked_about_again(judge, teacher, tmp_path):
    judge()
    first, *others = read_lines(tmp_path / "judge-cache.jsonl")
    write_lines(tmp_path / "judge-cache.jsonl", [first | {"reply": COPIED}, *others])
    judge()
    assert teacher.requests[3:] == teacher.requests[:1]
