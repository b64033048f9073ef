"""Finds the field of a record that says whether its run succeeded, however deep it is.

A wrong guess here would train the student on failures. So a field is read only if its name can
mean little else. Any other likely field is reported, for the user to name.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from reactune.core.trajectory import Outcome
from reactune.dialects.messages import outcome_of
from reactune.importers.shapes import decode_if_json
from reactune.importers.shapes.keys import plain_name
from reactune_serve.base.json_values import Json

_VERDICT = re.compile(
    r"(?:is|task|final|overall|total|cum|是否)?"
    r"(?:outcome|success(?:ful)?|succeeded|reward|resolved|solved|correct|passed|win|won|成功|正确)"
)
_SCORE = re.compile(r"(?:final|task|eval)?score|exactmatch|em|得分")
_PERHAPS = re.compile(
    r".*(?:status|label|score|grade|verdict|rating|feedback|result|success|correct|passed|failed)"
    r"|target|ok|pass|eval.*|acc(?:uracy)?|结果|状态|标签"
)
_ABOUT_THE_RUN = re.compile(
    r".*(?:eval|reward|score|metric|grad|verif|review|judg|report|outcome|feedback|label).*"
    r"|(?:test|task|final|run|summary)?(?:results?|info)|meta(?:data)?|extras?|stats|summary"
)
"""The objects in which a verdict is about the run, and not about one request or one tool."""
_ABOUT_SUCCESS = re.compile(
    r"eval(?:uation)?(?:results?)?|scores?|metrics?|grading|results?|info|meta(?:data)?|rewardinfo"
    r"|.*(?:correct|accura|match|success|pass).*"
)
_SCALE = re.compile(r"scale|maxscore|scoremax|outof")
_REWARD_SCALE = re.compile(r"maxreward|rewardmax")
_NOT_ABOUT_THE_RUN = re.compile(
    r".*(?:tool|config|setting|param|arg|input|schema|gold|usage|baseline|previous).*"
)
_LIST_OF_SCORES = re.compile(r"scores|evaluations|evals|feedback|assessments|annotations")
GRADES = {"C": "success", "I": "failure"}
"""Inspect's letters for correct and incorrect."""
_MAX_DEPTH = 4
_MAX_LISTED_SCORES = 3
_MAX_WORD_LENGTH = 32


class FoundOutcome(NamedTuple):
    """What the fields of one record say about its run."""

    outcome: Outcome | None = None
    score_path: str = ""
    """The path of the score that gave the outcome. It counts only if no run scores above 1."""
    scale_paths: tuple[str, ...] = ()
    """The scores that are above 1 in this record."""
    unread_paths: tuple[str, ...] = ()
    """If no outcome was read, the fields that may hold it."""


class _Field(NamedTuple):
    path: str
    name: str
    value: Any
    is_about_the_run: bool

    @property
    def outcome(self) -> Outcome:
        is_grade = self.name == "score" and self.value in GRADES
        return outcome_of(GRADES[self.value] if is_grade else self.value)

    @property
    def is_partial(self) -> bool:
        return isinstance(self.value, float) and 0 < self.value < 1


def find_outcome(record: Json) -> FoundOutcome:
    """Return the outcome that the record states. Fields that contradict each other give none."""
    fields = list(_list_fields(record, "", True, 1))
    scores = list(filter(_is_success_score, fields))
    if any(_SCALE.fullmatch(item.name) for item in fields):
        scores = []  # Their highest value may be 5, or 100.
    scales = tuple(item.path for item in scores if _is_above_one(item.value))
    known = [item for item in fields if item.outcome != "unverified"]
    verdicts = [item for item in known if _is_verdict(item, record)]
    if any(_REWARD_SCALE.fullmatch(item.name) and _is_above_one(item.value) for item in fields):
        verdicts = [item for item in verdicts if not item.name.endswith("reward")]
    # A partial reward is a failure only if nothing else gives a verdict.
    chosen = [item for item in verdicts if not item.is_partial] or verdicts.copy()
    # A verdict at the top level outranks a score beside it, but not that of an evaluation.
    is_outranked = any("." not in item.path for item in chosen)
    chosen += [
        item
        for item in scores
        if item in known and not item.is_partial and ("." in item.path or not is_outranked)
    ]
    outcomes = {item.outcome for item in chosen}
    if len(outcomes) == 1:
        return FoundOutcome(outcomes.pop(), "" if verdicts else chosen[0].path, scales)
    if chosen:
        return FoundOutcome("unverified", "", scales, tuple(item.path for item in chosen))
    likely = [item for item in known if _PERHAPS.fullmatch(item.name) or _VERDICT.match(item.name)]
    return FoundOutcome(None, "", scales, tuple(item.path for item in likely) + scales)


def _is_above_one(value: Any) -> bool:
    return bool(re.fullmatch(r"\d+(?:\.\d+)?", str(value))) and float(value) > 1


def _is_success_score(item: _Field) -> bool:
    """Return whether a field scores the task, and not something like toxicity or the format."""
    if not (item.is_about_the_run and _SCORE.fullmatch(item.name)):
        return False
    parents = map(plain_name, item.path.split(".")[:-1])
    return item.value in GRADES or all(map(_ABOUT_SUCCESS.fullmatch, parents))


def _is_verdict(item: _Field, record: Json) -> bool:
    if not item.is_about_the_run:
        return False
    if item.name == "label":
        return isinstance(item.value, bool) and "completion" in record  # Elsewhere it is the gold.
    is_count = type(item.value) is int and "." in item.path and item.name in ("passed", "correct")
    return bool(_VERDICT.fullmatch(item.name)) and not is_count


def _list_fields(owner: Json, prefix: str, is_about_the_run: bool, depth: int) -> Iterator[_Field]:
    """Yield the short values of an object and of the objects in it. Lists hold steps, not facts."""
    for key, value in owner.items():
        name, path = plain_name(key), f"{prefix}{key}"
        is_about = bool(_ABOUT_THE_RUN.fullmatch(name))
        if is_about:
            value = decode_if_json(value)
        if isinstance(value, dict):
            if depth < _MAX_DEPTH and not _NOT_ABOUT_THE_RUN.fullmatch(name):
                # An evaluation may keep each verdict under the name of a task or a scorer.
                inherits = is_about_the_run and depth > 1
                yield from _list_fields(value, f"{path}.", is_about or inherits, depth + 1)
        elif isinstance(value, list) and depth == 1 and _LIST_OF_SCORES.fullmatch(name):
            yield from _list_named_scores(value, path)
        elif isinstance(value, int | float) or (
            isinstance(value, str) and len(value) <= _MAX_WORD_LENGTH
        ):
            if name == "value" and "score" in prefix.lower():
                name = "score"
            yield _Field(path, name, value, is_about_the_run)


def _list_named_scores(scores: list[Any], path: str) -> Iterator[_Field]:
    """Yield the first values of a list of scores. They may rate anything, so none is read."""
    for index, score in enumerate(scores[:_MAX_LISTED_SCORES]):
        for key in ("value", "score"):
            if isinstance(score, dict) and isinstance(score.get(key), int | float | str):
                yield _Field(f"{path}.{index}.{key}", "score", score[key], False)
