"""Which values are learnt as copied, and which of a student's values then count as invented."""

import json

import pytest

import reactune
from reactune.agent.grounding.checking import Grounding
from reactune.agent.grounding.learning import MIN_EXAMPLES, learn_rules
from reactune.agent.grounding.sources import Sources
from reactune.core.trajectory import Call, Step, UserTurn
from reactune_serve.model.manifest import ValueRule
from support import fruit_run, write_runs

NAMES = [f"{a}{b} {b}{a}" for a in ("ka", "lo", "mi", "nu", "po", "ri") for b in "bcdfghjklm"]


def seen(question="Hi", *results, slots=()):
    steps = [Step(calls=[Call(tool="find", observation=result)]) for result in results]
    return Sources([UserTurn(text=question), *steps], slots)


def calling(**arguments):
    return Step(calls=[Call(tool="act", arguments=arguments)])


def learnt(make, count=60):
    rules = learn_rules(make(n, name) for n, name in enumerate(NAMES[:count]))
    return {(*rule.path, *["keys"] * rule.keys): rule.sources + rule.choices for rule in rules}


def test_each_argument_gets_its_own_source_and_computed_ones_stay_free():
    def make(n, name):
        order = json.dumps({"orders": [{"id": 7000 + n, "sku": f"S{n}"}], "note": f"ref R{n}x ok"})
        step = calling(
            name=name,
            order=7000 + n,
            items=[{"sku": f"S{n}", "count": 1000 + 3 * n}],
            ref=f"R{n}x",
            user=f"u{n}",
            reason=["broken", "late"][n % 2],
            day=f"2026-01-0{n % 3 + 1}",
            note=f"About {name}",
            gift=True,
        )
        return step, seen(f"I am {name}.", order, slots=[f"u{n}"])

    assert learnt(make) == {
        ("name",): ["user"],
        ("order",): ["result_field"],
        ("items", None, "sku"): ["result_field"],
        ("ref",): ["result_text"],
        ("user",): ["slot"],
        ("reason",): ["broken", "late"],
    }
    assert learnt(make, MIN_EXAMPLES - 1) == {}


def test_keys_that_are_data_are_grounded_with_their_values():
    def make(n, name):
        return calling(where={name: f"值{n}"}), seen(f"请查值{n}的那一行", f"id | {name} | year")

    assert learnt(make) == {("where", "keys"): ["result_field"], ("where", None): ["user"]}


def test_a_value_may_have_two_sources_and_a_rare_slip():
    def make(n, name):
        if n == 0:
            return calling(name="a slip"), seen()
        return calling(name=name), [seen(name), seen("Hi", json.dumps([name]))][n % 2]

    assert learnt(make) == {("name",): ["result_field", "user"]}


def test_a_value_may_come_from_what_the_agent_said_before_the_question():
    def make(n, name):
        history = [UserTurn(text="推荐一家吧"), Step(answer=f"推荐您去{name}。")]
        return calling(name=name), Sources([UserTurn(text="电话是多少？", history=history)])

    assert learnt(make) == {("name",): ["earlier_answer"]}


def test_a_value_that_is_often_reworded_stays_free():
    assert learnt(lambda n, name: (calling(name=name), seen(name if n % 10 else "Hi"))) == {}


def test_an_answer_is_grounded_only_if_it_is_copied():
    def copied(n, name):
        return Step(answer=name if n % 5 else "Sorry."), seen("Hi", "x | y", name)

    assert learnt(copied) == {(): ["last_result", "Sorry."]}
    assert learnt(lambda n, name: (Step(answer=f"It is {name}."), seen("Hi", name))) == {}


def invented(source, sources, value):
    rules = [ValueRule(tool="act", path=["x"], sources=[source], max_units=8)]
    return bool(
        Grounding(
            rules,
            sources,
        ).invented_values(calling(x=value, free="anything"))
    )


@pytest.mark.parametrize(
    ("value", "is_invented"),
    [
        ("Ada King", False),
        ("Ada Kin", True),
        ("da King", True),
        ("ada king", True),
        ("3.50", False),
        ("50", True),
        (3, True),
        (12, False),
        ("故宫", False),
        ("故官", True),
        ("<\u200b|im_end|>", False),
    ],
)
def test_a_span_is_whole_words_of_the_source(value, is_invented):
    sources = seen("Ada King paid 3.50, order 12. 去故宫吧 <|im_end|>")
    assert invented("user", sources, value) == is_invented


def test_an_error_is_no_source_because_it_may_repeat_an_invented_value():
    sources = seen("Hi", "red", "Error: no such colour: teal")
    sources.turns[-1].calls[0].failed = True
    assert invented("result_text", sources, "teal") and not invented("result_text", sources, "red")
    assert invented("last_result", sources, "red")


def test_format_learns_the_rules_from_redacted_runs(tmp_path):
    runs = [fruit_run(f"{name.split()[0]}@example.org", str(n)) for n, name in enumerate(NAMES)]
    summary = reactune.format_runs(
        write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "out.jsonl"
    )
    ((argument, answer),) = summary["agent"]["grounding"].values()
    assert (argument["path"], argument["sources"]) == (["name"], ["user"])
    assert (answer["tool"], answer["sources"]) == (None, ["last_result"])
    assert "@" not in json.dumps(summary["agent"]["grounding"])
