import pytest

from reactune import InputError, read_tasks

QUESTION = "青岛啤酒和贵州茅台, 哪个贵?"
JSONL = f'{{"question": "{QUESTION}", "answer": 1488.21, "kind": "x"}}\n'
CSV = f'question,answer,kind\n"{QUESTION}",1488.21,x\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", JSONL),
        ("t.jsonl", "\r\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("t.json", f"[\n{JSONL}]"),
        ("t.csv", CSV),
        ("t.csv", f"My tasks;;\r\n\r\nQuestion;Answer;kind\r\n{QUESTION};1488.21;x\r\n;;\r\n"),
    ],
)
def test_however_it_was_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    (task,) = read_tasks(tmp_path / name)
    assert (task.question, task.answer, task.data) == (QUESTION, "1488.21", {"kind": "x"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", JSONL + "\n{oops\n", "t.jsonl:3: this is not valid JSON"),
        ("t.jsonl", JSONL + '{"words": "q"}', 't.jsonl:2: this task has no "question"'),
        ("t.jsonl", JSONL * 2, "t.jsonl:2: this repeats the task of line 1"),
        ("t.jsonl", JSONL + '{"question": "\\ud83d"}', "t.jsonl:2: .*surrogate"),
        ("t.jsonl", (JSONL + JSONL.replace("x", "y")).encode() + b'"\xe9"', "t.jsonl:3: .*UTF-8"),
        ("t.jsonl", "", "holds no tasks"),
        ("t.json", f"[\n{JSONL},\n{{oops}}]", "t.json:4: this is not valid JSON"),
        ("t.csv", CSV + "a,b,c,d\n", "t.csv:3: this row has more cells"),
        ("t.csv", CSV + '"open,b,c\n', "t.csv:3: this is not valid CSV"),
        ("t.csv", "words,answer\na,b\n", "no column is named question"),
    ],
)
def test_bad_files_name_the_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        read_tasks(tmp_path / name)
