import json

import pytest

from reactune import (
    Call,
    InputError,
    Step,
    UserTurn,
    curate,
    format_runs,
    import_logs,
    load_config,
    read_trajectories,
)
from reactune.core.trajectory import Malformed
from support import cli, fruit_run, read_lines, spec, write_lines, write_runs


@pytest.fixture
def curated(tmp_path):
    def run(runs, *settings, **options):
        source = write_runs(tmp_path / "runs.jsonl", [*runs, fruit_run("clean")])
        run.counts = curate(source, tmp_path / "kept.jsonl", load_config(None, settings), **options)
        run.kept = [r for r in read_trajectories(tmp_path / "kept.jsonl") if r.id != "clean"]
        return {r["id"]: r["reason"] for r in read_lines(tmp_path / "kept.jsonl.rejects.jsonl")}

    return run


def calling(tool="price", result="3", failed=False, thought="", **arguments):
    call = Call(tool=tool, arguments=arguments, observation=result, failed=failed)
    return Step(thought=thought, calls=[call])


def after(*steps, **fields):
    run = fruit_run(**fields)
    run.turns[1:1] = steps
    return run


def answering(answer, *results, question="What about it?", thought=""):
    steps = [calling(name=str(i), result=result) for i, result in enumerate(results)]
    return fruit_run(turns=[UserTurn(text=question), *steps, Step(thought=thought, answer=answer)])


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (
            Step(malformed=Malformed(cause="no_action", detail="", text="Hm", feedback="?")),
            "malformed_step",
        ),
        (calling(name="fgi", result="Error: no such fruit", failed=True), "tool_error"),
        (calling(name=3), "invalid_arguments"),
        (calling(name="fig", limit=5), "invalid_arguments"),
        (calling("cost", name="fig"), "unknown_tool"),
        (calling(name="yam", thought="Look.\nObservation: 5"), "invented_observation"),
        (calling(name="yam", thought="Wait, let me think again. " * 20), "runaway_thought"),
    ],
)
def test_a_bad_step_is_context_and_its_recovery_is_learnt(curated, tmp_path, step, reason):
    assert curated([after(step)]) == {}
    assert [s.masked for s in curated.kept[0].steps] == [reason, None, None]
    assert curated.counts["masked"] == {reason: 1}
    format_runs(tmp_path / "kept.jsonl", tmp_path / "chat.jsonl")
    messages = read_lines(tmp_path / "chat.jsonl")[0]["messages"]
    assert [m["weight"] for m in messages if m["role"] == "assistant"] == [0, 1, 1]
    assert curated([after(step)], "curate.bad_steps=drop") == {"fig": reason}


def test_one_repeat_is_masked_more_cut_the_run_and_polling_is_no_loop(curated):
    same = calling(name="fig")
    assert curated([after(same)]) == {} and curated.counts["masked"] == {"loop": 1}
    looping = after(same, calling(name="yam"), same)
    assert curated([looping]) == {}
    assert [step.masked for step in curated.kept[0].steps] == [None, None, "loop", "loop", "loop"]
    assert curated([looping], "curate.bad_steps=mask") == {"fig": "loop"}
    assert curated([after(same, same)], "curate.skip=loop") == {}
    assert curated([after(*(calling(name="fig", result="pending") for _ in range(4)))]) == {}
    polls = [calling(name="fig", result="wait"), calling(name="fig", result="Error", failed=True)]
    assert curated([after(*polls)]) == {} and curated.counts["masked"] == {}


@pytest.mark.parametrize(
    "leak", ["3\nEpisode finished, reward = 1", "Correct answer: 3", "标准答案：3"]
)
def test_leaked_rewards(curated, leak):
    assert curated([after(calling(name="yam", result=leak))]) == {"fig": "leaked_reward"}
    assert curated([after(calling(name="yam", result="A reward: 1,000 dollars"))]) == {}


@pytest.mark.parametrize(
    ("run", "supported"),
    [
        (answering("Paris", "The capital is Lyon"), False),
        (answering("1984", "It opened in 1948"), False),
        (answering("It costs $450.", "price: 120"), False),
        (answering("Your booking is ZX81QK.", '{"booking": "AB12CD"}'), False),
        (answering("贵州茅台", "青岛啤酒最贵"), False),
        (answering("收盘价是1488.5元。", "67.9"), False),
        (answering("Zoë Saldana", "starring Zoe Saldaña"), True),
        (answering("Yes", "both are American"), True),
        (answering("155", "120", "35"), True),
        (answering("About 18.4.", "18.379"), True),
        (answering("3", "Ann, Bob and Cy", question="How many members?"), True),
        (answering("青岛啤酒", json.dumps({"name": "青岛啤酒"})), True),
        (answering("It leaves on May 13, 2024.", "2024-05-13"), True),
        (answering("Done! Is there anything else I can help with?", "ok"), True),
    ],
)
def test_an_answer_needs_support(curated, run, supported):
    reasons = curated([run], "curate.bad_steps=mask", "curate.warn=[]")
    assert reasons == ({} if supported else {"fig": "unsupported_answer"})


def test_an_unsupported_answer_only_warns_by_default(curated, capsys):
    assert curated([answering("Paris", "The capital is Lyon")], "curate.bad_steps=drop") == {}
    assert (curated.counts["masked"], curated.counts["warned"]) == ({}, {"unsupported_answer": 1})
    assert curated.kept[0].warnings == ["unsupported_answer"]
    assert "curate.warn=[]" in capsys.readouterr().err


def test_the_sound_steps_of_a_run_that_ends_badly_are_trained_on(curated, tmp_path):
    assert curated([answering("Paris", "The capital is Lyon")], "curate.warn=[]") == {}
    assert curated.counts["masked"] == {"unsupported_answer": 1}
    format_runs(tmp_path / "kept.jsonl", tmp_path / "chat.jsonl")
    messages = read_lines(tmp_path / "chat.jsonl")[0]["messages"]
    assert messages[-1]["weight"] == 1 and "Paris" not in str(messages)


def test_a_call_is_learnt_without_the_result_that_the_model_made_up_for_it(curated, tmp_path):
    texts = ["Fig?", "Action: price[fig]\nObservation: 99", "Observation: 3", "Action: finish[3]"]
    roles = zip(["user", "assistant"] * 2, texts, strict=True)
    messages = [{"role": role, "content": text} for role, text in roles]
    log = write_lines(tmp_path / "log.jsonl", [{"messages": messages, "success": True}])
    import_logs([log], tmp_path / "imported.jsonl")
    (run,) = read_trajectories(tmp_path / "imported.jsonl")
    assert run.steps[0].invented_observation

    assert curated([run]) == {} and curated.counts["masked"] == {}
    format_runs(tmp_path / "kept.jsonl", tmp_path / "chat.jsonl")
    messages = read_lines(tmp_path / "chat.jsonl")[0]["messages"]
    assert [m["weight"] for m in messages if m["role"] == "assistant"] == [1, 1]
    assert "99" not in str(messages)

    assert curated([run], "curate.bad_steps=drop") == {run.id: "invented_observation"}
    run.turns[2:], run.steps[0].calls[0].observation = [], None
    assert curated([run]) == {run.id: "invented_observation"}


def test_a_wrong_call_that_got_nothing_is_no_sign_of_a_changed_tool(curated, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([spec("price", name="string").model_dump()]))
    setting, wrong = f"curate.tools={tmp_path / 'tools.json'}", calling(fruit="fig", result="None")
    assert curated([after(wrong)], setting) == {}
    assert [step.masked for step in curated.kept[0].steps] == ["invalid_arguments", None, None]
    assert curated([after(wrong)], setting, "curate.bad_steps=mask") == {}


@pytest.mark.parametrize(("tool", "reason"), [("save", "changed_tool"), ("put", "retired_tool")])
def test_an_outdated_write_that_returns_nothing_cuts_the_run(curated, tmp_path, tool, reason):
    today = [spec(each, name="string").model_dump() for each in ("price", "save")]
    (tmp_path / "tools.json").write_text(json.dumps(today))
    run = after(calling(name="yam"), calling(tool, fruit="fig", result="None"))
    assert curated([run], f"curate.tools={tmp_path / 'tools.json'}") == {}
    assert [step.masked for step in curated.kept[0].steps] == [None, *[reason] * 3]


def test_a_run_is_cut_where_it_used_a_tool_that_is_gone(curated, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([spec("price", name="string").model_dump()]))
    run = after(calling(name="yam"), calling("stock", name="fig"))
    assert curated([run], f"curate.tools={tmp_path / 'tools.json'}") == {}
    assert [step.masked for step in curated.kept[0].steps] == [None, *["retired_tool"] * 3]
    format_runs(tmp_path / "kept.jsonl", tmp_path / "chat.jsonl")
    assert "stock" not in str(read_lines(tmp_path / "chat.jsonl")[0])


def test_runs_are_held_to_todays_tools(curated, tmp_path):
    today = [spec("price", name="string").model_dump() | {"description": "New."}]
    (tmp_path / "tools.json").write_text(json.dumps(today))
    runs = [
        after(calling("stock", name="fig"), fruit="a"),
        after(calling(fruit="fig"), fruit="b"),
        after(calling(input="yam"), fruit="c"),
    ]
    reasons = curated(runs, f"curate.tools={tmp_path / 'tools.json'}")
    assert reasons == {"a": "retired_tool", "b": "changed_tool"}
    (kept,) = curated.kept
    assert (kept.tools[0].description, kept.calls[0].arguments) == ("New.", {"name": "yam"})


@pytest.mark.parametrize(
    ("template", "reworded", "entities"),
    [
        ("Look up today's closing price of {} on the exchange", "Please {}", ("acme", "apex")),
        ("帮我查一下{}今天在交易所的收盘价是多少元", "请问，{}呢？", ("青岛啤酒", "燕京啤酒")),
    ],
)
def test_near_duplicates_go_but_another_entity_stays(curated, template, reworded, entities):
    runs = [fruit_run(name) for name in (*entities, entities[0])]
    for run in runs:
        run.turns[0].text = template.format(run.id)
    runs[2].id, runs[2].turns[0].text = "again", reworded.format(runs[2].question)
    assert curated(runs) == {"again": "near_duplicate"}


def test_the_shortest_runs_of_a_task_are_kept(curated):
    detours = [calling(name=name) for name in "abc"]
    runs = [after(*detours[:n], id=str(n), task_id="t") for n in (3, 0, 2, 1)]
    assert curated(runs, "curate.per_task=2") == {"3": "longer_run", "2": "longer_run"}


def test_balance_trims_only_the_common_tool(curated):
    tools = [spec(name, name="string") for name in ("price", "stock", "origin")]
    runs = [fruit_run(f"fruit {i}", tools=tools) for i in range(14)]
    for run, tool in zip(runs, ["stock", "origin"] * 2, strict=False):
        run.calls[0].tool = tool
    assert set(curated(runs, "curate.balance=2").values()) == {"common_tool"}
    assert curated.counts["tools"] == {"price": 4, "stock": 2, "origin": 2}


def test_a_split_keeps_groups_and_questions_together_in_any_order(curated, tmp_path):
    runs = [
        fruit_run(f"fruit {i % 30}", str(i), id=str(i), group=f"g{i // 3 % 20}") for i in range(60)
    ]

    def sides(runs):
        curated(runs, "curate.dev_share=0.2", "curate.test_share=0.2")
        files = ["kept.jsonl", "kept.jsonl.dev.jsonl", "kept.jsonl.test.jsonl"]
        found = [list(read_trajectories(tmp_path / name)) for name in files]
        return [{r.question for r in side} | {r.group for r in side} - {None} for side in found]

    train, dev, test = sides(runs)
    assert dev and test and not (train & dev or train & test or dev & test)
    assert sides(runs[::-1]) == [train, dev, test]


def test_users_filters_from_a_file_and_from_python(curated, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def no_figs(run):\n    return 'fig' if 'fig' in run.question else None\n"
        "def broken(run):\n    return run.nothing\n"
    )
    assert curated([fruit_run()], f"curate.filters={tmp_path}/mine.py:no_figs") == {"fig": "fig"}
    curated([fruit_run()], filters=[lambda run: run.steps[0].mask("dull")])
    assert curated.counts["masked"] == {"dull": 2}
    with pytest.raises(InputError, match=r"mine.py:4: the filter broken failed on .*runs.jsonl:1"):
        curated([], f"curate.filters={tmp_path}/mine.py:broken")


def test_the_funnel_adds_up_and_any_reject_opens(tmp_path):
    runs = [fruit_run(), fruit_run(id="again"), fruit_run("yam", outcome="failure")]
    shown = cli("curate", write_runs(tmp_path / "runs.jsonl", runs), "-o", tmp_path / "kept.jsonl")
    rows = [line.split() for line in shown.stdout.splitlines()]
    assert rows[3:7] == [
        ["read", "3"],
        ["failure", "1", "2"],
        ["duplicate", "1", "1"],
        ["kept", "1", "0"],
    ]
    shown = cli("show", tmp_path / "kept.jsonl.rejects.jsonl", "--reason", "failure").stdout
    assert "Dropped as failure: yam" in shown and "User: Price of yam" in shown
