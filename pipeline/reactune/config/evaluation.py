"""The settings of evaluation, the gate, cost and further rounds."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from reactune.config.section import ONE_OR_MANY, Section

ArmName = Literal["teacher", "no_tools", "large", "base", "current", "tuned", "cascade"]


class EvalSettings(Section):
    split: Literal["test", "dev"] = "test"
    """The held-out tasks to run."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first so many."""
    arms: Annotated[list[ArmName], ONE_OR_MANY] = Field(
        default=["teacher", "large", "base", "tuned", "cascade"], min_length=1
    )
    """The models to run, of those that are set up."""
    mode: Literal["tasks", "replay", "steps"] | None = None
    """Unset: `tasks` where the agent can be run, else `steps`."""
    command: str | None = None
    """Your own agent, to run in place of Reactune's loop. It gets a base URL and a task."""
    large_model: str | None = None
    """The `large` arm: an untuned open model, served as the student is."""
    current: Path | None = None
    """The `current` arm's model folder. Unset: the one that the gateway serves."""
    samples: int = Field(default=1, ge=1)
    """Runs a task, for pass^k."""
    alone: int = Field(default=5, ge=0)
    """So many tasks, up to half of them, run one at a time, for the latency alone."""
    shots: int = Field(default=3, ge=0)
    """Without `agent.examples`: the curated runs that the base model sees as examples."""
    concurrency: int = Field(default=16, ge=1)
    """Runs in flight at once, for the latency under load and the throughput."""
    by: str | None = None
    """A task field by which the report also splits success."""
    f1: bool = False
    """Also report the answers' mean token F1."""


class GateSettings(Section):
    against: Literal["teacher", "current", "large", "base"] = "teacher"
    """The arm that a student must not be worse than."""
    margin: float = Field(default=0.05, ge=0.001, le=0.5)
    """How much lower a success rate still counts as no worse."""
    max_errors: float = Field(default=0.05, ge=0, le=1)
    """There is no verdict if a larger share of the tasks could not be judged."""
    max_idle: float = Field(default=0.2, ge=0, le=1)
    """Nor if an agent that does nothing passes a larger share."""


class CalibrateSettings(Section):
    target: float | None = Field(default=None, gt=0, le=1)
    """The cascade's success rate on dev. Unset: the teacher's, less half of `gate.margin`."""
    thresholds: list[Annotated[float, Field(le=0)]] = [-3, -2, -1.5, -1, -0.7, -0.5, -0.3, -0.15]
    """The values of `gateway.min_logprob` to try, besides none."""


class CostSettings(Section):
    machine_usd_per_hour: float | None = Field(default=None, ge=0)
    """The price of the machine on which you evaluate and will serve."""
    training_usd_per_hour: float | None = Field(default=None, ge=0)
    """Unset: the same."""
    teacher_usd: list[NonNegativeFloat] | None = Field(default=None, min_length=2, max_length=3)
    """A million tokens: `[prompt, reply]` or `[prompt, reply, cached]`. Unset: the list price."""
    priced_as: str | None = None
    """The teacher's name in the price list, if it goes by another at its endpoint."""
    tasks_per_day: float | None = Field(default=None, gt=0)
    """Your volume."""


class ImproveSettings(Section):
    rounds: int = Field(default=0, ge=0)
    """The rounds that `reactune run` does after the first training."""
    tasks: int = Field(default=500, ge=0)
    """Training tasks that the student attempts in a round, those that it has not seen first."""
    concurrency: int = Field(default=32, ge=1)
    """Attempts in flight at once."""
    own_share: float = Field(default=0.25, ge=0, le=1)
    """The share of the student's flawless attempts to train on too, against forgetting."""
    learning_rate: float | None = Field(default=None, gt=0)
    """Unset: half of `train.learning_rate`."""
    traffic: Path | None = None
    """The recording whose escalations to learn from. Unset: the gateway's own folder."""
    preference: Literal["dpo"] | None = None
    """End each round by training on pairs of the teacher's step and the student's."""
    preference_learning_rate: float = Field(default=2e-5, gt=0)
    """The rate for that."""
    keep_unproven: bool = False
    """Also keep a student that does better on dev when there are too few tasks to be sure."""
