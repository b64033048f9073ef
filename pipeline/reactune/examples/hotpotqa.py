"""The tools `Search` and `Lookup` of the ReAct paper, for HotpotQA questions.

In place of Wikipedia, they search the paragraphs of all the questions in one HotpotQA file.
"""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from reactune import Call, Environment, InputError, Step, Task, Trajectory, read_records

_OPENING_SENTENCES = 5
_MAX_SIMILAR_TITLES = 5
_ANSWER_PREFIX_CHARS = 20


def environment(questions: Path) -> Environment:
    """Return the two tools and the reference teacher, for the HotpotQA file `questions`."""
    pages = read_pages(questions)
    titles = {title.casefold(): title for title in pages}

    def Search(entity: str) -> str:
        """Get the opening of the page with exactly this title, or else similar titles.

        Args:
            entity: the page's title
        """
        name = _normalise(entity)
        if name in titles:
            return "".join(pages[titles[name]][:_OPENING_SENTENCES]).strip()
        similar = json.dumps(_similar_titles(name, titles), ensure_ascii=False)
        return f"Could not find {entity}. Similar: {similar}"

    def Lookup(keyword: str, run: Trajectory) -> str:
        """Get the next sentence with this keyword on the page that was found last.

        Args:
            keyword: a word or phrase
        """
        keyword = _normalise(keyword)
        title, earlier_lookups = _reading_position(run, keyword, titles)
        if title is None:
            raise ValueError("search for a page first")
        matches = [sentence.strip() for sentence in pages[title] if keyword in sentence.casefold()]
        if earlier_lookups >= len(matches):
            return "No more results."
        return f"(Result {earlier_lookups + 1} / {len(matches)}) {matches[earlier_lookups]}"

    return Environment(tools=[Search, Lookup], reference=reference)


def reference(task: Task, steps: Sequence[Step]) -> Step:
    """Return the next step of the reference teacher, a script that knows the supporting pages.

    It searches for each page, looks up the answer if the page's opening lacks it, and answers.
    """
    earlier_calls = [(call.tool, call.arguments) for step in steps for call in step.calls]
    for call in _plan_calls(task):
        if (call.tool, call.arguments) not in earlier_calls:
            return Step(thought=f"I need {_first_argument(call)}.", calls=[call])
    return Step(thought="That answers it.", answer=task.answer)


def read_pages(path: Path) -> dict[str, list[str]]:
    """Return the sentences of every page in a HotpotQA file, by the page's title."""
    pages: dict[str, list[str]] = {}
    for line, record in read_records(path):
        try:
            for title, sentences in record["context"]:
                pages[str(title)] = [str(sentence) for sentence in sentences]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}:{line}: a question needs "context", as pairs of a title and its sentences.'
            ) from None
    return pages


def _normalise(text: str) -> str:
    return text.strip().casefold()


def _first_argument(call: Call) -> str:
    return str(next(iter(call.arguments.values()), ""))


def _similar_titles(name: str, titles: dict[str, str]) -> list[str]:
    """Return the titles that contain `name`, shortest first, and then those spelt like it."""
    containing = sorted((title for title in titles if name in title), key=len)
    spelt_alike = get_close_matches(name, titles, _MAX_SIMILAR_TITLES)
    unique = dict.fromkeys([*containing, *spelt_alike])
    return [titles[title] for title in unique][:_MAX_SIMILAR_TITLES]


def _reading_position(
    run: Trajectory, keyword: str, titles: dict[str, str]
) -> tuple[str | None, int]:
    """Return the title of the last page found, and how often `keyword` was looked up on it.

    This is worked out from the run, so the tools keep no state and runs can be concurrent.
    """
    title = None
    lookups = 0
    for call in run.calls:
        if call.observation is None:
            continue
        argument = _normalise(_first_argument(call))
        if call.tool == "Search" and argument in titles:
            title = titles[argument]
            lookups = 0
        elif call.tool == "Lookup" and argument == keyword:
            lookups += 1
    return title, lookups


def _plan_calls(task: Task) -> list[Call]:
    pages = dict(task.data["context"])
    calls = []
    for title in dict.fromkeys(title for title, _ in task.data["supporting_facts"]):
        calls.append(Call(tool="Search", arguments={"entity": title}))
        if keyword := _choose_keyword(task, pages[title]):
            calls.append(Call(tool="Lookup", arguments={"keyword": keyword}))
    return calls


def _choose_keyword(task: Task, page: list[str]) -> str | None:
    """Return the longest word of the question that leads to the answer after the page's opening."""
    answer = str(task.answer)
    if answer in ("yes", "no") or answer not in "".join(page[_OPENING_SENTENCES:]):
        return None
    answer_prefix = answer[:_ANSWER_PREFIX_CHARS]
    sentence = next(sentence for sentence in reversed(page) if answer_prefix in sentence)
    shared_words = [word for word in task.question.split() if word in sentence]
    return max(shared_words, key=len, default=None)
