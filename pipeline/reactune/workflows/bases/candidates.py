"""Trains on the bases in `train.candidates`, and keeps the smallest that passes on dev."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import student_arm
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.gate import decide
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.metrics import summarise_outcomes
from reactune.evaluation.shares import without_teachers_successes
from reactune.evaluation.stage import play_teacher
from reactune_serve.base.atomic import write_text
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.model.folder import MANIFEST, ModelFolder


@dataclass(frozen=True)
class _Candidate:
    """A trained student, with its runs on dev."""

    base: str
    parameters: int
    folder: ModelFolder
    runs: list[Trajectory]

    @property
    def successes(self) -> int:
        return sum(run.outcome == "success" for run in self.runs)


def with_base(config: Config, base: str) -> Config:
    """Return the config with `base` as its `train.model`."""
    return config.model_copy(update={"train": config.train.model_copy(update={"model": base})})


def choose_base(evaluator: Evaluator, train: Callable[[Path, Path, Config], object]) -> None:
    """Make the chosen candidate the work folder's model, and store how each one did.

    They are tried from the smallest up, until one passes the gate against the teacher. If none
    does, or no teacher can be run, the smallest is kept that passes against the best of them.
    """
    from reactune_train.checks import count_parameters  # It imports torch, which takes seconds.

    config, work = evaluator.config, evaluator.work
    sizes = {base: count_parameters(base) for base in config.train.candidates}
    dev = choose_eval_mode(config, work, "dev")
    teacher_runs = play_teacher(evaluator, dev)

    tried: list[_Candidate] = []
    for base in sorted(sizes, key=lambda base: sizes[base]):
        note(f"candidates: trying {base}.")
        evaluator.servers.stop()  # Training needs the memory.
        path = work.candidates / f"{Path(base).name}-{fingerprint(base)[:8]}"
        train(work.examples, path, with_base(config, base))
        folder = ModelFolder.open(path)
        runs = without_teachers_successes(evaluator.play(student_arm(config, folder), dev))
        tried.append(_Candidate(base, sizes[base], folder, runs))
        if teacher_runs and _passes(tried[-1], teacher_runs, config):
            chosen, why = tried[-1], "It is the smallest that passes against the teacher on dev."
            break
    else:
        chosen, why = _smallest_like_the_best(tried, config)

    note(f"candidates: {chosen.base} is kept. {why}")
    if not _stems_from(work.model, chosen.folder):
        chosen.folder.copy_to(work.model)
    record = {"version": 1, "chosen": chosen.base, "why": why, "tried": list(map(_describe, tried))}
    write_text(work.choice, json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def _smallest_like_the_best(tried: list[_Candidate], config: Config) -> tuple[_Candidate, str]:
    best = max(tried, key=lambda candidate: candidate.successes)
    for candidate in tried[: tried.index(best)]:
        if _passes(candidate, best.runs, config):
            return candidate, f"It is the smallest that passes against the best, {best.base}."
    return best, "It did best on dev, and no smaller one passes against it."


def _passes(candidate: _Candidate, reference: list[Trajectory], config: Config) -> bool:
    return bool(decide(candidate.runs, reference, config.gate, "")["verdict"] == "pass")


def _stems_from(model: Path, candidate: ModelFolder) -> bool:
    """Return whether `model` is the candidate, or was trained from it in rounds of `improve`."""
    if not (model / MANIFEST).exists():
        return False
    manifest = ModelFolder.open(model).manifest
    return (manifest.root, manifest.agent) == (candidate.manifest.root, candidate.manifest.agent)


def _describe(candidate: _Candidate) -> Json:
    return {
        "base_model": candidate.base,
        "parameters": candidate.parameters,
        "seconds": candidate.folder.manifest.training.seconds,
        "dev": summarise_outcomes(candidate.runs),
    }
