"""A whole config. `docs/reference/config.md` is generated from the docstrings of its sections."""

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
)
from reactune.config.section import Section
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.engines.vllm import for_sampling
from reactune_serve.gateway.settings import GatewaySettings
from reactune_train.settings import TrainSettings


@dataclass(frozen=True)
class SettingSource:
    """Where a setting was given."""

    place: str
    folder: Path


class Config(Section):
    version: Literal[1] = 1
    """The version of this format."""
    name: str = Field(default="run", pattern=r"^\w[\w .-]*$")
    """Names the work folder, `runs/NAME`. Unset: the config file's name."""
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
    cost: CostSettings = CostSettings()
    improve: ImproveSettings = ImproveSettings()
    budget: BudgetSettings = BudgetSettings()

    _sources: dict[str, SettingSource] = PrivateAttr(default_factory=dict)
    _budget: object = PrivateAttr(default=None)

    def source(self, key: str) -> SettingSource:
        """Where the dotted `key` was set. Relative paths in it start from that folder."""
        return self._sources.get(key, SettingSource("the config", Path()))

    @property
    def own_serving(self) -> ServeSettings:
        """For a server that only Reactune asks."""
        return self.serve if self.gateway.student_temperature == 0 else for_sampling(self.serve)

    @property
    def student_dialect(self) -> str:
        return self.format.dialect or self.agent.dialect
