"""The settings of the agent: its loop, tools, tasks, teacher and budgets."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from reactune.config.section import ONE_OR_MANY, VARIABLE, Section
from reactune_serve.base.urls import BaseUrl

DialectName = Literal["react", "json", "bracket", "tools"]
_EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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
    give_up_on_repeat: bool = False
    """End the run when a call that has failed is made again, and fails again."""
    max_tokens: int = Field(default=512, ge=1)
    """Tokens in one reply."""
    timeout_s: float = Field(default=600, gt=0)
    """Seconds for one run, not counting failed requests and the waits after them."""
    tool_timeout_s: float = Field(default=60, gt=0)
    """Seconds for one tool call."""
    max_tool_chars: int = Field(default=8000, ge=1)
    """A longer result is cut there, and says so."""
    serial_tools: Annotated[list[str], ONE_OR_MANY] = []
    """A step's calls run at once, unless one is to these tools."""


class OpenApiSettings(Section):
    file: Path
    base_url: BaseUrl
    operations: list[str] = []
    api_key_env: str | None = Field(default=None, pattern=VARIABLE)
    api_key_header: str = Field(default="Authorization", pattern=r"^[\w-]+$")


class McpSettings(Section):
    command: str | None = None
    url: BaseUrl | None = None
    tools: list[str] = []
    env: list[str] = []
    api_key_env: str | None = Field(default=None, pattern=VARIABLE)

    @model_validator(mode="after")
    def _one_way(self) -> "McpSettings":
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        return self


class EnvironmentSettings(Section):
    model_config = ConfigDict(extra="allow")

    tools: Annotated[list[str], ONE_OR_MANY] = []
    """Typed functions, each `file.py:name` or `module:name`."""
    factory: str | None = None
    """A function that returns an `Environment`. Other keys of this section are its arguments."""
    openapi: Annotated[list[OpenApiSettings], ONE_OR_MANY] = []
    """HTTP services, each with `file` and `base_url`. See [Tools](../guides/tools.md#http)."""
    mcp: Annotated[list[McpSettings], ONE_OR_MANY] = []
    """MCP servers, each with `command` or `url`. See [Tools](../guides/tools.md#mcp)."""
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
    ignore: Annotated[list[str], ONE_OR_MANY] = []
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
    keys_env: str = Field(default="REACTUNE_JOBS_KEYS", pattern=VARIABLE)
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


class TeacherSettings(Section):
    base_url: BaseUrl | None = None
    """An OpenAI-compatible endpoint, such as `https://api.openai.com/v1`."""
    model: str | None = None
    """The model's name there. Unset: the endpoint's only model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=VARIABLE)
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
