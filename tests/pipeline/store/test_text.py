import gzip
import json
import random
import subprocess
import sys

import pytest

from reactune import InputError, read_records, read_tasks
from reactune.store.text import read_text

QUESTIONS = {
    "gb18030": ["青岛啤酒和贵州茅台, 哪个贵?", "今天北京的天气怎么样?", "请帮我查一下订单的状态。"],
    "big5": ["台北今天的天氣怎麼樣?", "請幫我查詢訂單的狀態。", "這個產品的價格是多少?"],
    "shift_jis": ["東京の今日の天気はどうですか?", "注文の状況を確認してください。", "値段は?"],
    "euc_jp": ["東京の今日の天気はどうですか?", "注文の状況を確認してください。", "値段は?"],
    "cp949": ["오늘 서울 날씨는 어때요?", "주문 상태를 확인해 주세요.", "가격은 얼마입니까?"],
    "cp1250": ["Jaka jest dziś pogoda w Łodzi?", "Proszę sprawdzić zamówienie.", "Ile kosztuje?"],
    "cp1253": ["Τι καιρό κάνει στην Αθήνα;", "Ελέγξτε την παραγγελία μου.", "Πόσο κοστίζει;"],
    "cp1256": ["كيف حال الطقس اليوم؟", "أين طلبي؟", "كم سعر هذا المنتج؟"],
    "cp1251": ["Какая сегодня погода в Москве?", "Проверьте мой заказ.", "Сколько это стоит?"],
    "cp1252": ["Quel temps fait-il à Genève ?", "Vérifiez l’état du colis.", "Ça coûte 5 € ?"],
}
ENGLISH = "What is the price of tin today? "


def jsonl(questions):
    return "".join(json.dumps({"question": q}, ensure_ascii=False) + "\n" for q in questions)


def csv(questions):
    return "question,answer\n" + "".join(f'"{question}",1\n' for question in questions)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.jsonl"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("write", [jsonl, csv])
@pytest.mark.parametrize("encoding", QUESTIONS)
def test_legacy_encodings(saved, encoding, write):
    path = saved(write(QUESTIONS[encoding]).encode(encoding), f"tasks.{write.__name__}")
    assert [task.question for task in read_tasks(path)] == QUESTIONS[encoding]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("questions", [QUESTIONS["gb18030"], [ENGLISH]])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"]
)
def test_unicode_and_gbk(saved, encoding, questions, pack):
    text = jsonl(questions)
    assert read_text(saved(pack(text.encode(encoding)))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("text", ["", "a", "é", "中", "{}", "a😀", "\x1b[32mThought\x1b[0m\n"])
def test_tiny_utf8(saved, text, encoding):
    assert read_text(saved(text.encode(encoding))) == text


@pytest.mark.parametrize("start", ["", "\x1b[32mThought\x1b[0m\n", "crashed \0\0\0\n"])
@pytest.mark.parametrize("repeats", [1_000, 50_000])
def test_utf8_far_into_an_ascii_file(saved, start, repeats):
    text = start + ENGLISH * repeats + "café 中文\n"
    assert read_text(saved(text.encode())) == text


def test_gbk_in_a_mostly_english_log(saved):
    text = jsonl(ENGLISH * 1_000 + question for question in QUESTIONS["gb18030"])
    assert read_text(saved(text.encode("gbk"))) == text


@pytest.mark.parametrize("magic", [b"", b"\x89PNG\r\n\x1a\n", b"PK\x03\x04", b"%PDF-1.7\n"])
def test_binary_is_refused(saved, magic):
    path = saved(magic + random.Random(0).randbytes(4096))
    with pytest.raises(InputError, match=r"log.jsonl:\d+: this is not UTF-8 text"):
        read_text(path)
    with pytest.raises(InputError, match=r"log.jsonl:1: this is not"):
        read_tasks(path)


@pytest.mark.parametrize("ending", [b'{"question": "\xff"}\n{}\n', b'{"question": "\xe4\xb8'])
@pytest.mark.parametrize("language", QUESTIONS)
def test_broken_utf8_is_reported_with_its_line(saved, language, ending):
    questions = QUESTIONS[language] * 2
    records = read_records(saved(jsonl(questions).encode() + ending))
    assert [next(records)[1]["question"] for _ in questions] == questions
    with pytest.raises(InputError, match=r"log.jsonl:7: this is not UTF-8 text"):
        next(records)


def test_an_encoding_other_than_unicode_is_named_once(saved, capsys):
    read_tasks(saved(csv(QUESTIONS["gb18030"]).encode(), "plain.csv"))
    assert capsys.readouterr().err == ""
    read_tasks(saved(csv(QUESTIONS["gb18030"]).encode("gbk"), "excel.csv"))
    assert capsys.readouterr().err.count("excel.csv as gb18030") == 1


def test_chardet_is_imported_late():
    code = "import sys, reactune.store.text; sys.exit('chardet' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
