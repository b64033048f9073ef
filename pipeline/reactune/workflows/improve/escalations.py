"""The runs of a recording in which the teacher stepped in for a student."""

from collections.abc import Collection, Iterator
from pathlib import Path

from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.importers.logs import import_logs
from reactune.importers.sources import recorded_days
from reactune.store.trajectories import read_trajectories
from reactune.workflows.improve.mistakes import is_rehearsed, mask_mistakes
from reactune_serve.gateway.contracts import PROMPT_CHANGED


def import_traffic(folders: Collection[Path], config: Config, output: Path) -> None:
    if recorded := [folder for folder in folders if recorded_days(folder)]:
        import_logs(recorded, output, config)
    else:
        output.unlink(missing_ok=True)


def lessons_in(
    imported: Path, config: Config, learnt: Collection[str]
) -> Iterator[tuple[str, Trajectory]]:
    """Each run with its kind, but for those whose ids are `learnt`."""
    for run in read_trajectories(imported) if imported.exists() else ():
        sent = [step.exchange.escalation for step in run.steps if step.exchange]
        reasons = {escalation["reason"] for escalation in sent if escalation}
        if run.id in learnt or PROMPT_CHANGED in reasons:
            continue
        if reasons:
            yield "escalations", mask_mistakes(run, config)
        elif any(step.by == "student" for step in run.steps) and is_rehearsed(run, config):
            yield "rehearsed", mask_mistakes(run, config)
