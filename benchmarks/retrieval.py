"""Measures the share of HotpotQA's supporting paragraphs that a search puts in its top five.

The paragraphs of all questions are in one index.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import reactune
from reactune.examples.hotpotqa import read_pages
from reactune.tools.knowledge.searching import find_passages

DATA = Path(__file__).parents[2] / "shared" / "data" / "hotpotqa" / "train-500.json"


def main() -> None:
    """Index the paragraphs, and print the recall for each weight of the embeddings."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--workdir", type=Path, default=Path("runs/retrieval"))
    parser.add_argument("--questions", default=":", help="A part, such as 0:100.")
    parser.add_argument("--weights", type=float, nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    args.workdir.mkdir(parents=True, exist_ok=True)
    pages = (
        {"title": title, "text": "".join(text)} for title, text in read_pages(args.data).items()
    )
    lines = (json.dumps(page) + "\n" for page in pages)
    (args.workdir / "pages.jsonl").write_text("".join(lines), encoding="utf-8")
    config = reactune.load_config(None, [f"knowledge.folder={args.workdir}", *args.set])
    print(json.dumps(reactune.index(config)), flush=True)
    tasks = reactune.read_tasks(f"{args.data}#{args.questions}")
    for weight in args.weights or (0, 1, config.knowledge.meaning_weight):
        settings, shares = config.knowledge.model_copy(update={"meaning_weight": weight}), []
        for task in tasks:
            wanted = {title for title, _ in task.data["supporting_facts"]}
            found = {passage["title"] for passage in find_passages(settings, task.question)}
            shares.append(len(wanted & found) / len(wanted))
        print(json.dumps({"meaning_weight": weight, "recall": round(fmean(shares), 4)}), flush=True)


if __name__ == "__main__":
    main()
