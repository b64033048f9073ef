import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune import Call, Config, Step, UserTurn
from reactune.redaction import Redactor
from reactune.redaction.numbers import passes_luhn
from support import fruit_run, read_lines, write_lines, write_runs

REDACTOR = Redactor.from_settings(Config().redact)
KEY = "sk-proj-" + "a1B2c3D4" * 4
SECRETS = [
    KEY,
    "ghp_" + "x9Y8z7" * 6,
    "AKIA" + "QWERTYUIOPASDFGH",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl",
    "li.na+shop@mail.corp.cn",
    "13812345678",
    "+86 138-1234-5678",
    "(415) 555-2671",
    "+44 20 7946 0958",
    "010-65529988",
    "4111111111111111",
    "5500 0000 0000 0004",
    "11010519491231002X",
]


def shape(text):
    return re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub(r"\d", "0", text)))


def copying(value, **fields):
    result = json.dumps({"note": f"电话\n{value}", "nested": json.dumps({"at": f"\t{value}"})})
    call = Call(tool="price", arguments={"name": value}, observation=result)
    return fruit_run(
        turns=[UserTurn(text=f"查{value}的"), Step(calls=[call]), Step(answer=value)], **fields
    )


@pytest.mark.parametrize("secret", SECRETS)
def test_a_value_keeps_its_shape_and_is_copied_through_the_run(secret):
    run, other = copying(secret), copying(secret, id="other")
    assert REDACTOR.redact(run).total() == REDACTOR.redact(other).total() == 1
    new = run.answer
    assert secret not in run.to_line() and shape(new) == shape(secret) and new != other.answer
    assert run.turns == copying(new).turns


def test_a_number_matches_however_it_is_written():
    call = Call(tool="price", arguments={"name": 4155552671, "card": "4111111111111111"})
    asked = UserTurn(text="Call (415) 555-2671 about 4111 1111 1111 1111")
    run = fruit_run(turns=[asked, Step(calls=[call])])
    REDACTOR.redact(run)
    phone, card = call.arguments.values()
    assert re.sub(r"\D", "", run.question) == f"{phone}{card}"
    assert phone != 4155552671 and card != "4111111111111111" and passes_luhn(card)


@pytest.mark.parametrize(
    "text",
    [
        "password=hunter42",
        "Authorization: Bearer abc123def456",
        "postgres://app:s3cretpw@db/x",
        "密码：Zq8mw3Lp",
        "密码是：123456",
        "my password is: P@ss$w0rd",
        '{"password":"sunshine"}',
        "call 415 555 2671",
        "phone: 5552671234",
    ],
)
def test_what_its_label_gives_away(text):
    assert REDACTOR.redact_text(text) != text and shape(REDACTOR.redact_text(text)) == shape(text)


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-05-13 at 14:00:00, from 1990-1995, ISBN 978-0-306-40615-7, host 192.168.100.200",
        "1716800000000 ms, 3.13812345678, order A13812345678, 1,234,567,890 yuan, logo@2x.png",
        "token = get_token2(); api_key = self.api_key; max_tokens: 4096; sk-learn-is-a-library",
        '{"next_page_token": "abc123def456"}',
        '{"url":"http://host:8080","by":"@ann"} 15000000000 yuan in 2019 2020 2021 2022',
    ],
)
def test_ordinary_text_is_left(text):
    assert REDACTOR.redact_text(text) == text


@given(st.lists(st.sampled_from([*SECRETS, "\n", "\\", '"', "电", "1", "-", " ", "@", "n"])))
def test_nested_json_stays_valid(parts):
    text = json.dumps({"a": json.dumps("".join(parts))})
    assert len(json.loads(json.loads(REDACTOR.redact_text(text))["a"])) == len("".join(parts))


def test_import_takes_out_keys_and_later_stages_the_rest(tmp_path):
    asked = [{"role": "user", "content": f"Use {KEY} for ann@corp.com, 13812345678"}]
    said = {"role": "assistant", "content": "Action: mail[ann@corp.com]"}
    later = [*asked, said, {"role": "user", "content": "Observation: sent to 13812345679"}]
    replies = [said, {"role": "assistant", "content": "Action: Finish[sent]"}]
    log = [
        {"request": {"messages": m}, "response": {"choices": [{"message": reply}]}, "outcome": 1}
        for m, reply in zip((asked, later), replies, strict=True)
    ]
    runs, kept = tmp_path / "runs.jsonl", tmp_path / "kept.jsonl"
    assert reactune.import_logs([write_lines(tmp_path / "log", log)], runs)["keys_redacted"] == 1
    assert KEY not in runs.read_text() and "ann@corp.com" in runs.read_text()
    assert reactune.curate(runs, kept)["redacted"] == {"key": 1, "email": 1, "phone": 2}
    (run,) = reactune.read_trajectories(kept)
    assert [request["messages"][0]["content"] for request, _ in run.exchanges()] == [
        run.question
    ] * 2
    for source in (runs, kept):
        reactune.format_runs(source, tmp_path / "chat.jsonl")
        text = (tmp_path / "chat.jsonl").read_text() + kept.read_text()
        assert "ann@corp" not in text and "1381234567" not in text
        assert len(set(re.findall(r"\w+@\w+", (tmp_path / "chat.jsonl").read_text()))) == 1


def test_a_shared_prompt_stays_shared_and_can_be_kept(tmp_path):
    runs = [fruit_run(name, instructions="Refer to help@shop.com.") for name in "ab"]
    source = write_runs(tmp_path / "runs.jsonl", runs)

    def prompts(*settings):
        reactune.curate(source, tmp_path / "kept.jsonl", reactune.load_config(None, settings))
        return {row["instructions"] for row in read_lines(tmp_path / "kept.jsonl")}

    (prompt,) = prompts()
    assert "help@shop" not in prompt
    for setting in (
        "redact.keep=help@shop.com",
        "redact.kinds=[]",
        "agent.instructions=help@shop.com",
    ):
        assert prompts(setting) == {"Refer to help@shop.com."}


def test_a_password_that_is_a_word_is_replaced_only_where_it_is_one():
    text = REDACTOR.redact_text("postgres://app:postgres@db/x runs postgres; pwd=abc123, xabc123")
    assert re.fullmatch(r"postgres://app:\w{8}@db/x runs postgres; pwd=\w{6}, xabc123", text)
    assert ":postgres@" not in text and "=abc123" not in text


def test_a_later_stage_redacts_the_kinds_that_curation_was_told_to_leave(tmp_path):
    runs, kept = write_runs(tmp_path / "runs.jsonl", [copying("ann@corp.com")]), tmp_path / "kept"
    reactune.curate(runs, kept, reactune.load_config(None, ["redact.kinds=key"]))
    reactune.format_runs(kept, tmp_path / "chat.jsonl")
    assert "ann@corp" in kept.read_text()
    assert "ann@corp" not in (tmp_path / "chat.jsonl").read_text()


def redacted(question, result, answer="Done.", **arguments):
    call = Call(tool="find", arguments=arguments, observation=result)
    run = fruit_run(turns=[UserTurn(text=question), Step(calls=[call]), Step(answer=answer)])
    REDACTOR.redact(run)
    return run.question, call.observation, run.answer


@pytest.mark.parametrize(
    "texts",
    [
        ("Revenue?", '{"revenue": 15683688593}', "It was $15,683,688,593."),
        ("营收多少？", "营收：15683688593", "15683688593元。"),
        ("算一下 123456*123456", "15241383936", "好了。"),
        ("GDP?", "15683688593", "About 15.68 billion."),
        ("Where?", "PWD=/home/user1/project", "q@k.transpose(1,2)"),
        ("How large?", '{"shares_out": 13812345678}', "It has 13812345678."),
        ("Stock?", '{"name": "iPhone 15", "id": "6410027755", "sku": "767-402-6370"}', "Yes."),
        ("iPhone 6410027755?", "Headphones 6410027756", "Yes."),
        ("Where is order 4111111111111111?", '{"order_id": "4111111111111111"}', "Sent."),
        ("Where is 20240513000000017?", "20240513000000017 is on its way", "Sent."),
        ("Clone it.", "git@github.com:acme/x.git icon@2x.webp react@18.2.0.tgz", "Done."),
        ("Copy it.", "scp a deploy@host.example.org:/srv\n+@app.route", "Done."),
        ("Why?", "Box(inner=box1, secret=box1.secret)\nlogin(token=token2, x=1)", "Shared."),
        ("My password is incorrect.", "The password is required.", "My password is too short"),
        ("Password: incorrect", "login(password=secret_word)", "密码是required"),
        (
            "connect(password=sunrise)",
            "password = sunrise\npassword: newpass",
            "password: SecretStr",
        ),
        ("Password: please check it", "password: varchar", "password: boolean;"),
        ("Due 03/12/2026 or 012/2026?", "See /files/030/12345678/a", "Invoice 0123/2026001"),
    ],
)
def test_values_that_only_look_private_stay(texts):
    assert redacted(*texts) == texts


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Call me at 4155550171 or on 0301234567.", "0301234567"),
        ("Mine is 07700 900123.", "900123"),
        ("My password is correcthorse, thanks.", "correcthorse"),
        ("user: bob\npassword: sunshine\nhost: db", "sunshine"),
        ("mysql --password=sunshine -u bob", "sunshine"),
        ("Log in as bob, Password: Sunshine.", "Sunshine"),
        ("我的密码是sunshine，请帮我登录", "sunshine"),
        ("It is 030/12345678.", "2345678"),
        ("Telefon: 0221 / 98 76 54", "98 76 54"),
        ("请打030/12345678找他", "2345678"),
        ("It is 078-05-1120.", "078-05-1120"),
        ("SSN: 078051120", "078051120"),
        ("From josé@example.com", "osé"),
        ("https://shop.example/?email=bob%40example.com", "bob"),
        ('{"userPhone": 13812345678}', "13812345678"),
        ('{"user_id": "13812345678"}', "13812345678"),
        ('{"id": "11010519491231002X"}', "19491231"),
        ("Charge my account 4111111111111111", "4111111111111111"),
        ("Card to use for this order: 4111111111111111", "4111111111111111"),
        ("It is 4111.1111.1111.1111", "1111.1111"),
        ("Reach us anytime: +44 20 7946 0958", "7946 0958"),
        ('{"cc": 4111111111111111, "phones": ["4155550171", "4155550172"]}', "5550172"),
        ("name,phone\nAnn Leeson of Marketing,4155550172", "5550172"),
        ("(user bob, password: Hunter22)", "Hunter22"),
        ("DB_PASS=xK9mP2vL8q", "xK9mP2vL8q"),
        ("Ask bob.ray@corp.com(work)", "ray"),
        ("Order 13812345678. My phone is 13812345678.", "13812345678"),
    ],
)
def test_private_values_in_other_spellings_go(text, secret):
    assert secret not in redacted(text, "ok")[0]


def test_an_answer_that_quotes_part_of_a_number_still_agrees_with_it():
    answer = "Sent to the number ending in 0171, which is 4,155,550,171."
    _, result, answer = redacted("Text me.", '{"phone": "4155550171"}', answer)
    phone = json.loads(result)["phone"]
    assert phone != "4155550171"
    assert answer == f"Sent to the number ending in {phone[-4:]}, which is {int(phone):,}."


def test_a_name_in_the_question_still_leads_to_its_address():
    people = ["akira.sato@atlas.com", "nia.moss@atlas.com", "jsmith@atlas.com"]
    question, result, _ = redacted("Move Akira's meeting with Smith.", json.dumps(people))
    akira, nia, smith = json.loads(result)
    assert question == "Move Akira's meeting with Smith."
    assert akira.startswith("akira.") and smith[1:].startswith("smith@")
    assert not {"sato", "nia", "moss", "atlas"} & set(re.findall(r"\w+", result))
    assert len({address.split("@")[1] for address in (akira, nia, smith)}) == 1


def test_an_address_changes_even_if_the_run_has_all_of_its_words():
    _, result, _ = redacted("Mail Ann Lee of Corp.", "ann.lee@corp.com?to=ann.lee%40corp.com")
    plain, encoded = result.split("?to=")
    assert plain.startswith("ann.lee@") and "corp" not in plain
    assert encoded == plain.replace("@", "%40")
