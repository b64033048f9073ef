"""Recordings of conversations: interleaved greetings, side calls, user turns and votes."""

import json
import random
from itertools import count

import pytest

import reactune
from support import read_lines, write_lines

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look", "final_result")]
IDS = count()


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def called(tool, result, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"c{next(IDS)}", "type": "function", "function": function}
    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def record(*messages, prompt="Help.", tools=TOOLS, **fields):
    """The gateway's record of each reply in a conversation. A prompt may depend on its place."""
    records = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            system = {"role": "system", "content": prompt(index) if callable(prompt) else prompt}
            request = {"model": "paid", "messages": [system, *messages[:index]], "tools": tools}
            response = {"id": f"r{next(IDS)}", "choices": [{"message": message}]}
            exchange = {"request": request, "response": response, **fields}
            records.append({"version": 1, "kind": "exchange", **exchange})
    return records


def vote(exchange, outcome):
    return label(outcome, response_id=exchange["response"]["id"])


def label(outcome, **target):
    return {"version": 1, "kind": "feedback", "outcome": outcome, **target}


def order(number):
    greeting = [user("Hi"), said("Hello!"), user("Where is my order?"), said("Which one?")]
    look = called("look", "Oslo", order=number)
    return [*greeting, user(f"It is {number}."), *look, said(f"{number} is in Oslo.")]


@pytest.fixture
def rebuilt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def rebuild(records, *settings):
        config = reactune.load_config(None, settings)
        log = write_lines("log.jsonl", records)
        rebuild.counts = reactune.import_logs([log], "runs.jsonl", config)
        return list(reactune.read_trajectories("runs.jsonl"))

    return rebuild


def trained_replies():
    try:
        reactune.curate("runs.jsonl", "kept.jsonl")
    except reactune.InputError:
        return []
    reactune.format_runs("kept.jsonl", "rows.jsonl")
    messages = [message for row in read_lines("rows.jsonl") for message in row["messages"]]
    return [message["content"] or "call" for message in messages if message.get("weight")]


@pytest.mark.parametrize(
    "prompt",
    [
        lambda number, index: "Help.",
        lambda number, index: f"Help. The customer is {chr(65 + number % 26)}da.",
        lambda number, index: f"Help. It is 10:{number // 3 + index:02}.",
    ],
)
def test_interleaved_conversations_that_start_alike_stay_apart(rebuilt, prompt):
    queues = []
    for number in range(40):
        first, *rest = record(*order(number), prompt=lambda index, n=number: prompt(n, index))
        title = record(user("Hi"), said("Hello"), prompt="Write a title.", tools=[])
        queues.append([first, *title, *rest, vote(first, "success"), vote(rest[-1], "success")])
    rng, mixed = random.Random(1), []
    while queues := [queue for queue in queues if queue]:
        mixed.append(rng.choice(queues).pop(0))
    runs = rebuilt(mixed)
    assert not any(run.ambiguous for run in runs)
    assert sorted((len(run.steps), run.outcome) for run in runs) == [
        *[(1, "unverified")] * 40,
        *[(4, "success")] * 40,
    ]
    assert reactune.curate("runs.jsonl", "kept.jsonl")["kept"] == 40


def test_a_side_call_that_quotes_the_conversation_is_no_step_of_it(rebuilt):
    messages = order(7)
    records = record(*messages)
    summary = record(*messages[:4], user("Sum up."), said("Lost."), prompt="Be brief.", tools=[])
    side_call, run = rebuilt([*records[:2], summary[-1], *records[2:]])
    assert (side_call.answer, len(run.steps), run.ambiguous) == ("Lost.", 4, [])


def test_a_title_is_not_checked_against_the_task_that_it_quotes(rebuilt):
    title = record(user("Where is 7?"), said("Oslo"), prompt="Write a title.", tools=[])
    rebuilt([*title, *record(user("Hi"), said("Hello!"), user("Where is 7?"), said("Oslo"))])
    write_lines("tasks.jsonl", [{"question": "Where is 7?", "answer": "Oslo"}])
    reactune.label(
        "runs.jsonl", "out.jsonl", reactune.load_config(None, ["tasks.train=tasks.jsonl"])
    )
    outcomes = [run.outcome for run in reactune.read_trajectories("out.jsonl")]
    assert outcomes == ["unverified", "success"]


@pytest.mark.parametrize(
    "between",
    [
        [*called("final_result", "Final result processed.", text="Sure?"), user("Yes, go ahead.")],
        [*called("look", "Oslo"), user("And the other one?")],
        [said("Which?"), user("The red one."), user("No, the blue one.")],
        [said("Why?"), user("Invalid action, says your site."), user("Help!")],
        [said("Why?"), user("Observation deck tickets never came.")],
        [said(""), user("Are you there?")],
        [*called("lookk", "No such tool."), user("Try again, please.")],
    ],
)
def test_no_user_turn_is_lost(rebuilt, between):
    messages = [user("Cancel 7."), *between, said("Done.")]
    (run,) = rebuilt(record(*messages))
    assert run.user_texts == [each["content"] for each in messages if each["role"] == "user"]
    assert [step.masked for step in run.steps] == [None, None]


def test_a_handoff_stays_in_its_run(rebuilt):
    messages = [
        user("Cancel 7."),
        *called("look", "Orders"),
        said("Sure?"),
        user("Yes"),
        said("OK"),
    ]
    records = record(*messages)[:1] + record(*messages, prompt="Handle orders.", tools=[])[1:]
    (run,) = rebuilt(records)
    assert (run.user_texts, len(run.steps)) == (["Cancel 7.", "Yes"], 3)


def test_an_unrecorded_opening_is_no_example_if_other_runs_lack_it(rebuilt):
    late = [
        record(user("Hi"), said("Hello!"), user(f"Find {n}."), said("Oslo"))[-1] for n in (1, 2)
    ]
    runs = rebuilt([*late, *record(user("Find 3."), said("Rome"))])
    assert [run.user_texts for run in runs] == [["Hi", "Find 1."], ["Hi", "Find 2."], ["Find 3."]]


def test_an_answer_that_failed_validation_is_no_target(rebuilt):
    refused = called("final_result", "1 validation error\n\nFix the errors and try again.", a=1)
    (run,) = rebuilt(record(user("Find 7."), *refused, *called("final_result", "Done.", text="x")))
    assert [step.masked for step in run.steps] == ["rejected_by_client", None]


def test_a_reply_that_is_read_anew_keeps_its_details(rebuilt):
    result = {"role": "tool", "tool_call_id": "1", "content": "Oslo"}
    records = record(user("Find 7."), said("look 7"), result, said("Oslo"), at=1700000000.5)
    records[0]["served_by"] = "student"
    (run,) = rebuilt(records)
    step = run.steps[0]
    assert (step.malformed.cause, step.by, step.masked) == ("no_action", "student", "students_own")
    assert run.started == 1700000000.5


ALL = ["Hello!", "Which one?", "call", "7 is in Oslo."]


@pytest.mark.parametrize(
    ("votes", "outcome", "trained"),
    [
        ([(0, "failure"), (3, "success")], "success", ALL[1:]),
        ([(3, "success"), (1, "failure")], "success", [ALL[0], *ALL[2:]]),
        ([(1, "success")], "unverified", ALL[:2]),
        ([(3, "failure"), (1, "success")], "failure", ALL[:2]),
        ([(1, "failure")], "unverified", []),
        ([(1, "failure"), (1, "success"), (3, "success")], "success", ALL),
        ([(3, "failure"), (None, "success")], "success", ALL[:2]),
        ([(2, "success"), (3, "failure"), (None, "success")], "success", ALL[:3]),
        ([(1, "success"), (None, "failure")], "failure", []),
    ],
)
def test_a_vote_applies_to_the_reply_that_it_names(rebuilt, votes, outcome, trained):
    records = record(*order(7), session="s")
    labels = [
        label(value, session="s") if index is None else vote(records[index], value)
        for index, value in votes
    ]
    (run,) = rebuilt([*records, *labels])
    assert (run.outcome, trained_replies()) == (outcome, trained)


def test_a_row_of_outcomes_that_names_a_reply_is_a_vote(rebuilt, tmp_path):
    records = record(*order(7))
    first, *_, last = (each["response"]["id"] for each in records)
    (tmp_path / "votes.csv").write_text(f"id,outcome\n{first},0\n{last},1\n")
    rebuilt(records, "logs.outcomes=votes.csv")
    assert trained_replies() == ALL[1:]
    assert "unmatched_outcomes" not in rebuilt.counts


def test_labels_that_match_nothing_are_counted(rebuilt):
    strays = [label("success", response_id="gone"), label("success", session="other")]
    (run,) = rebuilt([label("success", session="s"), *record(*order(7), session="s"), *strays])
    assert (run.outcome, rebuilt.counts["unmatched_labels"]) == ("success", 2)


def test_references_to_earlier_items_are_written_out(rebuilt):
    def exchange(items, text, item_id):
        content = [{"type": "output_text", "text": text}]
        output = [{"type": "message", "id": item_id, "role": "assistant", "content": content}]
        response = {"id": f"resp_{item_id}", "object": "response", "output": output}
        return {"request": json.dumps({"input": items}), "response": response}

    def reference(item_id):
        return {"type": "item_reference", "id": item_id}

    first = exchange([user("Hi")], "Hello!", "msg_1")
    second = exchange([user("Hi"), *[reference("msg_1")] * 2, user("Find 7.")], "Oslo", "msg_2")
    unknown = exchange([user("Hi"), reference("msg_0"), user("Find 8.")], "Rome", "msg_3")
    (run,) = rebuilt([first, second, unknown])
    assert [step.answer for step in run.steps] == ["Hello!", "Oslo"]
    assert "refers to an item" in read_lines("runs.jsonl.rejects.jsonl")[0]["cause"]


def test_the_path_of_a_record_names_its_protocol(rebuilt):
    request = {"model": "paid", "system": "Help.", "messages": [user("Find 7.")]}
    response = {"type": "message", **said([{"type": "text", "text": "Oslo"}])}
    exchange = {"path": "/v1/messages", "request": request, "response": response}
    (run,) = rebuilt([{"version": 1, "kind": "exchange", **exchange}])
    assert (run.instructions, run.answer) == ("Help.", "Oslo")
