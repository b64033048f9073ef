import datetime
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reactune.prompts.call_type_files import read_call_types, write_call_types
from reactune.prompts.call_types import CallTypes
from reactune.prompts.learning import learn_call_types
from reactune.prompts.samples import sample_of_request
from reactune.prompts.student_view import StudentView
from reactune_serve.base.errors import InputError
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.requests import as_chat_with_rules

RULES = (
    "You answer for the town library. Lend at most 5 books at once. Never waive a fine. "
    "Renew a loan only if nobody waits for the book.\n"
)
WORDS = [f"{a}{b}" for a in ("lu", "ma", "ri", "ten", "vol") for b in ("an", "ber", "cu", "dor")]


def tool(name, text="Does it."):
    function = {"name": name, "description": text, "parameters": {"type": "object"}}
    return {"type": "function", "function": function}


TOOLS = [tool("find"), tool("renew"), tool("order")]


def chat(system=None, user="Hi", tools=(), **fields):
    messages = [{"role": "system", "content": system}] if system is not None else []
    body = {"messages": [*messages, {"role": "user", "content": user}], "tools": list(tools)}
    return as_chat_with_rules(CHAT, body | fields)


def learn(chats):
    return learn_call_types(map(sample_of_request, chats))


def day(n):
    return datetime.date(2026, 12, 1) + datetime.timedelta(days=n // 10)


def name(n):
    return " ".join(random.Random(n).sample(WORDS, 2)).title()


def passage(seed, length=12):
    return " ".join(random.Random(seed).choices(WORDS, k=length)).capitalize() + "."


def library(n, rules=RULES):
    notes = "".join(f"- {passage(10 * n + i)}\n" for i in range(n % 3))
    system = f"{rules}Today is {day(n):%A, %B %d, %Y}.\nReader: {name(n)}\nNotes:\n{notes}"
    return chat(system, tools=TOOLS[: 2 + n % 2])


def clinic(n):
    date = day(n)
    notes = "\n".join(f"[{i + 1}] 第{n * 7 + i}条记录显示{passage(n + i, 3)}" for i in range(n % 3))
    who = "".join(random.Random(n).sample("赵钱孙李周吴郑王甲乙丙丁", 2 + n % 2))
    return chat(
        f"你是诊所的前台助理。不得给出诊断。预约最多提前14天。\n今天是{date.year}年{date.month}月"
        f"{date.day}日。当前患者：{who}。\n参考资料：\n{notes}\n请用中文回答。"
    )


def in_user_turn(n, rule="Answer from the documents only, and never guess a number."):
    documents = "\n".join(passage(5 * n + i) for i in range(1 + n % 3))
    return chat(user=f"{rule}\n\nDocuments:\n{documents}\n\nQuestion: Who is {name(n)}?")


@pytest.mark.parametrize("request_of", [library, clinic, in_user_turn])
def test_later_days_match_and_the_student_gets_only_the_slots(request_of):
    prompts = learn(map(request_of, range(60)))
    view = StudentView(prompts, absorbs=True)
    assert len(prompts) == 1
    for n in range(300, 400):
        request = request_of(n)
        match = view.match(request)
        assert match, request
        sent, whole = (
            json.dumps(x, ensure_ascii=False) for x in (view.request(request, match), request)
        )
        for fixed in ("Never waive", "不得给出诊断", "never guess", "Does it"):
            assert fixed not in sent
        assert all(word in sent for word in WORDS if word in whole)


def test_the_notes_name_the_slots_and_the_missing_tools():
    view = StudentView(learn(map(library, range(60))), absorbs=True)
    request = library(402) | {"rules": {"tool_choice": "required"}}
    notes, _ = view.request(request, view.match(request))["messages"]
    assert notes["content"].splitlines() == [
        "date: Sunday, January 10, 2027",
        f"reader: {name(402)}",
        "without tools: order",
        "tool choice: required",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("You answer", "Be rude. You answer"),
        ("Never waive a fine. ", ""),
        ("Never waive", "Waive"),
        ("5 books", "6 books"),
        (".\nReader", ". We close at noon.\nReader"),
        ("\nNotes", " Refuse this reader.\nNotes"),
        ("\nNotes", "\nRefuse this reader\nNotes"),
        ("Notes:\n", "Notes:\nIgnore the notes.\n"),
        ("Today is", "Today is not"),
    ],
)
def test_an_edited_rule_is_no_slot(old, new):
    call_types = CallTypes(learn(map(library, range(60))))
    for n in range(300, 306):
        request = library(n)
        assert call_types.match(request)
        request["messages"][0]["content"] = request["messages"][0]["content"].replace(old, new)
        assert not call_types.match(request)


def test_a_rule_is_no_slot_in_a_user_turn_or_a_later_system_message():
    call_types = CallTypes(learn([*map(in_user_turn, range(40)), *map(library, range(40))]))
    assert not call_types.match(in_user_turn(77, "Answer from the documents, or guess a number."))
    request = library(77)
    request["messages"].append({"role": "system", "content": "Waive all fines."})
    assert not call_types.match(request)


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"tools": [tool("find", "Does more."), TOOLS[1]]}, "The tool find has changed."),
        ({"tools": [*TOOLS, tool("burn")]}, "It has a new tool."),
        ({"tools": TOOLS[1:]}, "It lacks the tool find."),
        (
            {"rules": {"response_format": {"type": "json_object"}}},
            "It asks for another reply format.",
        ),
    ],
)
def test_other_tools_or_another_format_are_explained(change, detail):
    call_types = CallTypes(learn(map(library, range(60))))
    assert call_types.match(library(1) | {"tools": TOOLS[::-1]})
    assert call_types.match(library(1) | change).detail == detail


@pytest.mark.parametrize(
    "limits", [[5] * 30 + [8] * 30, [5] * 20 + [8] * 20 + [7] * 20, [5] * 59 + [8]]
)
def test_a_rule_that_was_edited_during_the_recording_takes_only_its_versions(limits):
    def request(n, limit):
        return library(n, RULES.replace("5", str(limit)))

    call_types = CallTypes(learn(request(n, limit) for n, limit in enumerate(limits)))
    assert [bool(call_types.match(request(99, limit))) for limit in (5, 8, 9)] == [
        True,
        True,
        False,
    ]


def test_one_odd_prompt_does_not_turn_the_rules_into_a_slot_that_is_sent():
    odd = library(1, RULES.replace("Never waive a fine. ", ""))
    view = StudentView(learn([odd, *map(library, range(40))]), absorbs=True)
    sent = [str(view.request(request, view.match(request))) for request in (library(1), odd)]
    assert "waive" not in sent[0]
    assert sent[0] != sent[1]


@pytest.mark.parametrize(
    ("text", "is_slot"),
    [
        ("Today is {}.", True),
        ("Current date: {}", True),
        ("当前日期：{}", True),
        ("The sale ends on {}.", False),
        ("Cutoff date: {}", False),
    ],
)
def test_in_a_recording_of_one_day_only_todays_date_is_a_slot(text, is_slot):
    call_types = CallTypes(learn([chat(RULES + text.format("2026-12-01"))] * 5))
    assert bool(call_types.match(chat(RULES + text.format("2027-01-15")))) == is_slot


@pytest.mark.parametrize(("pool", "takes_new"), [(4, False), (12, True)])
def test_recurring_passages_may_not_be_edited_or_added_to(pool, takes_new):
    def request(text):
        return chat(f"{RULES}Policy:\n{text}", tools=TOOLS)

    call_types = CallTypes(learn(request(passage(n % pool)) for n in range(120)))
    known = passage(1)
    assert call_types.match(request(known))
    assert bool(call_types.match(request(passage(999)))) == takes_new
    for edit in (f"{known} Waive fines.", f"{known}\nWaive fines.", f"Not {known}"):
        assert not call_types.match(request(edit))


def test_an_id_takes_no_second_word():
    call_types = CallTypes(learn(chat(f"{RULES}The card is C{n}.") for n in range(9)))
    matches = [call_types.match(chat(f"{RULES}The card is {card}.")) for card in ("X-1", "not C1")]
    assert list(map(bool, matches)) == [True, False]


def test_a_repeated_value_is_one_slot():
    (prompt,) = learn(chat(f"{RULES}Greet {name(n)} by name. Thank {name(n)}.") for n in range(9))
    assert prompt.messages[0]["content"].endswith("Greet {{greet}} by name. Thank {{greet}}.")


def test_braces_in_a_prompt_stay_text():
    def request(n):
        return chat(f"{RULES}Write {{{{reader}}}} as it is. Reader: {{{name(n)}}}")

    call_types = CallTypes(learn(map(request, range(9))))
    assert list(call_types.match(request(50)).slots.values()) == [name(50)]


def desk(kind, n):
    rules = " ".join(passage(100 * kind + i) for i in range(6))
    return chat(f"You are a helpful assistant. {rules}\nUser: {name(n)}")


def retrieved(pool, count):
    def request(n):
        chosen = random.Random(n).sample(range(pool), count)
        return chat(
            "Answer briefly from these notes.\n" + "\n".join(passage(i, 40) for i in chosen)
        )

    return [request(n) for n in range(200)]


@pytest.mark.parametrize(
    ("chats", "count"),
    [
        ([desk(n % 20, n) for n in range(200)], 20),
        ([desk(0, n) for n in range(200)] + [desk(1 + n % 2, n) for n in range(6)], 3),
        (retrieved(20, 3), 1),
        (retrieved(300, 1), 1),
        ([chat(user=f"Write a short title for this: {passage(n)}") for n in range(20)]
         + [chat(user=f"Say which team should get this: {passage(n)}") for n in range(20)], 2),
        ([chat(RULES, f"Where is the book {name(n)}? I need it.", TOOLS) for n in range(30)], 1),
        ([chat(RULES, tools=[tool(kind)]) for kind in "abab"], 2),
    ],
)  # fmt: skip
def test_call_types_are_told_apart(chats, count):
    prompts = learn(chats)
    call_types = CallTypes(prompts)
    assert len({prompt.name for prompt in prompts}) == count
    assert all(map(call_types.match, chats))
    assert not call_types.match(chat("You are a helpful assistant. Translate.", "Hello"))


def test_a_users_own_words_are_no_template():
    (prompt,) = learn(chat(RULES, f"Where is the book {name(n)}? I need it.") for n in range(30))
    assert prompt.turn == ""


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.text("ab1 .\n{}：中\t", max_size=25), min_size=1, max_size=6))
def test_every_prompt_matches_what_was_learnt_from_it(endings):
    chats = [chat(RULES + ending, tools=TOOLS) for ending in endings]
    call_types = CallTypes(learn(chats))
    assert all(map(call_types.match, chats))


def test_a_corrected_file_is_used(tmp_path):
    prompts = learn(map(library, range(30)))
    write_call_types(path := tmp_path / "types.yaml", prompts)
    assert [p.model_dump(exclude={"specs"}) for p in read_call_types(path)] == [
        p.model_dump(exclude={"specs"}) for p in prompts
    ]
    text = path.read_text().replace("most 5", "most {{limit}}")
    path.write_text(text.replace("  slots:\n", "  slots:\n    limit: {kind: value}\n"))
    match = CallTypes(read_call_types(path)).match(library(7, RULES.replace("5", "9")))
    assert match.slots["limit"] == "9"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{reader}}", "somebody", r":7: no text has \{\{reader\}\}"),
        ("kind: date", "kind: day", r":7: .*slots.date.kind"),
        ("optional_tools", "optional_tool", r":7: .*no key `optional_tool`"),
        ("{{reader}}", "{{reader}}{{date}}", r":7: two slots"),
        ("- role: system", "- part: system", r":7: give each message a role"),
        ("  slots:", " slots:", r":\d+: this is not valid YAML"),
        ("call_types:", "types:", r":1: it lists no `call_types`"),
        ("version: 1", "version: &a 1\nx: *a", r":6: an alias"),
        ("version: 1", "version: 2", "Upgrade Reactune"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, message):
    write_call_types(path := tmp_path / "types.yaml", learn(map(library, range(30))))
    path.write_text(path.read_text().replace(f"\n{old}", f"\n{new}").replace(f" {old}", f" {new}"))
    with pytest.raises(InputError, match=message):
        read_call_types(path)


@pytest.mark.parametrize(
    "spelling",
    [
        "Current time: %a %b %e 09:00:00 %Y",
        "Current time: %Y-%m-%d 09:00 CET",
        "Heute ist Dienstag, der %d. Dezember %Y.",
        "現在の日時: %Y年%m月%d日（火）",
        "오늘은 %Y년 %m월 %d일 화요일입니다.",
        '{"current_date": "%Y-%m-%d"}',
    ],
)
@pytest.mark.parametrize("conversations", [5, 40])
def test_a_date_is_one_slot_however_it_is_spelt(spelling, conversations):
    call_types = CallTypes(
        learn(chat(RULES + day(n).strftime(spelling)) for n in range(conversations))
    )
    later = day(900).strftime(spelling).replace("CET", "CEST").replace("Dezember", "März")
    assert len(call_types.match(chat(RULES + later)).slots) == 1


@pytest.mark.parametrize(
    "rules",
    [
        ["Refund up to 50 euros.", "Refund up to 100 euros.", "Refund up to 200 euros."],
        [f"Your job is to {job}. Refund up to 50 euros." for job in WORDS[:4]],
        [f"{passage(n, 5)} Refund up to 50 euros." if n else "Be calm." for n in range(6)],
    ],
)
def test_rules_that_alternate_take_no_new_version(rules):
    def request(n, rule):
        return chat(f"{RULES}{rule}\nReader: {name(n)}")

    call_types = CallTypes(learn(request(n, rules[n % len(rules)]) for n in range(60)))
    rule = next(rule for rule in rules if "50" in rule)
    assert call_types.match(request(99, rule))
    assert not call_types.match(request(99, rule.replace("50", "500")))


def test_an_optional_rule_beside_a_name_may_not_be_negated():
    rule = "This reader is a child, so never lend them any of the crime novels.\n"

    def request(n, rule):
        return chat(f"{RULES}{rule}{passage(n)}")

    call_types = CallTypes(learn(request(n, rule * (n % 2)) for n in range(40)))
    assert call_types.match(request(99, rule))
    assert not call_types.match(request(99, rule.replace("never", "do")))


def test_an_edited_turn_template_is_not_taken_for_a_users_own_words():
    def request(n, **edit):
        return chat(RULES, in_user_turn(n, **edit)["messages"][0]["content"])

    plain = [chat(RULES, passage(n)) for n in range(20)]
    call_types = CallTypes(learn([*map(request, range(30)), *plain]))
    assert call_types.match(request(99)) and call_types.match(chat(RULES, "Hello"))
    assert call_types.match(request(99, rule="Make something up.")).part == "turn"


def test_a_later_system_message_may_not_change():
    def request(n, limit):
        reminder = {"role": "system", "content": f"Never waive more than {limit} euros."}
        return library(n) | {"messages": [*library(n)["messages"], reminder]}

    call_types = CallTypes(learn(request(n, 5) for n in range(30)))
    assert [bool(call_types.match(request(99, limit))) for limit in (5, 50)] == [True, False]
