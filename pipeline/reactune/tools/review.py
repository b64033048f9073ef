"""Finds what makes tools hard for a model to use: in their descriptions, and in collected runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

from reactune.core.trajectory import ToolSpec, Trajectory
from reactune.core.words import terms
from reactune.dialects import Dialect
from reactune.dialects.conversation import preamble
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.tokens import estimate

_ALIKE, _OFTEN, _ENOUGH_CALLS, _COSTLY_TOKENS = 0.75, 0.1, 5, 400


def review(tools: Sequence[ToolSpec], dialect: Dialect, runs: Iterable[Trajectory]) -> list[Json]:
    """For each tool: its estimated tokens in every request, its calls, and its `problems`."""
    calls, misused = _use(tools, runs)
    alike = [pair for pair in combinations(tools, 2) if _look_alike(*pair)]
    reviews = []
    for tool in tools:
        twice, once = (estimate(preamble(dialect, "", [tool] * n)) for n in (2, 1))
        fields = tool.parameters.get("properties", {}).items()
        bare = [name for name, field in fields if not (field is True or field.get("description"))]
        name, problems = tool.name, [] if tool.description else ["It has no description."]
        problems += [f"Describe its parameters: {', '.join(bare)}."] if bare else []
        others = [b.name if a is tool else a.name for a, b in alike if name in (a.name, b.name)]
        problems += [f"It reads like {other}. Say when to use which." for other in others]
        if twice - once > _COSTLY_TOKENS:
            problems.append("It adds many tokens to every request. Shorten it.")
        if calls[name] >= _ENOUGH_CALLS and misused[name] > _OFTEN * calls[name]:
            problems.append(f"{misused[name] / calls[name]:.0%} of its calls went wrong.")
        figures = {"tokens": twice - once, "calls": calls[name], "misused": misused[name]}
        reviews.append({"name": name, **figures, "problems": problems})
    return reviews


def _use(
    tools: Sequence[ToolSpec], runs: Iterable[Trajectory]
) -> tuple[Counter[str], Counter[str]]:
    """A call is misused if it failed, or if its arguments did not even fit."""
    calls, misused = Counter[str](), Counter[str]()
    longest_first = sorted((tool.name for tool in tools), key=len, reverse=True)
    for step in (step for run in runs for step in run.steps):
        calls.update(call.tool for call in step.calls)
        misused.update(call.tool for call in step.calls if call.failed)
        if (fault := step.malformed) and fault.cause == "invalid_arguments":
            named = [n for text in (fault.detail, fault.text) for n in longest_first if n in text]
            calls.update(named[:1])
            misused.update(named[:1])
    return calls, misused


def _look_alike(a: ToolSpec, b: ToolSpec) -> bool:
    ours, theirs = terms(a.description), terms(b.description)
    names = {tool.name.lower().replace("_", "").rstrip("s") for tool in (a, b)}
    return len(names) == 1 or bool(ours and len(ours & theirs) >= _ALIKE * len(ours | theirs))
