from pathlib import Path

import httpx2
import pytest

import reactune
from reactune.llm.rewording import term_orders
from support import solve, wait_for


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("What is the price of Beacon Farms?", "Tell me the price of beacon farms, please.", True),
        ("For round 5, what was the score?", "What was the score, for round 5?", True),
        ("青岛啤酒的收盘价是多少?", "请问青岛啤酒收盘多少钱？", True),
        ("Price of Beacon Farms?", "Price of Beacon Labs?", False),
        ("price of beacon", "price of beacon holdings", False),
        ("中国银行的收盘价", "中国建设银行的收盘价", False),
        ("Which is higher, X or Y?", "Which is lower, X or Y?", False),
        ("Rank with 5 points", "Points with rank 5", False),
        ("Price of IT Group", "Price of Group", False),
        ("Who won in group a?", "Who won in group?", False),
        ("Who scored 1.5?", "Who scored -1.5?", False),
        ("查询IT的股价", "查询BE的股价", False),
        ("美的集团的股价", "美集团的股价", False),
        ("Check Point price", "Point price", False),
        ("Translate 'thank you' to French", "Translate 'hello' to French", False),
        ("Is there a refund for order 5?", "Please refund order 5", False),
        ("删除订单12吗", "请删除订单12", False),
        ("Who is Bob the manager of?", "Who is Bob's manager?", False),
        ("Sell AAPL. Buy MSFT.", "Buy MSFT. Sell AAPL.", False),
        ("Price of 3M", "Price of 3", False),
    ],
)
def test_what_can_be_a_rewording(first, second, same):
    assert bool(term_orders(first) & term_orders(second)) == same


def test_the_loop_reuses_replies_and_still_runs_the_tools(project, teacher, monkeypatch):
    def ask(*settings):
        run = reactune.ask(reactune.load_config(project, settings), "Price of fig")
        return run.answer, [step.cached for step in run.steps]

    assert (ask(), ask(), len(teacher.requests)) == (("3", [None] * 2), ("3", ["exact"] * 2), 2)
    Path("tools.py").write_text(Path("tools.py").read_text().replace('"fig": 3', '"fig": 40'))
    assert ask() == ("40", ["exact", None])
    for other in ("agent.instructions=Sell.", "teacher.model=other", "cache.ttl_s=1e-9"):
        assert ask(other)[1] == [None] * 2
    monkeypatch.setenv("OPENAI_API_KEY", "another-users-key")
    assert ask()[1] == [None] * 2


def test_rewordings_hit_only_when_asked_for(project, teacher, embeddings):
    def cached(question, *settings):
        run = reactune.ask(reactune.load_config(project, settings), question)
        return run.answer, run.steps[0].cached

    assert cached("What is the price of fig", "cache.vector=true") == ("3", None)
    reworded = "Please tell me the price of fig"
    assert cached(reworded, "cache.vector=true") == ("3", "vector")
    assert cached("What is the price of plum", "cache.vector=true") == ("7", None)
    assert cached("Price of fig", "cache.vector=true", "cache.similarity=1") == ("3", None)
    assert cached(reworded) == ("3", None)


def test_the_gateway_never_crosses_prompts_tools_or_keys(project, teacher, embeddings):
    settings = ["gateway.port=0", "cache.in_gateway=true", "cache.vector=true"]
    teacher.reply = solve
    with reactune.gateway(reactune.load_config(project, settings)) as gateway:

        def server(question="Cost of fig", system="Sell.", key="key-number-1", **fields):
            messages = [
                {"role": "system", "content": system},
                {"role": "user", "content": question},
            ]
            response = httpx2.post(
                f"{gateway.base_url}/chat/completions",
                json={"model": "paid", "messages": messages, **fields},
                headers={"Authorization": f"Bearer {key}"},
            )
            assert "Action: price" in response.text
            return response.headers["x-reactune-served-by"]

        assert server() == "teacher"
        wait_for(lambda: server() == "cache")
        assert (server("What's the cost of fig?"), server(stream=True)) == ("cache", "cache")
        tools = [{"type": "function", "function": {"name": "price"}}]
        others = [{"system": "Buy."}, {"key": "key-number-2"}, {"tools": tools}, {"temperature": 1}]
        assert {server("The cost of fig", **other) for other in others} == {"teacher"}
        named = [{"role": "system", "content": "Sell."}]
        named.append({"role": "user", "content": "Cost of fig", "name": "other"})
        assert server(messages=named) == "teacher"
        assert server("Cost of plum") == "teacher"
    assert not any(b"key-number" in f.read_bytes() for f in Path("runs/fruit/traffic").iterdir())
