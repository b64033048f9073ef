"""Writes the stocks example's prices and tasks. Run it in this folder; it is seeded.

Companies and prices are made up, but for 青岛啤酒 and 贵州茅台, whose prices are fixed examples.
No company is in two splits.
"""

import json
import random
from itertools import product
from pathlib import Path

ENGLISH_PLACES = """
Alder Amber Aspen Atlas Beacon Birch Bright Canyon Cedar Cobalt Comet Copper Coral Crest Delta
Eagle Ember Falcon Fern Fjord Garnet Glacier Granite Harbor Hazel Heron Indigo Iris Ivory Jade
Juniper Lark Laurel Linden Lunar Maple Marble Meadow Mesa Nimbus North Oak Onyx Opal Orchid
Otter Pearl Pine Prairie Quartz Raven Ridge River Robin Sable Sage Silver Slate Solar Spruce
Stone Summit Tide Timber Topaz Tundra Valley Violet Willow Zephyr
""".split()  # noqa: SIM905
ENGLISH_TRADES = """Airlines Bank Brewing Cement Chemicals Energy Farms Foods Freight Glass Hotels
Insurance Labs Media Mining Motors Paper Pharma Robotics Shipping Software Steel Telecom
Textiles""".split()  # noqa: SIM905
CHINESE_PLACES = """东山 西川 南海 北原 长江 青山 金石 天海 中天 大同 新华 白云 东方 天山 江南 华光
海星 三江 高原 万里 金山 北方 明月 长风""".split()  # noqa: SIM905
CHINESE_TRADES = "电力 水泥 食品 化工 电子 地产 科技 汽车 制药 航空 矿业 酒业".split()  # noqa: SIM905

QUESTIONS = {
    "en": {
        "price": [
            "What is the closing price of {0}?",
            "What did {0} close at?",
            "How much is a share of {0}?",
            "Look up the closing price for {0}.",
        ],
        "higher": [
            "Which closed higher, {0} or {1}?",
            "Which stock is more expensive, {0} or {1}?",
            "Between {0} and {1}, which has the higher closing price?",
        ],
        "lower": ["Which closed lower, {0} or {1}?", "Which stock is cheaper, {0} or {1}?"],
    },
    "zh": {
        "price": ["{0}的收盘价是多少?", "查一下{0}的收盘价。", "{0}收盘多少钱?"],
        "higher": ["{0}和{1}的收盘价哪个贵?", "{0}和{1}哪个收盘价更高?"],
        "lower": ["{0}和{1}的收盘价哪个低?"],
    },
}
ANSWERS = {
    "en": {
        "price": "{0} closed at {1:.2f}.",
        "higher": "{0} closed higher than {1}.",
        "lower": "{0} closed lower than {1}.",
    },
    "zh": {"price": "{0}的收盘价是{1:.2f}。", "higher": "{0}比{1}贵。", "lower": "{0}比{1}低。"},
}
SIZES = {"train": (480, 120), "dev": (60, 20), "test": (64, 20)}
FIXED = {"青岛啤酒": 67.92, "贵州茅台": 1488.21}


def companies(
    places: list[str], trades: list[str], gap: str, rng: random.Random
) -> list[list[str]]:
    """Names for train, dev and test. Not even a name's first word is in two of them."""
    places = rng.sample(places, len(places))
    fifth = len(places) // 5
    parts = places[2 * fifth :], places[:fifth], places[fifth : 2 * fifth]
    return [[gap.join(name) for name in product(part, trades)] for part in parts]


def task(language: str, kind: str, question: str, prices: dict[str, float]) -> dict[str, object]:
    ranked = sorted(prices, key=prices.__getitem__, reverse=kind == "higher")
    return {
        "question": question.format(*prices),
        "answer": ANSWERS[language][kind].format(*ranked, *prices.values()),
        "language": language,
        "gold": {"prices": prices, "wants": kind},
    }


def write(name: str, rows: list[dict[str, object]]) -> None:
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(name).write_text("".join(lines), encoding="utf-8")


def main() -> None:
    rng = random.Random(0)
    names = {
        "en": companies(ENGLISH_PLACES, ENGLISH_TRADES, " ", rng),
        "zh": companies(CHINESE_PLACES, CHINESE_TRADES, "", rng),
    }
    prices = dict(FIXED)
    for position, (split, sizes) in enumerate(SIZES.items()):
        tasks: dict[object, dict[str, object]] = {}
        for language, size in zip(names, sizes, strict=True):
            goal = len(tasks) + size
            if (split, language) == ("test", "zh"):
                fixed = task("zh", "higher", QUESTIONS["zh"]["higher"][0], FIXED)
                tasks[fixed["question"]] = fixed
            while len(tasks) < goal:
                kind = "price" if len(tasks) % 2 else rng.choice(["higher", "higher", "lower"])
                asked = rng.sample(names[language][position], 1 if kind == "price" else 2)
                for name in asked:
                    prices.setdefault(name, round(10 ** rng.uniform(0.5, 3.2), 2))
                question = rng.choice(QUESTIONS[language][kind])
                made = task(language, kind, question, {name: prices[name] for name in asked})
                tasks[made["question"]] = made
        shuffled = rng.sample(list(tasks.values()), len(tasks))
        write(f"{split}.jsonl", [{"id": f"{split}-{i:03d}", **t} for i, t in enumerate(shuffled)])
    write("prices.jsonl", [{"name": name, "price": price} for name, price in prices.items()])


if __name__ == "__main__":
    main()
