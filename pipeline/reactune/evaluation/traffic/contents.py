"""Reads back from the recording what was said in one conversation, or in one shadow step."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from reactune.core.trajectory import Step, Trajectory
from reactune.evaluation.traffic.days import expand_record, open_day
from reactune.evaluation.traffic.reading import Place, ShadowStep
from reactune.importers.rebuilding.rebuild import rebuild_runs
from reactune.importers.rebuilding.records import LocatedRecord
from reactune.prompts.clients import client_of
from reactune.prompts.recorded import prompt_of
from reactune_serve.base.json_values import Json


class Pair(NamedTuple):
    """Two replies to one request."""

    run: Trajectory
    """The conversation so far. Its last step is the teacher's reply."""
    student: Step


def read_runs(folder: Path, places: Sequence[Place]) -> list[Trajectory]:
    """Return the runs that some exchanges make up. One that cannot be read is left out."""
    records: list[LocatedRecord] = [
        ((place.day, place.line), _read_record(folder, place)) for place in places
    ]
    return [run for run in rebuild_runs(lambda: records) if isinstance(run, Trajectory)]


def read_pair(folder: Path, step: ShadowStep) -> Pair | None:
    """Return the two replies of a shadow step, or None if its exchange cannot be read."""
    runs = read_runs(folder, [step.exchange]) if step.exchange else []
    if not runs:
        return None
    reply = _read_record(folder, step.place).get("student_reply")
    return Pair(runs[0], client_of(prompt_of(runs[0])).parse(reply)) if reply else None


def _read_record(folder: Path, place: Place) -> Json:
    try:
        with open_day(folder, place.day) as file:
            file.seek(place.offset)
            return expand_record(folder, place.day, orjson.loads(file.readline()))
    except (FileNotFoundError, ValueError):  # It was forgotten, or deleted as too old.
        return {}
