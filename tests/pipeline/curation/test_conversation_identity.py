"""Curation and splits go by the whole conversation."""

import json

import pytest

from reactune import Call, Step, Task, UserTurn, curate, load_config, read_trajectories
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.filters.support import unsupported_answer
from reactune.curation.split import hold_out_logged_runs
from support import fruit_run, write_runs


def talk(*texts, answer="Fine.", **fields):
    turns = [turn for text in texts for turn in (UserTurn(text=text), Step(answer=answer))]
    return fruit_run(" ".join(texts), turns=turns, **fields)


@pytest.mark.parametrize(
    ("held_out", "trained", "overlaps"),
    [
        (["Who wrote Hamlet?"], ["Hi", "Where is 7?", "who wrote hamlet"], True),
        (["Where is 7?", "Who wrote Hamlet?"], ["Who wrote Hamlet?"], True),
        (["Hi", "Cancel it.", "It is 7."], ["Hello", "Cancel it.", "It is 7.", "And 8."], True),
        (["Cancel it.", "It is 7."], ["Cancel it.", "It is 8."], False),
        (["Hi", "Cancel 7.", "Yes, go ahead."], ["Hi", "Cancel 8.", "Yes, go ahead."], False),
        (["hi"], ["Hi", "Cancel 8."], False),
        (["Yes, go ahead."], ["Cancel 8.", "Yes, go ahead."], False),
        (["你好"], ["你好", "取消订单8", "好的，谢谢"], False),
        (["hi"], ["Hi!"], True),
    ],
)
def test_overlap_goes_both_ways_and_ignores_small_talk(held_out, trained, overlaps):
    *earlier, question = held_out
    task = Task("t", question, history=[{"role": "user", "content": text} for text in earlier])
    assert bool(HeldOut([task]).overlap(talk(*trained))) == overlaps


def test_held_out_logs_are_conversations_and_side_calls_have_their_own_places(tmp_path):
    runs = [talk("Merhaba", f"Where is {n}?") for n in range(30)]
    titles = [talk(f"Name chat {n}.", tools=[]) for n in range(60)]
    path = write_runs(tmp_path / "runs.jsonl", [*titles, talk("Merhaba"), *runs])
    splits = hold_out_logged_runs(path, 100, False)
    for held_out in splits.values():
        assert sorted(len(run.steps) for run in held_out) == [1] * 12 + [2] * 6
    assert len({run.id for held_out in splits.values() for run in held_out}) == 36


def test_a_split_keeps_a_question_with_the_conversations_that_ask_it(tmp_path):
    runs = [talk("Merhaba", f"Where is {n}?", f"Cancel {n}.") for n in range(20)]
    runs += [talk("Merhaba"), *(talk(f"Cancel {n}.") for n in range(20))]
    config = load_config(None, ["curate.test_share=0.3"])
    curate(write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "kept.jsonl", config)
    test = read_trajectories(tmp_path / "kept.jsonl.test.jsonl")
    last_turns = [run.user_texts[-1] for run in test if run.id != "Merhaba"]
    assert len(last_turns) == 2 * len(set(last_turns)) >= 10


@pytest.mark.parametrize(
    ("first", "second", "answer", "kept"),
    [
        ("Today is 2026-12-01.", "Today is 2026-12-02.", "Fine.", 1),
        ("It is Monday, May 4, 2026.", "It is Friday, June 12, 2026.", "Fine.", 1),
        ("The customer is Ada Stubbs, id C12345.", "The customer is Lev, id C54321.", "Fine.", 1),
        ("客户：张三", "客户：欧阳修", "好。", 1),
        ("The customer is Ada.", "The customer is Lev.", "Ada or Lev?", 2),
        ("Refund for 30 days.", "Refund for 60 days.", "Fine.", 2),
        ("Write a title.", "Help the customer.", "Fine.", 2),
    ],
)
def test_prompts_of_duplicates_may_differ_in_unused_values(tmp_path, first, second, answer, kept):
    runs = [talk("Hi", "Cancel 7.", answer=answer, instructions=text) for text in (first, second)]
    assert curate(write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "out.jsonl")["kept"] == kept


@pytest.mark.parametrize(
    ("answer", "supported"),
    [
        ({"message": "The carrier expects it on 2027-01-15.", "resolved": True}, True),
        ({"message": "The carrier expects it on 2027-01-15."}, True),
        ({"date": "2027-01-15", "topic": "shipping", "mood": "calm", "confidence": 0.9}, True),
        ({"resolved": True}, True),
        ({"message": "The carrier expects it on 2027-01-19.", "resolved": True}, False),
        ({"message": "Your reference is REF55123.", "resolved": True}, False),
        ({"city": "Lisbon"}, False),
    ],
)
def test_a_json_answer_is_judged_by_its_values(answer, supported):
    call = Call(tool="track", observation='{"estimate": "2027-01-15"}')
    turns = [UserTurn(text="Where is it?"), Step(calls=[call]), Step(answer=json.dumps(answer))]
    run = fruit_run(turns=turns)
    unsupported_answer(run)
    assert (run.steps[-1].masked is None) == supported
