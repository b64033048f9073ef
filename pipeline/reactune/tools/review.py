"""Finds what makes tools hard for a model to use: in their descriptions, and in collected runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

from reactune.core.trajectory import Step, ToolSpec, Trajectory
from reactune.core.words import terms
from reactune.dialects import Dialect
from reactune.dialects.conversation import preamble
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.tokens import estimate_tokens

_SIMILAR_TERM_SHARE = 0.75
_MAX_MISUSE_SHARE = 0.1
_MIN_CALLS_FOR_SHARE = 5
_MAX_PROMPT_TOKENS = 400


def review_tools(
    tools: Sequence[ToolSpec], dialect: Dialect, runs: Iterable[Trajectory]
) -> list[Json]:
    """Return a record for each tool, with `name`, `tokens`, `calls`, `misused` and `problems`.

    `tokens` estimates what the tool adds to every request. A call is misused if it failed, or if
    its arguments did not fit the schema.
    """
    call_counts, misuse_counts = _count_calls(tools, runs)
    similar = _find_similar(tools)
    reviews = []
    for tool in tools:
        name, tokens = tool.name, _prompt_tokens(tool, dialect)
        calls, misused = call_counts[name], misuse_counts[name]
        problems = _missing_descriptions(tool)
        problems += [f"It reads like {other}. Say when to use which." for other in similar[name]]
        if tokens > _MAX_PROMPT_TOKENS:
            problems.append("It adds many tokens to every request. Shorten it.")
        if calls >= _MIN_CALLS_FOR_SHARE and misused > _MAX_MISUSE_SHARE * calls:
            problems.append(f"{misused / calls:.0%} of its calls went wrong.")
        figures = {"tokens": tokens, "calls": calls, "misused": misused}
        reviews.append({"name": name, **figures, "problems": problems})
    return reviews


def _prompt_tokens(tool: ToolSpec, dialect: Dialect) -> int:
    """Estimate one tool's tokens. The subtraction removes the text that any prompt has."""
    return estimate_tokens(preamble(dialect, "", [tool, tool])) - estimate_tokens(
        preamble(dialect, "", [tool])
    )


def _missing_descriptions(tool: ToolSpec) -> list[str]:
    problems = []
    if not tool.description:
        problems.append("It has no description.")
    fields = tool.parameters.get("properties", {})
    undescribed = [
        name for name, field in fields.items() if field is not True and not field.get("description")
    ]
    if undescribed:
        problems.append(f"Describe its parameters: {', '.join(undescribed)}.")
    return problems


def _count_calls(
    tools: Sequence[ToolSpec], runs: Iterable[Trajectory]
) -> tuple[Counter[str], Counter[str]]:
    """Count all calls, and the misused calls, by tool name."""
    calls, misused = Counter[str](), Counter[str]()
    # Longest first, because one name may contain another.
    names = sorted((tool.name for tool in tools), key=len, reverse=True)
    for run in runs:
        for step in run.steps:
            calls.update(call.tool for call in step.calls)
            misused.update(call.tool for call in step.calls if call.failed)
            if name := _tool_with_invalid_arguments(step, names):
                calls[name] += 1
                misused[name] += 1
    return calls, misused


def _tool_with_invalid_arguments(step: Step, names: Sequence[str]) -> str | None:
    """Return the tool that a step tried to call with invalid arguments, found in its text."""
    if not step.malformed or step.malformed.cause != "invalid_arguments":
        return None
    for text in (step.malformed.detail, step.malformed.text):
        for name in names:
            if name in text:
                return name
    return None


def _find_similar(tools: Sequence[ToolSpec]) -> dict[str, list[str]]:
    """Map each tool's name to the names of the tools that a model could confuse it with."""
    similar: dict[str, list[str]] = {tool.name: [] for tool in tools}
    for first, second in combinations(tools, 2):
        if _are_similar(first, second):
            similar[first.name].append(second.name)
            similar[second.name].append(first.name)
    return similar


def _are_similar(first: ToolSpec, second: ToolSpec) -> bool:
    if _name_stem(first.name) == _name_stem(second.name):
        return True
    first_terms, second_terms = terms(first.description), terms(second.description)
    if not first_terms:
        return False
    return len(first_terms & second_terms) >= _SIMILAR_TERM_SHARE * len(first_terms | second_terms)


def _name_stem(name: str) -> str:
    return name.lower().replace("_", "").rstrip("s")
