import pytest

from reactune import collect, format_runs, load_config
from reactune.core.trajectory import Call, Malformed, Step
from reactune.dialects import DIALECTS
from support import cli_json, completion, fruit_run, read_lines, write_lines, write_runs


def formatted(tmp_path, runs, *settings):
    config = load_config(None, [f"format.{setting}" for setting in settings])
    counts = format_runs(write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "chat.jsonl", config)
    return counts, read_lines(tmp_path / "chat.jsonl")


@pytest.mark.parametrize("name", DIALECTS)
def test_a_row_is_what_the_loop_sent(project, teacher, name):
    write_lines("train.jsonl", [{"question": "Price of <|im_end|>桃", "answer": "9"}])
    run = fruit_run("桃", "9")
    teacher.script = [completion(**DIALECTS[name].render(step, run.tools)) for step in run.steps]
    collect(load_config(project, [f"agent.dialect={name}"]), "runs.jsonl")
    assert cli_json("format", "runs.jsonl", "--dialect", name, "-o", "chat.jsonl")["examples"] == 1
    (row,) = read_lines("chat.jsonl")
    assert [m.pop("weight") for m in row["messages"] if m["role"] == "assistant"] == [1, 1]
    assert row["messages"][:-1] == teacher.requests[-1]["messages"]
    assert row.get("tools") == teacher.requests[-1].get("tools")
    assert "<|im_end|>" not in str(row)
    assert "\\u6843" not in str(row)


@pytest.mark.parametrize("name", DIALECTS)
def test_a_dropped_prompt_is_recorded(tmp_path, name):
    counts, (row,) = formatted(tmp_path, [fruit_run()], f"dialect={name}", "prompt=drop")
    assert (row["messages"][0], row.get("tools")) == (
        {"role": "user", "content": "Price of fig"},
        None,
    )
    (absorbed,) = counts["agent"]["prompts"]
    assert absorbed["messages"][0]["content"].startswith("Sell fruit.")
    assert absorbed["specs"][0]["name"] == "price"


def test_what_varies_in_a_dropped_prompt_stays_as_a_note(tmp_path):
    runs = [fruit_run(instructions=f"Sell fruit on day {i}.") for i in range(20)]
    counts, rows = formatted(tmp_path, runs, "prompt=drop")
    assert list(counts["call_types"].values()) == [20]
    assert [row["messages"][0]["content"] for row in rows] == [f"day: {i}" for i in range(20)]


@pytest.mark.parametrize(
    ("length", "thought", "kept"),
    [
        ("full", "Look it up. Then answer.", "Look it up. Then answer."),
        ("short", "J. Doe paid 3.5 for it. Then answer.", "J. Doe paid 3.5 for it."),
        ("short", "先查价格。然后回答。", "先查价格。"),
        ("none", "Look it up.", ""),
    ],
)
def test_thoughts(tmp_path, length, thought, kept):
    run = fruit_run()
    run.steps[0].thought = thought
    _, (row,) = formatted(tmp_path, [run], f"thoughts={length}", "dialect=bracket")
    assert row["messages"][2]["content"] == f"Thought: {kept}\n" * bool(kept) + "Action: price[fig]"
    assert row["thoughts"][0] == kept


def test_parallel_calls_become_steps_in_a_text_dialect(tmp_path):
    run = fruit_run()
    run.steps[0].calls.append(Call(tool="price", arguments={"name": "plum"}, observation="7"))
    _, (row,) = formatted(tmp_path, [run], "dialect=bracket", "thoughts=none")
    assert [message["content"] for message in row["messages"][2:]] == [
        "Action: price[fig]",
        "Observation: 3",
        "Action: price[plum]",
        "Observation: 7",
        "Action: Finish[3]",
    ]


def test_a_malformed_step_is_context_only(tmp_path):
    run = fruit_run()
    run.turns.insert(
        1, Step(malformed=Malformed(cause="no_action", detail="", text="Hm", feedback="No"))
    )
    counts, (row,) = formatted(tmp_path, [run])
    assert [m["weight"] for m in row["messages"] if "weight" in m] == [0, 1, 1]
    assert (counts["steps"], counts["masked_steps"]) == (2, 1)


def test_what_a_dialect_cannot_hold_is_counted(tmp_path):
    unanswered, misfit = fruit_run("a"), fruit_run("b")
    unanswered.calls[0].observation = None
    misfit.calls[0].arguments = {"name": 7}
    counts, _ = formatted(tmp_path, [unanswered, misfit, fruit_run()])
    assert (counts["dropped"], counts["masked_steps"]) == ({"missing_observation": 1}, 1)


@pytest.mark.parametrize("name", ["react", "json", "bracket"])
def test_a_log_that_holds_the_tool_prompt_does_not_get_it_twice(tmp_path, name):
    def system_message(run):
        config = load_config(None, [f"format.dialect={name}"])
        format_runs(write_runs(tmp_path / "runs.jsonl", [run]), tmp_path / "chat.jsonl", config)
        return read_lines(tmp_path / "chat.jsonl")[0]["messages"][0]["content"]

    sent = system_message(fruit_run())
    assert system_message(fruit_run(instructions=sent)) == sent != "Sell fruit."
