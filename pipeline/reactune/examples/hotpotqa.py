"""The ReAct paper's `Search` and `Lookup`, over the paragraphs of a HotpotQA file, pooled."""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from reactune import Call, Environment, InputError, Step, Task, Trajectory, read_records

_OPENING_SENTENCES, _SIMILAR = 5, 5


def environment(questions: Path) -> Environment:
    pages = read_pages(questions)
    titles = {title.casefold(): title for title in pages}

    def Search(entity: str) -> str:
        """Get the opening of the page with exactly this title, or else similar titles.

        Args:
            entity: the page's title
        """
        name = entity.strip().casefold()
        if name in titles:
            return "".join(pages[titles[name]][:_OPENING_SENTENCES]).strip()
        holding = sorted((title for title in titles if name in title), key=len)
        similar = dict.fromkeys([*holding, *get_close_matches(name, titles, _SIMILAR)])
        listed = [titles[title] for title in similar][:_SIMILAR]
        return f"Could not find {entity}. Similar: {json.dumps(listed, ensure_ascii=False)}"

    def Lookup(keyword: str, run: Trajectory) -> str:
        """Get the next sentence with this keyword on the page that was found last.

        Args:
            keyword: a word or phrase
        """
        page, seen, word = None, 0, keyword.strip().casefold()
        for call in (call for call in run.calls if call.observation is not None):
            given = str(next(iter(call.arguments.values()), "")).strip().casefold()
            if call.tool == "Search" and given in titles:
                page, seen = pages[titles[given]], 0
            seen += call.tool == "Lookup" and given == word
        if page is None:
            raise ValueError("search for a page first")
        found = [sentence.strip() for sentence in page if word in sentence.casefold()]
        if seen >= len(found):
            return "No more results."
        return f"(Result {seen + 1} / {len(found)}) {found[seen]}"

    return Environment(tools=[Search, Lookup], reference=reference)


def reference(task: Task, steps: Sequence[Step]) -> Step:
    """Reads each supporting page, looks up what its opening left out, and gives the answer."""
    wanted: list[Call] = []
    pages = dict(task.data["context"])
    for title in dict.fromkeys(title for title, _ in task.data["supporting_facts"]):
        wanted.append(Call(tool="Search", arguments={"entity": title}))
        rest = "".join(pages[title][_OPENING_SENTENCES:])
        if str(task.answer) in rest and task.answer not in ("yes", "no"):
            sentence = next(s for s in pages[title][::-1] if str(task.answer)[:20] in s)
            clue = max((w for w in task.question.split() if w in sentence), key=len, default=None)
            wanted += [Call(tool="Lookup", arguments={"keyword": clue})] if clue else []
    made = [(call.tool, call.arguments) for step in steps for call in step.calls]
    for call in wanted:
        if (call.tool, call.arguments) not in made:
            return Step(thought=f"I need {next(iter(call.arguments.values()))}.", calls=[call])
    return Step(thought="That answers it.", answer=task.answer)


def read_pages(path: Path) -> dict[str, list[str]]:
    pages: dict[str, list[str]] = {}
    for line, record in read_records(path):
        try:
            pages |= {str(title): [*map(str, sentences)] for title, sentences in record["context"]}
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}:{line}: a question needs "context", as pairs of a title and its sentences.'
            ) from None
    return pages
