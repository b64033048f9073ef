"""Filters for what a student must not see: held-out questions, and the reward of a run."""

import re
from collections.abc import Iterable, Sequence

from reactune.core.conversations import contained_keys, conversation_key
from reactune.core.trajectory import Trajectory
from reactune.store.tasks import Task

# A reward, a statement that the answer was right or wrong, or the right answer itself.
_REWARD = re.compile(
    r"episode finished|\breward\"? ?[=:] ?\"?(?:true|false|-?[01](?:\.\d+)?)\b(?![ ,]?\d| [a-z])"
    r"|answer is (?-i:(?:IN)?CORRECT)|(?:your|the submitted) answer (?:is|was) (?:in)?correct"
    r"|\b(?:gold(?:en)?|ground[ _-]truth|expected|reference)[ _]answer\"?(?: ?[=:]| is\b)"
    r"|\bground[ _-]truth\"? ?[=:]|(?:^|[\[(\"]|\. )correct[ _]answer\"? ?[=:]"
    r"|(?:标准|正确|参考)答案[:：]|奖励 ?[=:：] ?[01]\b",
    re.IGNORECASE | re.MULTILINE,
)
# The pattern is slow, so it is tried only on a text that contains one of these.
_REWARD_HINTS = (
    "episode finished",
    "reward",
    "correct",
    "gold answer",
    "golden answer",
    "truth",
    "_answer",
    "expected answer",
    "reference answer",
    "答案",
    "奖励",
)


class HeldOut:
    """The conversations and groups of the held-out tasks, which no training run may share."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        tasks = list(tasks)
        self.questions = {conversation_key(task.user_texts) for task in tasks}
        self.groups = {task.group for task in tasks if task.group}
        self._contained = {key for task in tasks for key in contained_keys(task.user_texts)}

    def overlaps_task(self, task: Task) -> bool:
        """Return whether every run of a training task would be dropped by `overlap`."""
        return self._overlaps(task.group, task.user_texts)

    def overlap(self, run: Trajectory) -> str | None:
        """Drop a run that has a held-out task's group, contains that task, or is contained in it.

        Two longer conversations that only share a turn, such as "Where is my order?", are
        different tasks.
        """
        if self.questions and self._overlaps(run.group, run.user_texts):
            return "test_overlap"
        return None

    def _overlaps(self, group: str | None, user_texts: Sequence[str]) -> bool:
        if group in self.groups or conversation_key(user_texts) in self._contained:
            return True
        return not self.questions.isdisjoint(contained_keys(user_texts))


def leaked_reward(run: Trajectory) -> str | None:
    """Drop a run that shows its reward, its grade or the right answer to the model.

    Tool results, the user's turns and thoughts are searched. The agent's answers are not, because
    grading may be the agent's job, as it is a tutor's.
    """
    steps = run.steps
    results = [call.observation or "" for step in steps for call in step.calls]
    thoughts = [step.thought for step in steps]
    text = "\n".join([*results, *run.user_texts, *thoughts])
    lower_case = text.lower()
    if any(hint in lower_case for hint in _REWARD_HINTS) and _REWARD.search(text):
        return "leaked_reward"
    return None
