"""Names call types and slots after the fixed text, so that a person recognises them."""

import re
from collections.abc import Callable, Sequence
from itertools import count

from reactune.core.words import COMMON, has_chinese, words
from reactune.prompts.prompt import Prompt

_FILLERS = COMMON | {"为", "一", "名", "helpful", "following", "given", "below"}
_NAME_WORDS = 3
_CHINESE_NAME_CHARS = 6
_CHINESE_SLOT_CHARS = 2
_NEARBY_CHARS = 60
_OPENING_CHARS = 200
_CLAUSE_END = re.compile(r"[.\n。，,]")


def name_call_types(prompts: Sequence[Prompt]) -> None:
    """Give a name to each call type that has none, and that no other one has."""
    names = {prompt.name for prompt in prompts}
    unnamed = [prompt for prompt in prompts if not prompt.name]
    proposals = [_name_call_type(prompt.fixed_text(), bool(prompt.tools)) for prompt in unnamed]
    for prompt, name in zip(unnamed, proposals, strict=True):
        if proposals.count(name) > 1 and prompt.specs:  # A number would depend on the traffic.
            name = "-".join([name, *words(min(spec.name for spec in prompt.specs))])
        prompt.name = make_unique(name, names.__contains__)
        names.add(prompt.name)


def _name_call_type(fixed_text: str, has_tools: bool) -> str:
    """Return a name from the first words of a prompt, such as `support-agent-northwind`."""
    meaningful = _meaningful_words(fixed_text[:_OPENING_CHARS])
    if not meaningful:
        return "agent" if has_tools else "chat"
    if has_chinese(meaningful[0]):
        return "".join(meaningful[:_CHINESE_NAME_CHARS])
    return "-".join(meaningful[:_NAME_WORDS])


def name_slot(before: str, after: str) -> str | None:
    """Return the last word before a slot, or else the first one after it, in the same clause."""
    last_clause = _CLAUSE_END.split(before[-_NEARBY_CHARS:].rstrip())[-1]
    if preceding := _meaningful_words(last_clause):
        if has_chinese(preceding[-1]):
            return "".join(preceding[-_CHINESE_SLOT_CHARS:])
        return preceding[-1]
    following = _meaningful_words(_CLAUSE_END.split(after[:_NEARBY_CHARS])[0])
    if following and has_chinese(following[0]):
        return "".join(following[:_CHINESE_SLOT_CHARS])
    return next(iter(following), None)


def make_unique(name: str, is_taken: Callable[[str], bool]) -> str:
    """Return the name, with a number after it if it is taken."""
    if not is_taken(name):
        return name
    numbered = (f"{name}-{number}" for number in count(2))
    return next(candidate for candidate in numbered if not is_taken(candidate))


def _meaningful_words(text: str) -> list[str]:
    return [word for word in words(text) if word not in _FILLERS and not word.isdigit()]
