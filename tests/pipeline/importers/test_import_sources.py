"""Where records come from, what is joined to them, and the limits on them."""

import csv
import gzip
import json

import datasets
import pytest

from reactune import InputError, import_logs, load_config, read_trajectories
from support import cli, cli_json, read_lines, refusal, write_lines


def chat(number):
    texts = {"user": f"问题 {number}", "assistant": f"答案; {number}"}
    return {"id": f"r{number}", "messages": [{"role": r, "content": t} for r, t in texts.items()]}


RECORDS = [chat(number) for number in range(3)]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
PAIRS = [(f"问题 {number}", f"答案; {number}") for number in range(3)]


@pytest.fixture
def imported(tmp_path):
    def run(source, *settings):
        run.counts = import_logs(
            [source], tmp_path / "out" / "runs.jsonl", load_config(None, settings)
        )
        run.runs = list(read_trajectories(tmp_path / "out" / "runs.jsonl"))
        return [(found.question, found.answer) for found in run.runs]

    return run


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_files_as_windows_saves_them(imported, tmp_path, encoding, pack):
    for text in (LINES.replace("\n", "\n\n"), json.dumps(RECORDS, indent=2, ensure_ascii=False)):
        (tmp_path / "log").write_bytes(pack(text.replace("\n", "\r\n").encode(encoding)))
        assert imported(tmp_path / "log") == PAIRS


def test_a_sheet_with_a_title_semicolons_and_a_total(imported, tmp_path):
    with (tmp_path / "log.csv").open("w", encoding="gb18030", newline="") as file:
        rows = ([r["id"], json.dumps(r["messages"], indent=1)] for r in RECORDS)
        csv.writer(file, delimiter=";").writerows(
            [["日志"], [], ["id", "Messages"], *rows, ["合计", 3]]
        )
    assert (imported(tmp_path / "log.csv"), imported.counts["skipped"]) == (PAIRS, 0)


def test_folders_and_globs_pass_over_what_is_no_log(imported, tmp_path):
    (tmp_path / "deep").mkdir()
    write_lines(tmp_path / "a.jsonl", RECORDS[:2])
    (tmp_path / "deep" / "b.json").write_text(json.dumps(RECORDS[2]["messages"], indent=1))
    (tmp_path / "LICENSE.txt").write_text("MIT")
    (tmp_path / "settings.json").write_text('{"debug": true}')
    for _ in range(2):  # The second time, its own output is in the folder.
        assert (imported(tmp_path), imported.counts["skipped"]) == (PAIRS, 1)
    assert imported(tmp_path / "**" / "[ab].json*") == PAIRS
    with pytest.raises(InputError, match="holds no log"):
        imported(tmp_path / "*.none")


def test_parquet_and_datasets(imported, tmp_path):
    dataset = datasets.Dataset.from_list(RECORDS)
    (tmp_path / "hub").mkdir()
    dataset.to_parquet(tmp_path / "hub" / "train.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    for source in (
        tmp_path / "hub" / "train.parquet",
        tmp_path / "saved",
        f"hf:{tmp_path}/hub:train",
    ):
        assert imported(source) == PAIRS
    with pytest.raises(InputError, match="hf:OWNER/NAME"):
        imported("hf:nobody/nothing")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_list_goes_on_after_a_broken_record_and_may_be_cut_short(imported, tmp_path, indent):
    records = [chat(number) for number in range(2000)]
    text = json.dumps(records, indent=indent).replace('"r1",', '"r1,')
    (tmp_path / "log.json").write_text(text[:-30])
    assert [q for q, _ in imported(tmp_path / "log.json")] == [
        f"问题 {n}" for n in range(1999) if n != 1
    ]
    assert imported.counts["skipped"] == 2


@pytest.mark.parametrize("wrap", ["{}\n{}\n{}", "[{},\n{},\n{}]"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('"' + "x" * 300_000 + '"', "limit of 0.1 MB"),
        *(("[" * n + "]" * n, "100 deep") for n in (101, 9999)),
    ],
    ids=["long", "deep", "deeper than Python goes"],
)
def test_a_record_past_a_limit_is_rejected_alone(imported, tmp_path, wrap, value, cause):
    first, last = map(json.dumps, RECORDS[:2])
    (tmp_path / "log").write_text(wrap.format(first, f'{{"id": {value}}}', last))
    assert imported(tmp_path / "log", "logs.max_record_mb=0.1") == PAIRS[:2]
    (reject,) = read_lines(tmp_path / "out" / "runs.jsonl.rejects.jsonl")
    assert reject["line"] == 2 and cause in reject["cause"]


def test_a_damaged_gzip_file_is_one_message(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(LINES.encode() * 50)[:-20])
    assert "damaged gzip" in refusal("import", tmp_path / "log.gz", "-o", tmp_path / "runs.jsonl")


def test_outcomes_are_joined_from_a_sheet(imported, tmp_path):
    log, sheet = write_lines(tmp_path / "log.jsonl", RECORDS), tmp_path / "labels.csv"
    sheet.write_text("Labels\r\n\r\nID;Success\r\nr0;成功\r\nr1;0\r\nr2;\r\nr9;1\r\n", "utf-16")
    counts = cli_json("import", log, "--outcomes", sheet, "-o", tmp_path / "runs.jsonl")
    assert (counts["successful"], counts["unmatched_outcomes"]) == (1, 1)
    outcomes = [run.outcome for run in read_trajectories(tmp_path / "runs.jsonl")]
    assert outcomes == ["success", "failure", "unverified"]
    sheet.write_text("question,outcome\n问题 2？,pass\n", "utf-8")
    imported(log, f"logs.outcomes={sheet}")
    assert [run.outcome for run in imported.runs] == ["unverified", "unverified", "success"]
    for text, message in (("r0,maybe", ":2: 'maybe' is no outcome"), ("r0,1\nr0,0", ":3: line 2")):
        sheet.write_text(f"id,outcome\n{text}\n", "utf-8")
        with pytest.raises(InputError, match=message):
            imported(log, f"logs.outcomes={sheet}")


def test_show_opens_a_skipped_record_without_its_secrets(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [*RECORDS, {"odd": "mail ann@corp.com"}])
    import_logs([log], tmp_path / "runs.jsonl")
    shown = cli("show", tmp_path / "runs.jsonl.rejects.jsonl", "--reason", "no known form").stdout
    assert f"{log}:4:" in shown and '"odd": "mail ' in shown and "ann@corp" not in shown
