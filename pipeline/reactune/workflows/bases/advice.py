"""Recommends a base model for a language, an amount of data and a machine."""

from collections.abc import Iterable
from typing import NamedTuple

from reactune.core.trajectory import Trajectory
from reactune.core.words import has_chinese
from reactune_serve.engines.gpu_memory import has_gpu

_SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SMALL = "ibm-granite/granite-4.0-350m"
_FOR_GPU = "Qwen/Qwen3-4B-Instruct-2507"
_MANY_RUNS = 1000
"""The smallest base has learnt a task with varied questions from this many runs."""
_CHINESE_SHARE = 0.1


class BaseAdvice(NamedTuple):
    """A base model, and the reason for it."""

    model: str
    why: str

    def sentence(self) -> str:
        """Return the advice as it is shown to a user."""
        return f"Set train.model={self.model}, because {self.why}."


def recommend_base(*, chinese: bool, good_runs: int | None) -> BaseAdvice:
    """Return the base to try first on this machine. `good_runs` is None if it is not known."""
    if has_gpu():
        why = "this machine has a GPU; configs/profiles has the settings for each size of card"
        return BaseAdvice(_FOR_GPU, why)
    if chinese:
        return BaseAdvice(_SMALL, "it knows Chinese and trains without a GPU")
    if good_runs is None or good_runs < _MANY_RUNS:
        why = (
            f"with fewer than {_MANY_RUNS:,} good runs, a smaller base often learns only the format"
        )
        return BaseAdvice(_SMALL, why)
    why = f"it is the fastest without a GPU, and {good_runs:,} good runs can be enough for it"
    return BaseAdvice(_SMALLEST, why)


def recommend_for_runs(sample: Iterable[Trajectory], good_runs: int) -> BaseAdvice:
    """Return the base for an agent that has `good_runs`, and whose runs are like `sample`."""
    in_chinese = [any(map(has_chinese, run.user_texts)) for run in sample]
    chinese = sum(in_chinese) > _CHINESE_SHARE * len(in_chinese)
    return recommend_base(chinese=chinese, good_runs=good_runs)
