"""Every setting. `docs/config.md` is generated from the docstrings here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.settings import ServeSettings
from reactune_serve.urls import BaseUrl
from reactune_train.settings import TrainSettings

DialectName = Literal["react", "json", "bracket", "tools"]
RECORDED: Final = "recorded"
"""No dialect of ours: the requests and replies as a client's agent exchanged them."""
ArmName = Literal["teacher", "base", "tuned"]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


@dataclass(frozen=True)
class Source:
    """Where a setting was given."""

    place: str
    folder: Path


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class AgentSettings(Section):
    dialect: DialectName = "react"
    """How the model writes a step."""
    instructions: str = ""
    """The start of the system message, before the tool prompt."""
    examples: Path | None = None
    """A log of example runs, shown to the teacher and the base model."""
    max_steps: int = Field(default=8, ge=1)
    """Replies in one run, malformed ones included."""
    max_format_errors: int = Field(default=2, ge=0)
    """Malformed replies that are fed back to the model; one more ends the run."""
    max_tool_errors: int = Field(default=3, ge=0)
    """Steps with a tool error that are fed back to the model; one more ends the run."""
    max_tokens: int = Field(default=512, ge=1)
    """Tokens in one reply."""
    timeout_s: float = Field(default=600, gt=0)
    """Seconds for one run, not counting failed requests and the waits after them."""
    tool_timeout_s: float = Field(default=60, gt=0)
    """Seconds for one tool call."""


class EnvironmentSettings(Section):
    model_config = ConfigDict(extra="allow")

    tools: Annotated[list[str], _ONE_OR_MANY] = []
    """Typed functions, each `file.py:name` or `module:name`."""
    factory: str | None = None
    """A function that returns an `Environment`. Other keys of this section are its arguments."""


class CheckerSettings(Section):
    name: str | None = None
    """`exact`, `numeric`, `f1` or `file.py:name`. Unset: the environment's, else `exact`."""
    tolerance: float = Field(default=1e-6, ge=0)
    """For `numeric`: the relative difference allowed."""
    threshold: float = Field(default=0.8, gt=0, le=1)
    """For `f1`: the lowest passing score."""


class TaskSettings(Section):
    train: Path | None = None
    """Tasks to collect runs on: JSONL or CSV."""
    dev: Path | None = None
    """Held-out tasks to tune settings on."""
    test: Path | None = None
    """Held-out tasks for the report."""


class LogSettings(Section):
    files: Annotated[list[Path], _ONE_OR_MANY] = []
    """Logs, or folders that the gateway wrote, to import and train on."""
    held_out: int = Field(default=50, ge=1)
    """Without held-out tasks: the questions to hold out for each of dev and test."""


class TeacherSettings(Section):
    base_url: BaseUrl | None = None
    """An OpenAI-compatible endpoint, such as `https://api.openai.com/v1`."""
    model: str | None = None
    """The model's name there. Unset: the endpoint's only model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the key."""
    temperature: float | None = Field(default=None, ge=0)
    """Unset: 0 for one sample a task, 0.7 for several."""
    thinking: bool = False
    """Never send `stop`. It is also dropped once a reply shows reasoning."""
    extra: dict[str, Any] = {}
    """More fields for every request, such as `reasoning_effort`."""
    retries: int = Field(default=4, ge=0)
    """Further tries of a request that failed for a passing reason."""
    max_wait_s: float = Field(default=60, gt=0)
    """The longest `Retry-After` to honour. A longer one stops the collection, resumably."""
    request_timeout_s: float = Field(default=300, gt=0)
    """Seconds for one request."""
    replay: Path | None = None
    """Without `base_url`: recorded runs that stand for the teacher."""
    reference: bool = False
    """Without `base_url`: follow `gold`, on training tasks that `replay` did not solve."""


class CollectSettings(Section):
    limit: int | None = Field(default=None, ge=1)
    """Use only the first so many tasks."""
    samples: int = Field(default=1, ge=1)
    """Runs a task."""
    concurrency: int = Field(default=8, ge=1)
    """Runs in flight at once."""


class CurateSettings(Section):
    keep_unverified: bool = False
    """Keep runs that no label or checker has judged."""
    keep_ambiguous: bool = False
    """Keep runs about which their recording left something open."""
    max_runs: int | None = Field(default=None, ge=1)
    """Keep only the first so many runs that pass the filters."""


class FormatSettings(Section):
    dialect: Literal["react", "json", "bracket", "tools", "recorded"] | None = None
    """The student's dialect. Unset: `recorded` for a recording's runs, else `agent.dialect`."""
    prompt: Literal["keep", "drop"] | None = None
    """`drop` lets the student absorb the prompt. Unset: `run` drops one that all runs share."""
    thoughts: Literal["full", "short", "none"] = "full"
    """`short` keeps a thought's first sentence."""


class EvalSettings(Section):
    split: Literal["test", "dev"] = "test"
    """The held-out tasks to run."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first so many."""
    arms: Annotated[list[ArmName], _ONE_OR_MANY] = Field(
        default=["teacher", "base", "tuned"], min_length=1
    )
    """The models to run."""
    shots: int = Field(default=3, ge=0)
    """Without `agent.examples`: the curated runs that the base model sees as examples."""
    concurrency: int = Field(default=16, ge=1)
    """Runs in flight at once. Latency is measured under this load."""
    by: str | None = None
    """A task field by which the report also splits success."""


class BudgetSettings(Section):
    task_tokens: int | None = Field(default=None, ge=1)
    """A run stops once it has used this many tokens, estimated where usage is not reported."""


class Config(Section):
    version: Literal[1] = 1
    """The version of this format."""
    name: str = Field(default="run", pattern=r"^\w[\w .-]*$")
    """Names the work folder, `runs/NAME`. Unset: the config file's name."""
    agent: AgentSettings = AgentSettings()
    environment: EnvironmentSettings = EnvironmentSettings()
    checker: CheckerSettings = CheckerSettings()
    tasks: TaskSettings = TaskSettings()
    logs: LogSettings = LogSettings()
    teacher: TeacherSettings = TeacherSettings()
    collect: CollectSettings = CollectSettings()
    curate: CurateSettings = CurateSettings()
    format: FormatSettings = FormatSettings()
    train: TrainSettings = TrainSettings()
    serve: ServeSettings = ServeSettings()
    gateway: GatewaySettings = GatewaySettings()
    eval: EvalSettings = EvalSettings()
    budget: BudgetSettings = BudgetSettings()

    _sources: dict[str, Source] = PrivateAttr(default_factory=dict)

    def source(self, key: str) -> Source:
        """Where the dotted `key` was set. Relative paths in it start from that folder."""
        return self._sources.get(key, Source("the config", Path()))

    @property
    def student_dialect(self) -> str:
        return self.format.dialect or self.agent.dialect
