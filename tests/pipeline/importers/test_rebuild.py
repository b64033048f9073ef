import json
import random

import pytest

import reactune
from support import cli_json, read_lines, refusal, write_lines

FILES = [
    "react_chat.jsonl",
    "react_completions.jsonl",
    "structured_chat.jsonl",
    "native_tools.jsonl",
    "native_tools_stream.jsonl",
    "native_tools_responses.jsonl",
    "react_loop.jsonl",
    "json_loop.jsonl",
    "interleaved.jsonl",
    "openinference.json",
]
DIALECTS = {"json_loop": "json", "native_tools": "tools", "smolagents": "tools"}
PROMPT = (
    "Tools:\nprice(name: str) -> str - Get a price.\n\nFormat:\nQuestion: what is asked\n"
    "Action: one of [price]\nAction Input: its input\nObservation: its result\n"
    "Final Answer: the answer\n\nQuestion: "
)
CALL = " Look.\nAction: price\nAction Input: fig"


@pytest.fixture
def traffic(shared):
    return shared.parent / "cases" / "traffic"


@pytest.fixture
def rebuilt(tmp_path):
    def rebuild(records):
        write_lines(tmp_path / "log.jsonl", records)
        rebuild.counts = reactune.import_logs([tmp_path / "log.jsonl"], tmp_path / "runs.jsonl")
        return list(reactune.read_trajectories(tmp_path / "runs.jsonl"))

    return rebuild


def episode(run):
    calls = [[call.tool, call.arguments, call.observation] for call in run.calls]
    return [run.question, calls, run.answer, run.origin.dialect]


def expected_episode(wanted):
    calls = [[c["tool"], c["arguments"], c["observation"]] for c in wanted["tool_calls"]]
    dialect = DIALECTS.get(wanted["client"], "react")
    return [wanted["question"], calls, wanted["final_answer"], dialect]


def exchange(messages, content, reply_id=None, **fields):
    messages = [user(messages)] if isinstance(messages, str) else messages
    message = content if isinstance(content, dict) else said(content)
    response = {"id": reply_id, "choices": [{"message": message, "finish_reason": "stop"}]}
    return {"request": {"model": "paid", "messages": messages}, "response": response, **fields}


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def classic(*steps, question="Price of fig", prompt=PROMPT, **fields):
    """The exchanges of a growing prompt. `steps` are replies and results in turn."""
    text, records = f"{prompt}{question}\nThought:", []
    for reply, result in zip(steps[::2], [*steps[1::2], None], strict=False):
        records.append(exchange(text, reply, f"{question}-{len(records)}", **fields))
        text += f"{reply}\nObservation: {result}\nThought: "
    return records


@pytest.mark.parametrize("name", FILES)
def test_real_clients_traffic_rebuilds_to_its_episodes(traffic, name, tmp_path):
    wanted = json.loads((traffic / "expected.json").read_text("utf-8"))["files"][name]
    counts = reactune.import_logs([traffic / name], tmp_path / "runs.jsonl")
    runs = list(reactune.read_trajectories(tmp_path / "runs.jsonl"))
    assert sorted(map(episode, runs), key=str) == sorted(map(expected_episode, wanted), key=str)
    assert (counts["skipped"], [run.ambiguous for run in runs if run.ambiguous]) == (0, [])
    assert not any(step.masked or step.malformed for run in runs for step in run.steps)
    assert not any(tool.inferred or not tool.description for run in runs for tool in run.tools)
    if "lines" not in wanted[0]:
        return
    lines = [[step.exchange.line for step in run.steps] for run in runs]
    assert sorted(lines) == sorted(each["lines"] for each in wanted)
    discarded = sorted(int(line) for each in wanted for line in each["discarded_lines"])
    rejects = read_lines(tmp_path / "runs.jsonl.rejects.jsonl") if discarded else []
    assert sorted(reject["line"] for reject in rejects) == discarded
    records = read_lines(traffic / name)
    for run, numbers in zip(runs, lines, strict=True):
        assert [sent for sent, _ in run.exchanges()] == [records[n - 1]["request"] for n in numbers]


def test_any_interleaving_of_many_copies_rebuilds_the_same(traffic, rebuilt):
    files = json.loads((traffic / "expected.json").read_text("utf-8"))["files"]
    queues, wanted = [], []
    for name in FILES[:-2] * 3:
        records = read_lines(traffic / name)
        queues += [[records[n - 1] for n in each["lines"]] for each in files[name]]
        wanted += map(expected_episode, files[name])
    rng, mixed = random.Random(4), []
    while queues := [queue for queue in queues if queue]:
        mixed.append(rng.choice(queues).pop(0))
    runs = rebuilt(mixed)
    assert sorted(map(episode, runs), key=str) == sorted(wanted, key=str)
    assert not any(run.ambiguous for run in runs)


@pytest.mark.parametrize("prompt", ["keep", "drop"])
@pytest.mark.parametrize("name", FILES[:-1])
def test_every_client_can_be_trained_on_as_recorded(traffic, name, prompt, tmp_path):
    reactune.import_logs([traffic / name], tmp_path / "runs.jsonl")
    config = reactune.load_config(None, [f"format.prompt={prompt}"])
    counts = reactune.format_runs(tmp_path / "runs.jsonl", tmp_path / "chat.jsonl", config)
    runs = list(reactune.read_trajectories(tmp_path / "runs.jsonl"))
    assert (counts["agent"]["dialect"], counts["dropped"]) == ("recorded", {})
    assert counts["steps"] == sum(len(run.steps) for run in runs)
    for row in read_lines(tmp_path / "chat.jsonl") if prompt == "drop" else ():
        (run,) = [run for run in runs if run.id == row["id"]]
        *notes, first = row["messages"][: 1 + (row["messages"][0]["role"] == "system")]
        assert first["content"].startswith(run.question)
        if name != "interleaved.jsonl":  # Two of its clients word one prompt differently.
            assert all(note["content"] in counts["call_types"] for note in notes)
        assert "tools" not in row
        assert "always reply with" not in str(row)


def test_rows_are_the_requests_as_sent_and_split_only_at_a_rewrite(traffic, tmp_path):
    for name, rows in [("react_chat.jsonl", 6), ("json_loop.jsonl", 2)]:
        cli_json("import", traffic / name, "-o", tmp_path / "runs.jsonl")
        args = [tmp_path / "runs.jsonl", "--dialect", "recorded", "-o", tmp_path / "chat.jsonl"]
        assert cli_json("format", *args)["examples"] == rows
        last, row = read_lines(traffic / name)[-1], read_lines(tmp_path / "chat.jsonl")[-1]
        sent = [*last["request"]["messages"], last["response"]["choices"][0]["message"]]
        assert row["messages"] == [
            m | {"weight": 1} if m["role"] == "assistant" else m for m in sent
        ]


def test_a_result_may_hold_any_label(rebuilt):
    result = "Thought: no\nFinal Answer: 9\nObservation: none\nQuestion: why?"
    (run,) = rebuilt(classic(CALL, result, " Done.\nFinal Answer: 3"))
    assert episode(run) == ["Price of fig", [["price", {"name": "fig"}, result]], "3", "react"]
    assert not run.ambiguous


@pytest.mark.parametrize(
    ("reply", "feedback"),
    [
        ("", "Invalid Format: Missing 'Action:' after 'Thought:'"),
        ("I wonder.", "Invalid Format: Missing 'Action:' after 'Thought:'"),
        ("**Action**: price\n**Action Input**: fig", "Invalid or incomplete response"),
        ("Action: cost\nAction Input: fig", "cost is not a valid tool, try one of [price]."),
        ("final answer: 3", "Please use the format."),
    ],
)
def test_a_reply_that_the_client_rejected_is_no_target(rebuilt, tmp_path, reply, feedback):
    (run,) = rebuilt(classic(reply, feedback, CALL, "3", "Final Answer: 3"))
    assert [step.masked for step in run.steps] == ["rejected_by_client", None, None]
    assert [tool.name for tool in run.tools] == ["price"]
    reactune.format_runs(tmp_path / "runs.jsonl", tmp_path / "chat.jsonl")
    targets = [row["messages"][-1]["content"] for row in read_lines(tmp_path / "chat.jsonl")]
    assert targets == [CALL, "Final Answer: 3"]


def test_retries_are_dropped_and_an_unknowable_one_is_flagged(rebuilt, tmp_path):
    first, last = classic(CALL, "3", "Final Answer: 3")
    (garbled,) = classic("Hmm")
    (run,) = rebuilt([garbled, first, first, last])
    assert ([step.exchange.line for step in run.steps], run.ambiguous) == ([3, 4], [])
    assert rebuilt.counts["unused_replies"] == 2
    other = classic(CALL, "3", "Final Answer: 4")[1]
    (run,) = rebuilt([first, last | {"ended": "client_hung_up"}, other])
    assert (run.answer, run.ambiguous) == ("4", [])
    (run,) = rebuilt([first, last, other])
    assert run.ambiguous == ["which_retry_was_used"]
    args = [tmp_path / "runs.jsonl", "-o", tmp_path / "kept.jsonl"]
    assert "1 ambiguous" in refusal("curate", *args, "--set", "curate.keep_unverified=true")


def test_two_continuations_of_one_reply_are_flagged(rebuilt):
    runs = rebuilt(
        [*classic(CALL, "3", "Final Answer: 3"), classic(CALL, "4", "Final Answer: 4")[1]]
    )
    assert [(run.answer, run.ambiguous) for run in runs] == [
        ("3", ["branched"]),
        ("4", ["branched"]),
    ]


def test_steps_that_were_not_recorded_are_context_or_flagged(rebuilt):
    plum = "Action: price\nAction Input: plum"
    records = classic(CALL, "3", plum, "7", "Final Answer: 10")
    (run,) = rebuilt(records[1:])
    assert [call.observation for call in run.calls] == ["3", "7"]
    assert (run.question, run.steps[0].masked) == ("Price of fig", "not_recorded")
    (run,) = rebuilt(records[::2])
    assert run.ambiguous == ["unrecorded_step"]


def test_a_conversation_is_one_run_and_shared_turns_are_examples(rebuilt):
    opening = [user("Hello"), said("Hi.")]
    (run,) = rebuilt([exchange("Hello", "Hi."), exchange([*opening, user("2+2?")], "4")])
    assert [getattr(turn, "text", None) or turn.answer for turn in run.turns] == [
        *("Hello", "Hi.", "2+2?", "4")
    ]
    runs = rebuilt([exchange([*opening, user(f"{n}+{n}?")], str(2 * n)) for n in (2, 3)])
    assert [(run.question, len(run.steps)) for run in runs] == [("2+2?", 1), ("3+3?", 1)]


def test_a_question_without_a_label_needs_a_second_run_to_be_sure(rebuilt):
    prompt = PROMPT.replace("Question: what is asked\n", "").removesuffix("Question: ")
    fig, plum = (classic("Final Answer: 1", question=q, prompt=prompt) for q in ("Fig?", "Plum?"))
    assert [run.ambiguous for run in rebuilt(fig)] == [["question"]]
    assert [(r.question, r.ambiguous) for r in rebuilt(fig + plum)] == [("Fig?", []), ("Plum?", [])]


def test_joined_results_that_cannot_be_split_are_flagged(traffic, rebuilt):
    records = read_lines(traffic / "interleaved.jsonl")
    records[19]["request"]["messages"][-1]["content"][0]["text"] += "\nyuan"
    (run,) = rebuilt([records[8], records[19]])
    assert ([call.observation for call in run.calls], run.ambiguous) == (
        [None, None],
        ["joined_results"],
    )


def test_previous_response_id_is_followed(traffic, rebuilt):
    first, second = read_lines(traffic / "native_tools_responses.jsonl")[:2]
    whole = episode(rebuilt([first, second])[0])
    second["request"]["input"] = second["request"]["input"][-2:]
    second["request"]["previous_response_id"] = first["response"]["id"]
    assert [episode(run) for run in rebuilt([first, second])] == [whole]


def test_labels_by_response_by_session_and_by_checker(rebuilt, tmp_path):
    def feedback(outcome, **target):
        return {"version": 1, "kind": "feedback", "outcome": outcome, **target}

    def run_of(question, **fields):
        return classic(CALL, "3", "Final Answer: 3", question=question, **fields)

    records = [*run_of("a"), *run_of("b", session="s"), *run_of("c"), *run_of("d"), *run_of("e")]
    records += [feedback("failure", response_id="a-1"), feedback("success", response_id="a-1")]
    runs = rebuilt([*records, feedback("failure", session="s")])
    assert [run.outcome for run in runs] == ["success", "failure", *["unverified"] * 3]
    answers = {"b": "3", "c": "3", "d": "4"}
    tasks = write_lines(
        tmp_path / "t.jsonl", [{"question": q, "answer": a} for q, a in answers.items()]
    )
    args = ["label", tmp_path / "runs.jsonl", "-o", tmp_path / "labelled.jsonl"]
    assert "tasks.train" in refusal(*args)
    counts = cli_json(*args, "--set", f"tasks.train={tasks}")
    assert counts == {"trajectories": 5, "successful": 2, "failed": 2, "unverified": 1}


def test_a_long_run_is_stored_in_linear_space(rebuilt, tmp_path):
    steps = [part for n in range(200) for part in (f"Action: price\nAction Input: {n}", "x" * 50)]
    (run,) = rebuilt(classic(*steps, "Final Answer: 3"))
    assert len(run.calls) == 200
    assert (tmp_path / "runs.jsonl").stat().st_size < 150_000


def test_bad_records_are_listed_and_the_rest_import(rebuilt, tmp_path):
    image = exchange([user([{"type": "image_url", "image_url": {"url": "data:,"}}])], "A cat.")
    broken = [image, {"request": 3, "response": {}}, exchange([{"role": 1}], "x"), {"other": 1}]
    assert len(rebuilt([*classic("Final Answer: 3"), *broken])) == 1
    rejects = read_lines(tmp_path / "runs.jsonl.rejects.jsonl")
    assert [reject["line"] for reject in rejects] == [2, 3, 4, 5]
    assert "image" in rejects[0]["cause"]
    newer = write_lines(tmp_path / "new.jsonl", [{"version": 3, "kind": "exchange"}])
    assert "new.jsonl:1: recording version 3" in refusal("import", newer, "-o", tmp_path / "o")
    (tmp_path / "empty").mkdir()
    assert "no recording" in refusal("import", tmp_path / "empty", "-o", tmp_path / "o")


@pytest.mark.parametrize(
    "listing", ["price - Get a price.", "price(*args: Any, tags=None, **kwargs) - Get a price."]
)
def test_a_tool_listed_without_arguments_takes_text_and_objects(rebuilt, listing):
    prompt = PROMPT.replace("price(name: str) -> str - Get a price.", listing)
    as_object = 'Action: price\nAction Input: {"name": "plum"}'
    (run,) = rebuilt(classic(CALL, "3", as_object, "7", "Final Answer: 10", prompt=prompt))
    assert [call.arguments for call in run.calls] == [{"input": "fig"}, {"name": "plum"}]


def test_a_docstrings_argument_is_no_tool(rebuilt):
    listing = "Get a price.\n\nArgs:\n    name: the fruit, args: {'name': {'type': 'string'}}"
    (run,) = rebuilt(classic("Final Answer: 3", prompt=PROMPT.replace("Get a price.", listing)))
    assert [tool.name for tool in run.tools] == ["price"]


def test_other_ways_to_keep_a_history(rebuilt):
    system = {"role": "system", "content": PROMPT.replace("Final Answer", "Answer")}
    asked, reminder, answer = [system, user("Fig?")], user("Go on."), "Thought: Done.\nAnswer: 3"
    appended = [exchange(asked, CALL), exchange([*asked, said(f"{CALL}\nObservation: 3")], answer)]
    reminded = [
        exchange([*asked, reminder], CALL),
        exchange([*asked, said(CALL), user("Observation: 3"), reminder], answer),
    ]
    for records in (appended, reminded):
        (run,) = rebuilt(records)
        assert episode(run) == ["Fig?", [["price", {"name": "fig"}, "3"]], "3", "react"]
        assert len(run.turns) == 3


def test_a_label_goes_to_the_latest_reply_with_its_id(rebuilt):
    records = []
    for outcome in ("failure", "success"):
        records.append(exchange(f"Was it a {outcome}?", "Yes.", "same"))
        records.append(
            {"version": 1, "kind": "feedback", "response_id": "same", "outcome": outcome}
        )
    assert [run.outcome for run in rebuilt(records)] == ["failure", "success"]
