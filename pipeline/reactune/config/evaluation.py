"""The settings of evaluation, the gate, calibration, cost and further rounds of training."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from reactune.config.section import ONE_OR_MANY, VARIABLE, Section

ArmName = Literal["teacher", "no_tools", "large", "base", "current", "tuned", "cascade"]
"""The setups that can be evaluated. `docs/guides/evaluation.md` describes each."""


class EvalSettings(Section):
    """The `eval` section: what is evaluated, and how."""

    split: Literal["test", "dev"] = "test"
    """The held-out tasks to evaluate on: `test` or `dev`."""
    limit: int | None = Field(default=None, ge=1)
    """Use only this many held-out tasks, from the start. If unset, all are used."""
    arms: Annotated[list[ArmName], ONE_OR_MANY] = Field(
        default=["teacher", "large", "base", "tuned", "cascade"], min_length=1
    )
    """The arms to evaluate. An arm that is not set up, such as `large` without `eval.large_model`,
    is left out."""
    mode: Literal["tasks", "replay", "steps"] | None = None
    """`tasks` runs the agent on held-out tasks; `replay` and `steps` compare the model with
    held-out logs. If unset, it is `tasks` if the agent can be run, and `steps` otherwise."""
    command: str | None = None
    """The command that runs your own agent, in place of Reactune's loop. It is started once for
    each task, and gets a base URL and the task."""
    large_model: str | None = None
    """The model of the `large` arm: an open model that is not tuned. It is served in the same way
    as the student."""
    current: Path | None = None
    """The model folder of the `current` arm. If unset, it is the model that the gateway serves."""
    samples: int = Field(default=1, ge=1)
    """How many times each task is run. With k runs, the report gives pass^k: the chance that all k
    succeed."""
    alone: int = Field(default=5, ge=0)
    """This many tasks, but at most half of them, are run one at a time to measure the latency
    without load."""
    shots: int = Field(default=3, ge=0)
    """How many curated runs the base model sees as examples. It applies only if `agent.examples` is
    unset."""
    concurrency: int = Field(default=16, ge=1)
    """How many runs are in progress at the same time. The latency under load and the throughput are
    measured at this number."""
    by: str | None = None
    """The name of a task field. The report then also gives the success rate for each value of that
    field."""
    f1: bool = False
    """If true, the report also gives the mean token F1 of the answers."""


class GateSettings(Section):
    """The `gate` section: the rules that a student must pass before it is promoted."""

    against: Literal["teacher", "current", "large", "base"] = "teacher"
    """The arm that the student must not be worse than: `teacher`, `current`, `large` or `base`."""
    margin: float = Field(default=0.05, ge=0.001, le=0.5)
    """How much lower the student's success rate may be and still count as no worse. 0.05 means five
    percentage points."""
    max_errors: float = Field(default=0.05, ge=0, le=1)
    """The gate gives no verdict if more than this share of the tasks could not be scored."""
    max_idle: float = Field(default=0.2, ge=0, le=1)
    """The gate gives no verdict if an agent that does nothing passes more than this share of the
    tasks, because the checker is then too lenient."""
    min_student_share: float = Field(default=0.2, ge=0, le=1)
    """The gate gives no verdict on a cascade in which the student took less than this share of the
    steps, because the teacher would then pass the gate in the student's place."""


class CalibrateSettings(Section):
    """The `calibrate` section: how the cascade's confidence threshold is chosen."""

    target: float | None = Field(default=None, gt=0, le=1)
    """The success rate that the cascade should reach on the dev tasks. If unset, it is the
    rate with which the cascade can be expected to pass the gate against the teacher."""
    pass_chance: float = Field(default=0.8, ge=0.5, le=0.99)
    """With no `target`, the cascade should pass the gate on the test tasks with this chance."""
    thresholds: list[Annotated[float, Field(le=0)]] = [-3, -2, -1.5, -1, -0.7, -0.5, -0.3, -0.15]
    """The values of `gateway.min_logprob` to try. Using no threshold is always tried too. If you
    leave this unset, stricter values and values in between are also tried where they may help."""
    max_disagreement: float = Field(default=0.1, gt=0, lt=1)
    """From shadow traffic: of the steps that the student keeps, at most this share may disagree
    with the teacher's."""
    confidence: float = Field(default=0.95, ge=0.5, le=0.999)
    """From shadow traffic: how sure it must be that `max_disagreement` holds for a call type."""


class LiveSettings(Section):
    """The `live` section: how a canary's two sides are compared, and how `promote --auto` acts."""

    wait_s: float = Field(default=300, ge=0)
    """A conversation counts once it has had no request for this many seconds. Make it longer than
    most of your feedback takes to arrive."""
    feedback: bool = True
    """If false, feedback can still fail a student, but only reviewed conversations can pass it."""
    teacher_share: float = Field(default=0.05, gt=0, le=0.5)
    """The share of conversations that stay with the teacher after an automatic promotion."""
    max_drift: float = Field(default=0.15, gt=0, le=1)
    """Traffic has drifted if the share of conversations that have an unknown prompt, or that need
    the teacher, has risen by more than this."""
    look_s: float = Field(default=5, gt=0)
    """The gateway looks at the evidence every so many seconds, or less often if a look is slow."""


class ReviewSettings(Section):
    """The `review` section: the page on which a person labels conversations."""

    labels: Path = Path("review-labels.jsonl")
    """The file that holds the labels. It is outside the work folder, because no command can make
    it again."""
    host: str = "127.0.0.1"
    """The address to listen on. Any address but loopback needs a key in `keys_env`."""
    port: int = Field(default=8070, ge=0, le=65535)
    """The port to listen on. With 0, a free port is chosen."""
    keys_env: str = Field(default="REACTUNE_REVIEW_KEYS", pattern=VARIABLE)
    """The environment variable that holds the keys that the page accepts, separated by commas."""


class CostSettings(Section):
    """The `cost` section: the prices from which costs and savings are calculated."""

    machine_usd_per_hour: float | None = Field(default=None, ge=0)
    """The price of the machine on which you evaluate and will serve the student, in US dollars per
    hour."""
    training_usd_per_hour: float | None = Field(default=None, ge=0)
    """The price of the machine on which you train, in US dollars per hour. If unset, it is
    `cost.machine_usd_per_hour`."""
    teacher_usd: list[NonNegativeFloat] | None = Field(default=None, min_length=2, max_length=4)
    """The teacher's prices in US dollars per million tokens, as `[prompt, reply]`, `[prompt,
    reply, cached]` or `[prompt, reply, cached, cache_write]`. If unset, the model's list price is
    used."""
    priced_as: str | None = None
    """The teacher's name in the price list. Set it if the model has a different name at its
    endpoint."""
    tasks_per_day: float | None = Field(default=None, gt=0)
    """How many tasks you expect per day, for the savings and the payback time. If unset, it is as
    many as one busy machine can do."""


class ImproveSettings(Section):
    """The `improve` section: further rounds of training where the student fails."""

    rounds: int = Field(default=0, ge=0)
    """How many rounds of improvement `reactune run` does after the first training."""
    tasks: int = Field(default=500, ge=0)
    """How many training tasks the student attempts in one round. Tasks that it has not seen come
    first."""
    concurrency: int = Field(default=32, ge=1)
    """How many attempts are in progress at the same time."""
    branches: int = Field(default=12, ge=0, le=256)
    """With no live teacher, the search tries up to this many other runs of each failed task. With
    0, the student learns only from its own successes."""
    own_share: float = Field(default=0.25, ge=0, le=1)
    """The share of the student's attempts without a mistake that are also trained on, so that it
    does not forget what it can do."""
    learning_rate: float | None = Field(default=None, gt=0)
    """The learning rate of a round. If unset, it is half of `train.learning_rate`."""
    traffic: Path | None = None
    """The folder of a gateway recording whose escalations the student learns from. If unset, it is
    the folder that the gateway records to."""
    preference: Literal["dpo"] | None = None
    """Set it to `dpo` to end each round with preference training, on pairs of the teacher's step
    and the student's step."""
    preference_learning_rate: float = Field(default=2e-5, gt=0)
    """The learning rate of the preference training that `improve.preference` turns on."""
    keep_unproven: bool = False
    """If true, a new student that does better on dev is kept even when there are too few dev tasks
    for the gate to be sure."""
