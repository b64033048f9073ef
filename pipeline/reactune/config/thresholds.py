"""The cascade's calibrated confidence threshold, which is stored in the student's model folder."""

from typing import Literal

from pydantic import BaseModel

from reactune_serve.base.atomic import write_text
from reactune_serve.base.versioned import read_versioned
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import CALIBRATION, ModelFolder


class Point(BaseModel):
    """The result of the cascade on the dev tasks at one threshold."""

    min_logprob: float | None
    """The threshold. With null, no step is escalated for low confidence."""
    success_rate: float
    """The share of the scored dev tasks that the cascade got right."""
    success_interval: list[float]
    """The lower and upper end of the 95% interval of the success rate."""
    escalated_steps: float
    """The share of all steps that went to the teacher."""
    escalated_runs: float
    """The share of runs in which at least one step went to the teacher."""


class Calibration(BaseModel):
    """The threshold that `reactune calibrate` chose, and the results at each one that it tried."""

    version: Literal[1] = 1
    target: float
    """The success rate that the cascade should reach."""
    reached: bool
    """True if at least one threshold reached the target."""
    tasks: int
    """The number of dev tasks."""
    teacher: str
    """The name of the teacher that took the escalated steps."""
    chosen: Point
    """The point that reaches the target with the fewest escalated steps, or else the best point."""
    curve: list[Point]
    """The result at each threshold that was tried."""

    def save(self, folder: ModelFolder) -> None:
        """Write this calibration into the model folder, replacing an earlier one."""
        write_text(folder.path / CALIBRATION, self.model_dump_json(indent=2) + "\n")


def read_calibration(folder: ModelFolder) -> Calibration | None:
    """Return the calibration in a model folder, or None if the model has not been calibrated."""
    path = folder.path / CALIBRATION
    if not path.exists():
        return None
    return read_versioned(path, Calibration, "Write it again with: reactune calibrate")


def is_threshold_set_by_user(settings: GatewaySettings) -> bool:
    """Return whether the user has set `gateway.min_logprob`, even to null."""
    return "min_logprob" in settings.model_fields_set


def with_calibrated_threshold(settings: GatewaySettings, folder: ModelFolder) -> GatewaySettings:
    """Return the settings with the model's calibrated threshold, unless the user has set one."""
    if is_threshold_set_by_user(settings):
        return settings
    calibration = read_calibration(folder)
    if calibration is None:
        return settings
    return settings.model_copy(update={"min_logprob": calibration.chosen.min_logprob})
