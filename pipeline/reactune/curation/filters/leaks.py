"""What a student must not see: held-out questions, and the verdict on a run."""

import re
from collections.abc import Iterable

from reactune.core.trajectory import Trajectory
from reactune.store.tasks import Task, question_key

_VERDICT = re.compile(
    r"episode finished|\breward\"? ?[=:] ?\"?(?:true|false|-?[01](?:\.\d+)?)\b(?![ ,]?\d| [a-z])"
    r"|answer is (?-i:(?:IN)?CORRECT)|(?:your|the submitted) answer (?:is|was) (?:in)?correct"
    r"|\b(?:gold(?:en)?|ground[ _-]truth|expected|reference)[ _]answer\"?(?: ?[=:]| is\b)"
    r"|\bground[ _-]truth\"? ?[=:]|(?:^|[\[(\"]|\. )correct[ _]answer\"? ?[=:]"
    r"|(?:标准|正确|参考)答案[:：]|奖励 ?[=:：] ?[01]\b",
    re.IGNORECASE | re.MULTILINE,
)
_HINTS = (
    *("episode finished", "reward", "correct", "gold answer", "golden answer", "truth"),
    *("_answer", "expected answer", "reference answer", "答案", "奖励"),
)


class HeldOut:
    def __init__(self, tasks: Iterable[Task]) -> None:
        listed = list(tasks)
        self.questions = {question_key(task.question) for task in listed}
        self.groups = {task.group for task in listed if task.group}

    def overlap(self, run: Trajectory) -> str | None:
        if not self.questions:
            return None
        leaks = run.group in self.groups or question_key(run.question) in self.questions
        return "test_overlap" if leaks else None


def leaked_reward(run: Trajectory) -> str | None:
    steps = run.steps
    texts = [call.observation or "" for step in steps for call in step.calls] + run.user_texts
    # An answer may well be a verdict, as a tutor's is.
    text = "\n".join(texts + [step.thought for step in steps])
    hinted = any(map(text.lower().__contains__, _HINTS))
    return "leaked_reward" if hinted and _VERDICT.search(text) else None
