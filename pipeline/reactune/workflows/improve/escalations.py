"""Finds lessons in a gateway's recording: the runs in which the teacher took a student's step."""

from collections.abc import Collection, Iterator
from pathlib import Path

from reactune.config.schema import Config
from reactune.evaluation.metrics import escalation_reasons
from reactune.importers.logs import import_logs
from reactune.importers.sources import list_recorded_days
from reactune.store.trajectories import read_trajectories
from reactune.workflows.improve.lessons import Lesson, is_rehearsed, mask_mistakes
from reactune_serve.gateway.contracts import PROMPT_CHANGED
from reactune_serve.gateway.settings import GatewaySettings


def import_traffic(folders: Collection[Path], config: Config, output: Path) -> None:
    """Import the recordings in `folders` to `output`. If there are none, delete `output`."""
    recordings = [folder for folder in folders if list_recorded_days(folder)]
    if recordings:
        import_logs(recordings, output, config)
    else:
        output.unlink(missing_ok=True)


def lessons_from_traffic(
    imported: Path, gateway: GatewaySettings, own_share: float, trained_ids: Collection[str]
) -> Iterator[Lesson]:
    """Yield the imported runs that have an escalation, and `own_share` of the student's others.

    It skips the runs in `trained_ids`, and those whose prompt the student was not trained on.
    """
    if not imported.exists():
        return
    for run in read_trajectories(imported):
        reasons = escalation_reasons(run)
        if run.id in trained_ids or PROMPT_CHANGED in reasons:
            continue
        if reasons:
            yield Lesson("escalations", mask_mistakes(run, gateway))
        elif any(step.by == "student" for step in run.steps) and is_rehearsed(run, own_share):
            yield Lesson("rehearsed", mask_mistakes(run, gateway))
