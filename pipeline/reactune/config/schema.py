"""Every setting. `docs/config.md` is generated from the docstrings here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PrivateAttr,
    model_validator,
)

from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.settings import ServeSettings
from reactune_serve.urls import BaseUrl
from reactune_serve.vllm import for_sampling
from reactune_train.settings import TrainSettings

DialectName = Literal["react", "json", "bracket", "tools"]
RECORDED: Final = "recorded"
"""No dialect of ours: the requests and replies as a client's agent exchanged them."""
HUB: Final = "hf:"
"""Starts the name of a Hugging Face dataset, where a log's path could stand."""
SensitiveKind = Literal["key", "email", "phone", "card", "id"]
FieldName = Literal[
    "messages", "role", "content", "system", "tools", "question", "steps", "thought", "tool",
    "arguments", "observation", "answer", "outcome", "id", "group",
]  # fmt: skip
FilterName = Literal[
    "leaked_reward", "tools", "tool_error", "invented_observation", "loop", "runaway_thought",
    "unsupported_answer", "near_duplicate",
]  # fmt: skip
ArmName = Literal["teacher", "no_tools", "large", "base", "current", "tuned", "cascade"]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
_VARIABLE = r"^[A-Z_][A-Z0-9_]*$"
_EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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
    max_tool_chars: int = Field(default=8000, ge=1)
    """A longer result is cut there, and says so."""
    serial_tools: Annotated[list[str], _ONE_OR_MANY] = []
    """A step's calls run at once, unless one is to these tools."""


class OpenApiSettings(Section):
    file: Path
    base_url: BaseUrl
    operations: list[str] = []
    api_key_env: str | None = Field(default=None, pattern=_VARIABLE)
    api_key_header: str = Field(default="Authorization", pattern=r"^[\w-]+$")


class McpSettings(Section):
    command: str | None = None
    url: BaseUrl | None = None
    tools: list[str] = []
    env: list[str] = []
    api_key_env: str | None = Field(default=None, pattern=_VARIABLE)

    @model_validator(mode="after")
    def _one_way(self) -> "McpSettings":
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        return self


class EnvironmentSettings(Section):
    model_config = ConfigDict(extra="allow")

    tools: Annotated[list[str], _ONE_OR_MANY] = []
    """Typed functions, each `file.py:name` or `module:name`."""
    factory: str | None = None
    """A function that returns an `Environment`. Other keys of this section are its arguments."""
    openapi: Annotated[list[OpenApiSettings], _ONE_OR_MANY] = []
    """HTTP services, each with `file` and `base_url`. See [Tools](tools.md#http)."""
    mcp: Annotated[list[McpSettings], _ONE_OR_MANY] = []
    """MCP servers, each with `command` or `url`. See [Tools](tools.md#mcp)."""
    ask_human: bool = False
    """Add `AskHumanHelpTool`."""
    map_reduce: bool = False
    """Add `map_reduce`, which asks one question about many items."""


class KnowledgeSettings(Section):
    folder: Path | None = None
    """Markdown, text, PDF and JSONL files for the agent."""
    use: Literal["tool", "inject"] = "tool"
    """Offer `search_knowledge`, or put the best passages before each question."""
    model: str | None = _EMBEDDINGS
    """A sentence-transformers model. null searches by words alone."""
    meaning_weight: float = Field(default=0.5, ge=0, le=1)
    """The embeddings' share of a passage's score. BM25 has the rest."""
    top_k: int = Field(default=5, ge=1, le=100)
    """Passages for each query."""
    passage_chars: int = Field(default=1000, ge=50)
    """The longest passage. A Chinese character counts as two."""
    index: Path | None = None
    """Unset: `.reactune-index.sqlite` in the folder."""


class CacheSettings(Section):
    in_loop: bool = True
    """Reuse the teacher's replies in `ask` and `jobs`. Collection and evaluation never do."""
    in_gateway: bool = False
    """Reuse them in the gateway."""
    vector: bool = False
    """Also for a rewording of the question."""
    model: str = _EMBEDDINGS
    """The sentence-transformers model for that."""
    similarity: float = Field(default=0.7, ge=0, le=1)
    """The lowest cosine between a question and its rewording."""
    ignore: Annotated[list[str], _ONE_OR_MANY] = []
    """Words or phrases, in lower case, that never change what a question to this agent means."""
    ttl_s: float = Field(default=86400, gt=0)
    """How long a reply is reused."""
    max_entries: int = Field(default=100_000, ge=1)
    """The oldest make room."""


class JobSettings(Section):
    host: str = "127.0.0.1"
    """The address to bind. Any but loopback needs a key."""
    port: int = Field(default=8090, ge=0, le=65535)
    """0 takes a free one."""
    keys_env: str = Field(default="REACTUNE_JOBS_KEYS", pattern=_VARIABLE)
    """The variable that holds the keys that clients must send, separated by commas."""
    concurrency: int = Field(default=8, ge=1)
    """Runs in flight at once. Others queue."""
    max_open: int = Field(default=1000, ge=1)
    """Runs in flight or queued. One more gets a 503."""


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
    """Files, folders, globs or `hf:DATASET` to import and train on."""
    fields: dict[FieldName, str] = {}
    """For your own JSON: the dotted path of each part of a run."""
    outcomes: Path | None = None
    """A CSV of outcomes to join to the runs."""
    score: str | None = None
    """The name of the Langfuse score that is the outcome."""
    max_record_mb: float = Field(default=32, gt=0)
    """A longer record is rejected unread."""
    held_out: int = Field(default=50, ge=1)
    """Without held-out tasks: the questions to hold out for each of dev and test."""


class TeacherSettings(Section):
    base_url: BaseUrl | None = None
    """An OpenAI-compatible endpoint, such as `https://api.openai.com/v1`."""
    model: str | None = None
    """The model's name there. Unset: the endpoint's only model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=_VARIABLE)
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
    tools: Path | None = None
    """A JSON list of today's tool schemas. Unset: the environment's tools, if there are any."""
    filters: Annotated[list[str], _ONE_OR_MANY] = []
    """Your own filters, each `file.py:name` or `module:name`."""
    skip: Annotated[list[FilterName], _ONE_OR_MANY] = []
    """Built-in filters to leave out."""
    bad_steps: Literal["mask", "drop"] = "mask"
    """Keep a bad step as context, so that the recovery is learnt, or drop its whole run."""
    max_thought_chars: int = Field(default=2000, ge=1)
    """A longer thought has run away."""
    similarity: float = Field(default=0.7, gt=0, le=1)
    """The share of word pairs from which two runs about the same things are near-duplicates."""
    per_task: int = Field(default=4, ge=1)
    """Keep so many of a task's runs, the shortest."""
    balance: float | None = Field(default=None, ge=1)
    """No tool keeps more than so many times the runs of the median tool."""
    dev_share: float = Field(default=0, ge=0, lt=0.5)
    """The share of groups to write to `OUT.dev.jsonl`."""
    test_share: float = Field(default=0, ge=0, lt=0.5)
    """The share of groups to write to `OUT.test.jsonl`."""
    max_runs: int | None = Field(default=None, ge=1)
    """Keep only the first so many runs that pass the filters."""


class JudgeSettings(Section):
    base_url: BaseUrl | None = None
    """The OpenAI-compatible endpoint of a model that judges runs which have no other outcome."""
    model: str | None = None
    """The model's name there. Unset: the endpoint's only model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=_VARIABLE)
    """The environment variable that holds the key."""
    criteria: str = "The agent did what the user asked, and its tools' results support its answer."
    """What a successful run is."""
    max_tokens: int = Field(default=1_000_000, ge=1)
    """The budget of one command. Runs beyond it stay unverified until you run it again."""
    concurrency: int = Field(default=8, ge=1)
    """Requests in flight at once."""
    cache: Path | None = None
    """The file of verdicts. Unset: `judge-cache.jsonl` beside the output."""


class RedactSettings(Section):
    kinds: Annotated[list[SensitiveKind], _ONE_OR_MANY] = ["key", "email", "phone", "card", "id"]
    """What to replace; `id` is a Chinese ID number. `[]` turns redaction off."""
    keep: Annotated[list[str], _ONE_OR_MANY] = []
    """Values to leave, such as your own support address, spelt as in the runs."""


class DataSettings(Section):
    engine: Literal["local", "ray"] = "local"
    """Where `import`, `curate` and `format` do their work."""
    workers: int | None = Field(default=None, ge=1)
    """Processes. Unset: one a core, up to 8, once the input is large enough."""
    ray_address: str | None = None
    """The Ray cluster. Unset: `$RAY_ADDRESS`, else a private one on this machine."""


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


class BudgetSettings(Section):
    task_tokens: int | None = Field(default=None, ge=1)
    """A task stops once it has used this many tokens, estimated where usage is not reported."""
    task_usd: float | None = Field(default=None, gt=0)
    """Or once the teacher has cost this much."""
    run_tokens: int | None = Field(default=None, ge=1)
    """A command stops once the teacher has used this many on its work, in all."""
    run_usd: float | None = Field(default=None, gt=0)
    """Or has cost this much."""
    warn_at: float = Field(default=0.8, gt=0, le=1)
    """The share of a budget at which to warn."""

    @property
    def limited(self) -> bool:
        return bool(self.task_tokens or self.task_usd or self.run_tokens or self.run_usd)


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

    _sources: dict[str, Source] = PrivateAttr(default_factory=dict)
    _budget: object = PrivateAttr(default=None)

    def source(self, key: str) -> Source:
        """Where the dotted `key` was set. Relative paths in it start from that folder."""
        return self._sources.get(key, Source("the config", Path()))

    @property
    def own_serving(self) -> ServeSettings:
        """For a server that only Reactune asks."""
        return self.serve if self.gateway.student_temperature == 0 else for_sampling(self.serve)

    @property
    def student_dialect(self) -> str:
        return self.format.dialect or self.agent.dialect
