from pathlib import Path

import pytest

import reactune
from reactune.examples import hotpotqa
from reactune.tools.knowledge.documents import read_passages
from support import ROOT, cli_json, read_lines, use_tool, write_lines

PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 300 99] /Contents 4 0 R /Resources <</Font
<</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>>> endobj
4 0 obj <</Length 55>> stream
BT /F 9 Tf 9 9 Td (The warranty lasts two years.) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
startxref
0
%%EOF"""


@pytest.fixture
def load(project, embeddings):
    Path("docs").mkdir()
    Path("docs/shop.md").write_text(
        "# Shop\n## Hours\nWe open at nine.\n## Refunds\nMoney is returned."
    )
    Path("docs/配送.txt").write_bytes("青岛啤酒由冷藏车在每周三配送。".encode("gb18030"))
    Path("docs/terms.pdf").write_bytes(PDF)
    write_lines("docs/faq.jsonl", [{"title": "Pets", "text": "Dogs may come inside."}])
    return lambda *settings: reactune.load_config(project, ["knowledge.folder=docs", *settings])


@pytest.mark.parametrize(
    ("query", "source"),
    [
        ("When do you open?", "shop.md:2"),
        ("Can I bring my puppy?", "faq.jsonl:1"),
        ("啤酒哪天送到？", "配送.txt"),
        ("保修期多长？", "terms.pdf, page 1"),
        ('refund" OR (NEAR *', "shop.md:4"),
    ],
)
def test_passages_are_found_by_words_and_by_meaning(load, query, source):
    assert reactune.search(load(), query)[0]["source"] == source


def test_only_what_changed_is_read_and_embedded_again(load, capsys):
    def update():
        counts = reactune.index(load())
        return [counts[key] for key in ("passages", "changed", "embedded")]

    assert (update(), update()) == ([5, 4, 5], [5, 0, 0])
    Path("docs/shop.md").write_text(Path("docs/shop.md").read_text().replace("nine", "ten"))
    Path("docs/faq.jsonl").unlink()
    Path("docs/terms.pdf").write_bytes(PDF[:50])
    assert update() == [3, 1, 1] and "terms.pdf cannot be read as PDF" in capsys.readouterr().err
    assert "ten" in reactune.search(load(), "open")[0]["text"]


def test_words_alone_need_no_model(load):
    found = cli_json("index", "docs", "--query", "啤酒", "--set=knowledge.model=null")
    assert ([p["source"] for p in found["results"]], found["embedded"]) == (["配送.txt"], 0)


def test_it_is_a_tool_or_part_of_the_prompt_and_trained_on_as_it_was_sent(load, teacher):
    teacher.script = ["Action: search_knowledge\nAction Input: opening hours"]
    assert reactune.ask(load(), "When?").answer.startswith("[shop.md:2] Shop > Hours: We open")
    config = load("knowledge.use=inject", "knowledge.top_k=1", "collect.limit=1")
    reactune.collect(config, "runs.jsonl")
    reactune.format_runs("runs.jsonl", "rows.jsonl", config)
    sent = teacher.requests[-1]["messages"][1]
    assert sent["content"].startswith("[") and sent == read_lines("rows.jsonl")[0]["messages"][1]
    assert next(reactune.read_trajectories("runs.jsonl")).question == "Price of fig"


def test_long_text_is_cut_at_sentences_and_nothing_is_lost(tmp_path):
    text = "One two three. " * 20 + "一二三四五。" * 40 + "x" * 300
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    parts = [passage.text for passage in read_passages(tmp_path / "a.txt", 100)]
    assert max(map(len, parts)) <= 100 and parts[0].endswith(".")
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")


def test_hotpotqas_search_and_lookup(tmp_path):
    page = ["Tin", ["Tin is soft.", " It melts.", " Tin is grey."]]
    environment = hotpotqa.environment(write_lines(tmp_path / "q.jsonl", [{"context": [page]}]))
    assert use_tool(environment, "Search", entity="Tins").observation.endswith('Similar: ["Tin"]')
    assert use_tool(environment, "Lookup", keyword="tin").failed
    run, (_, lookup) = reactune.Trajectory.model_construct(turns=[]), environment.tools
    for tool, expected in (("Search", "(Result 1 / 2) Tin is soft."), ("Lookup", "(Result 2 / 2)")):
        call = reactune.Call(tool=tool, arguments={"x": "tin"}, observation="")
        run.turns.append(reactune.Step(calls=[call]))
        assert lookup("TIN", run).startswith(expected)


def test_the_reference_teacher_solves_hotpotqa(shared, tmp_path):
    settings = ["eval.arms=teacher", "eval.split=dev"]
    config = reactune.load_config(ROOT / "configs" / "hotpotqa.yaml", settings)
    arm = reactune.evaluate(config, tmp_path)["arms"]["teacher"]
    assert (arm["tasks"], arm["successes"], arm["f1"]) == (50, 50, 1)
