"""The whole config, made of one section for each stage.

`docs/reference/config.md` is generated from the docstrings of the settings in the sections.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, PrivateAttr

from reactune.config.agent import (
    AgentSettings,
    BudgetSettings,
    CacheSettings,
    CheckerSettings,
    CollectSettings,
    EnvironmentSettings,
    JobSettings,
    KnowledgeSettings,
    TaskSettings,
    TeacherSettings,
)
from reactune.config.data import (
    CurateSettings,
    DataSettings,
    FormatSettings,
    JudgeSettings,
    LogSettings,
    RedactSettings,
)
from reactune.config.evaluation import (
    CalibrateSettings,
    CostSettings,
    EvalSettings,
    GateSettings,
    ImproveSettings,
    LiveSettings,
    ReviewSettings,
)
from reactune.config.section import Section
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.engines.vllm import settings_for_sampling
from reactune_serve.gateway.settings import GatewaySettings
from reactune_train.settings import TrainSettings


@dataclass(frozen=True)
class SettingSource:
    """Where the value of a setting came from."""

    place: str
    """How an error message names it: `FILE:LINE`, or `--set`."""
    folder: Path
    """The folder from which a relative path in the value starts."""


DEFAULT_SOURCE = SettingSource("the config", Path())
"""The source of a setting that came from no file and no `--set`."""


class Config(Section):
    """All the settings of Reactune. `load_config` makes one from a YAML file and overrides."""

    version: Literal[1] = 1
    """The version of the config format. It must be 1."""
    name: str = Field(default="run", pattern=r"^\w[\w .-]*$")
    """The name of the work folder, `runs/NAME`. If unset, it is the name of the config file."""
    agent: AgentSettings = AgentSettings()
    environment: EnvironmentSettings = EnvironmentSettings()
    knowledge: KnowledgeSettings = KnowledgeSettings()
    cache: CacheSettings = CacheSettings()
    jobs: JobSettings = JobSettings()
    checker: CheckerSettings = CheckerSettings()
    tasks: TaskSettings = TaskSettings()
    logs: LogSettings = LogSettings()
    teacher: TeacherSettings = TeacherSettings()
    collect: CollectSettings = CollectSettings()
    curate: CurateSettings = CurateSettings()
    judge: JudgeSettings = JudgeSettings()
    redact: RedactSettings = RedactSettings()
    data: DataSettings = DataSettings()
    format: FormatSettings = FormatSettings()
    train: TrainSettings = TrainSettings()
    serve: ServeSettings = ServeSettings()
    gateway: GatewaySettings = GatewaySettings()
    eval: EvalSettings = EvalSettings()
    gate: GateSettings = GateSettings()
    calibrate: CalibrateSettings = CalibrateSettings()
    live: LiveSettings = LiveSettings()
    review: ReviewSettings = ReviewSettings()
    cost: CostSettings = CostSettings()
    improve: ImproveSettings = ImproveSettings()
    budget: BudgetSettings = BudgetSettings()

    _sources: dict[str, SettingSource] = PrivateAttr(default_factory=dict)
    # What has been spent under this config. `agent/budget.py` keeps it here for all stages.
    _budget: object = PrivateAttr(default=None)

    def source(self, key: str) -> SettingSource:
        """Return where a key such as `curate.filters` was set."""
        return self._sources.get(key, DEFAULT_SOURCE)

    @property
    def own_serving(self) -> ServeSettings:
        """The `serve` settings for a server that gets requests only from Reactune.

        The temperature of those requests is known, so the settings are changed for sampling only
        if it is above 0.
        """
        if self.gateway.student_temperature == 0:
            return self.serve
        return settings_for_sampling(self.serve)

    @property
    def student_dialect(self) -> str:
        """The dialect that the student writes: `format.dialect`, or else `agent.dialect`."""
        return self.format.dialect or self.agent.dialect
