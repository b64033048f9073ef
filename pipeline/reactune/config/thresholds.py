"""A student's calibrated threshold, which is kept in its model folder."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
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
    try:
        return Calibration.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError:
        raise InputError(
            f"{path} is damaged or of a newer version. Write it again with: reactune calibrate"
        ) from None


def set_by_hand(settings: GatewaySettings) -> bool:
    return "min_logprob" in settings.model_fields_set


def calibrated(settings: GatewaySettings, folder: ModelFolder) -> GatewaySettings:
    if set_by_hand(settings) or not (calibration := read_calibration(folder)):
        return settings
    return settings.model_copy(update={"min_logprob": calibration.chosen.min_logprob})
