"""A student's calibrated threshold, which is kept in its model folder."""

from typing import Literal

from pydantic import BaseModel

from reactune_serve.base.atomic import write_text
from reactune_serve.base.versioned import (
    read_versioned,
)
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import CALIBRATION, ModelFolder


class Point(BaseModel):
    min_logprob: float | None
    """None sends no step for low confidence."""
    success_rate: float
    success_interval: list[float]
    escalated_steps: float
    """A share, as is the next."""
    escalated_runs: float


class Calibration(BaseModel):
    version: Literal[1] = 1
    target: float
    reached: bool
    tasks: int
    """The number of dev tasks."""
    teacher: str
    chosen: Point
    curve: list[Point]

    def save(self, folder: ModelFolder) -> None:
        write_text(folder.path / CALIBRATION, self.model_dump_json(indent=2) + "\n")


def read_calibration(folder: ModelFolder) -> Calibration | None:
    path = folder.path / CALIBRATION
    if not path.exists():
        return None
    return read_versioned(path, Calibration, "Write it again with: reactune calibrate")


def set_by_hand(settings: GatewaySettings) -> bool:
    return "min_logprob" in settings.model_fields_set


def calibrated(settings: GatewaySettings, folder: ModelFolder) -> GatewaySettings:
    if set_by_hand(settings) or not (calibration := read_calibration(folder)):
        return settings
    return settings.model_copy(update={"min_logprob": calibration.chosen.min_logprob})
