"""Bulky fields of results are left out only if the agent never drew on them."""

import json

import pytest

from reactune.core.trajectory import Call, Origin, Step, Trajectory, UserTurn
from reactune.prompts.unused_fields import find_unused_fields, without_unused_fields

LONG = "lorem ipsum " * 20
ROWS = json.dumps([{"note": LONG}])


def invoice(n):
    return {
        "number": f"INV{n}",
        "overdue": False,
        "items": [
            {"code": f"X{n}Y{i}", "cost": 1000.5 + 7 * n + i, "kind": "耗材", "blurb": LONG}
            for i in range(3 + n % 3)
        ],
        "audit": [{"day": f"2031-11-{10 + i}", "by": "robot", "seq": i + 40} for i in range(9)],
    }


def runs(reply, result=invoice, count=60, question="Show it."):
    for n in range(count):
        call = Call(tool="get", observation=json.dumps(result(n), ensure_ascii=False))
        last = reply(n)
        if isinstance(last, str):
            last = Step(answer=last)
        turns = [UserTurn(text=question), Step(calls=[call]), *filter(None, [last])]
        origin = Origin(kind="import", name="log")
        yield Trajectory(id=str(n), instructions="Rules 3, 4 and 5.", turns=turns, origin=origin)


def once(step):
    return lambda n: step if n == 0 else "Done."


def trimmed(content, *paths, tool="get"):
    call = {"id": "a", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    messages = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": content},
    ]
    result = without_unused_fields(messages, {"get": [path.split(".") for path in paths]})
    assert messages[1]["content"] == content and result[0] == messages[0]
    return result[1]["content"]


def test_bulk_that_is_never_used_goes_and_short_values_stay():
    assert find_unused_fields(runs(lambda n: f"It is INV{n}.")) == {"get": [["audit"], ["items"]]}


@pytest.mark.parametrize(
    "reply",
    [
        once("It is x0y1."),
        once("It costs $1,001.50."),
        once("都是耗材。"),
        once("Together that is 3004.5."),
        once(Step(thought="X0Y2 fits.", answer="Yes.")),
        once(Step(calls=[Call(tool="pay", arguments={"codes": ["X0Y2"]})])),
        lambda n: f"There are {3 + n % 3}.",
        lambda n: f"There are {['three', 'four', 'five'][n % 3]}.",
    ],
)
def test_a_list_that_is_used_stays_and_loses_only_its_own_unused_bulk(reply):
    assert find_unused_fields(runs(reply)) == {"get": [["audit"], ["items", "blurb"]]}


def test_nothing_goes_if_the_agent_computes_numbers_from_an_unknown_source():
    assert find_unused_fields(runs(lambda n: f"With tax: {(1000.5 + 7 * n) * 1.19:.2f}")) == {}


@pytest.mark.parametrize("reply", [once("Wait 42 hours."), lambda n: "41. Wait.\n42. Call robot."])
def test_a_chance_match_and_the_users_own_word_are_no_use(reply):
    assert ["audit"] in find_unused_fields(runs(reply, question="Ask the robot."))["get"]


def test_a_value_in_two_fields_keeps_both_unless_one_stays_anyway():
    def result(n):
        return {"n": "x", "a": [f"K{n}K", "alpha", LONG], "b": [f"K{n}K", LONG]}

    assert find_unused_fields(runs(lambda n: f"K{n}K", result)) == {}
    assert find_unused_fields(runs(lambda n: f"K{n}K" if n else "alpha", result)) == {
        "get": [["b"]]
    }


def test_evidence_is_twenty_results_that_a_step_followed():
    assert find_unused_fields(runs(lambda n: "Done.", count=19)) == {}
    assert find_unused_fields(runs(lambda n: None)) == {}


def test_keys_that_are_data_are_one_field_and_can_be_quoted():
    def result(n):
        return {"cards": {f"card_{n}0{i}": {"bank": "Acme", "terms": LONG} for i in range(3)}}

    unused = find_unused_fields(runs(lambda n: f"Use card_{n}01.", result, question="A card?"))
    assert unused == {"get": [["cards", "*", "terms"]]}
    assert "lorem" not in trimmed(json.dumps(result(999)), "cards.*.terms")


def test_what_stays_keeps_its_spelling():
    rest = '"价": 1.50,\n  "big": 1e400,\n  "s": "\\u00e9 \\"}, "'
    assert trimmed(f' {{\n  "rows": {ROWS},\n  {rest}\n}}\n', "rows") == f" {{\n  {rest}\n}}\n"
    assert trimmed(f'[{{"a":1,"rows":{ROWS}}},{{"a":2}},3]', "rows") == '[{"a":1},{"a":2},3]'


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        f'{{"id": 7, "rows": {ROWS}',
        f'{{"rows": {ROWS}}}',
        f'{{"ok": true, "error": null, "rows": {ROWS}}}',
        f'{{"error": "no such id", "rows": {ROWS}}}',
        f'{{"success": false, "id": 7, "rows": {ROWS}}}',
        f'{{"rows": [], "other": {ROWS}}}',
        f'{{"rows": "none found", "other": {ROWS}}}',
        "[" * 100_000,
    ],
    ids=range(9),
)
def test_errors_plain_text_short_values_and_a_results_only_content_stay(content):
    assert trimmed(content, "rows") == content


def test_only_the_named_tool_is_trimmed():
    content = f'{{"id": 7, "rows": {ROWS}}}'
    assert (trimmed(content, "rows"), trimmed(content, "rows", tool="put")) == (
        '{"id": 7}',
        content,
    )
