"""Finds lessons in a gateway's recording: the runs in which the teacher took a student's step."""

from collections.abc import Collection, Iterator
from pathlib import Path

from reactune.config.schema import Config
from reactune.curation.reviewed import apply_labels
from reactune.evaluation.metrics import escalation_reasons
from reactune.importers.logs import import_logs
from reactune.importers.sources import list_recorded_days
from reactune.store.labels import LabelFile
from reactune.store.trajectories import read_trajectories
from reactune.workflows.improve.lessons import Lesson, is_rehearsed, mask_mistakes
from reactune_serve.gateway.contracts import PROMPT_CHANGED


def import_traffic(folders: Collection[Path], config: Config, output: Path) -> None:
    """Import the recordings in `folders` to `output`. If there are none, delete `output`."""
    recordings = [folder for folder in folders if list_recorded_days(folder)]
    if recordings:
        import_logs(recordings, output, config)
    else:
        output.unlink(missing_ok=True)


def lessons_from_traffic(
    imported: Path, config: Config, trained_ids: Collection[str]
) -> Iterator[Lesson]:
    """Yield the runs with an escalation or a correction, and `own_share` of the student's others.

    It skips the runs in `trained_ids`, and those whose prompt the student was not trained on.
    """
    if not imported.exists():
        return
    gateway, own_share = config.gateway, config.improve.own_share
    labels = LabelFile(config.review.labels).by_reply()
    for run in read_trajectories(imported):
        is_corrected = apply_labels(run, labels)
        reasons = escalation_reasons(run)
        if run.id in trained_ids or PROMPT_CHANGED in reasons:
            continue
        if is_corrected:
            yield Lesson("corrections", mask_mistakes(run, gateway))
        elif reasons:
            yield Lesson("escalations", mask_mistakes(run, gateway))
        elif any(step.by == "student" for step in run.steps) and is_rehearsed(run, own_share):
            yield Lesson("rehearsed", mask_mistakes(run, gateway))
