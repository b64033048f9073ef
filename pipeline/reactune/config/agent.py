"""The settings of the agent: its loop, tools, tasks, teacher and budgets."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from reactune.config.section import ONE_OR_MANY, VARIABLE, Section
from reactune.store.tasks import TaskField
from reactune_serve.base.urls import BaseUrl

DialectName = Literal["react", "json", "bracket", "tools"]
_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class AgentSettings(Section):
    """The `agent` section: the prompt and the limits of Reactune's own agent loop."""

    dialect: DialectName = "react"
    """The text format in which the model writes a step: `react`, `json`, `bracket` or `tools`."""
    instructions: str = ""
    """The text at the start of the system message, before the description of the tools."""
    examples: Path | None = None
    """A log of example runs. They are shown to the teacher and to the base model."""
    max_steps: int = Field(default=8, ge=1)
    """The most replies that the model may write in one run. Malformed replies count too."""
    max_format_errors: int = Field(default=2, ge=0)
    """How many malformed replies the model is asked to correct in one run. One more ends the
    run."""
    max_tool_errors: int = Field(default=3, ge=0)
    """How many steps with a tool error the model may recover from in one run. One more ends the
    run."""
    give_up_on_repeat: bool = False
    """If true, the run ends when a call that has already failed is made again and fails again."""
    max_tokens: int = Field(default=512, ge=1)
    """The most tokens that the model may write in one reply."""
    timeout_s: float = Field(default=600, gt=0)
    """The time limit of one run, in seconds. Failed requests and the waits after them do not
    count."""
    tool_timeout_s: float = Field(default=60, gt=0)
    """The time limit of one tool call, in seconds."""
    max_tool_chars: int = Field(default=8000, ge=1)
    """A tool result is cut after this many characters, and the model is told that it was cut."""
    serial_tools: Annotated[list[str], ONE_OR_MANY] = []
    """The names of tools that must not run in parallel. The calls of one step run at the same time,
    unless one of them is to a tool in this list."""


class OpenApiSettings(Section):
    """One item of `environment.openapi`: an HTTP service whose operations become tools."""

    file: Path
    """The OpenAPI 3 or Swagger 2 description of the service, as JSON or YAML."""
    base_url: BaseUrl
    """The URL at which the paths of the service start. The file's `servers` are ignored."""
    operations: list[str] = []
    """The operations to offer as tools. If the list is empty, the agent gets all of them."""
    api_key_env: str | None = Field(default=None, pattern=VARIABLE)
    """The name of the environment variable that holds the service's key."""
    api_key_header: str = Field(default="Authorization", pattern=r"^[\w-]+$")
    """The header that carries the key. In `Authorization` it is sent as a bearer token."""


class McpSettings(Section):
    """One item of `environment.mcp`: an MCP server, with either `command` or `url`."""

    command: str | None = None
    """The command that starts a server on stdio. It runs in the folder of the config file."""
    url: BaseUrl | None = None
    """The URL of a server on streamable HTTP."""
    tools: list[str] = []
    """The server's tools to offer. If the list is empty, the agent gets all of them."""
    env: list[str] = []
    """The names of the environment variables to pass to `command`, besides a few such as `PATH`."""
    api_key_env: str | None = Field(default=None, pattern=VARIABLE)
    """The name of the environment variable that holds the bearer key for `url`."""

    @model_validator(mode="after")
    def _require_command_or_url(self) -> "McpSettings":
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        return self


class EnvironmentSettings(Section):
    """The `environment` section: the tools that the agent can call."""

    model_config = ConfigDict(extra="allow")

    tools: Annotated[list[str], ONE_OR_MANY] = []
    """Python functions with type annotations, to use as tools. Write each as `file.py:name` or
    `module:name`."""
    factory: str | None = None
    """A function that returns an `Environment`, as `file.py:name` or `module:name`. Any other key
    in this section is passed to it as an argument."""
    state: str | None = None
    """A function or class that takes a task and returns a new `State` for one run, as
    `file.py:name` or `module:name`; see [Tools](../guides/tools.md#tools-that-write)."""
    openapi: Annotated[list[OpenApiSettings], ONE_OR_MANY] = []
    """HTTP services whose operations become tools. Each needs `file` and `base_url`; see
    [Tools](../guides/tools.md#http)."""
    mcp: Annotated[list[McpSettings], ONE_OR_MANY] = []
    """MCP servers whose tools the agent gets. Each needs `command` or `url`; see
    [Tools](../guides/tools.md#mcp)."""
    ask_human: bool = False
    """If true, the agent gets the tool `AskHumanHelpTool`, with which it can ask a person."""
    map_reduce: bool = False
    """If true, the agent gets the tool `map_reduce`, which asks one question about many items."""


class KnowledgeSettings(Section):
    """The `knowledge` section: a folder of documents that the agent can search."""

    folder: Path | None = None
    """A folder of Markdown, text, PDF and JSONL files for the agent to search."""
    use: Literal["tool", "inject"] = "tool"
    """`tool` gives the agent the tool `search_knowledge`. `inject` puts the best passages before
    each question instead."""
    model: str | None = _EMBEDDING_MODEL
    """The sentence-transformers model that searches by meaning. Set it to `null` to search by words
    alone."""
    meaning_weight: float = Field(default=0.5, ge=0, le=1)
    """The share of a passage's score that comes from the embeddings, from 0 to 1. The rest comes
    from matching words (BM25)."""
    top_k: int = Field(default=5, ge=1, le=100)
    """How many passages one search returns."""
    passage_chars: int = Field(default=1000, ge=50)
    """The greatest length of a passage, in characters. A Chinese character counts as two."""
    index: Path | None = None
    """The file that holds the search index. If unset, it is `.reactune-index.sqlite` in
    `knowledge.folder`."""


class CacheSettings(Section):
    """The `cache` section: when a reply of the teacher is reused for a repeated request."""

    in_loop: bool = True
    """If true, `ask` and `jobs` reuse the teacher's replies. Collection and evaluation never do."""
    in_gateway: bool = False
    """If true, the gateway reuses the teacher's replies."""
    vector: bool = False
    """If true, a reply is also reused when the same question is asked in slightly different
    words."""
    model: str = _EMBEDDING_MODEL
    """The sentence-transformers model with which `cache.vector` compares questions."""
    similarity: float = Field(default=0.7, ge=0, le=1)
    """For `cache.vector`: the lowest cosine similarity at which two questions can count as the
    same."""
    ignore: Annotated[list[str], ONE_OR_MANY] = []
    """For `cache.vector`: words or phrases that never change what a question to this agent means.
    Write them in lower case."""
    ttl_s: float = Field(default=86400, gt=0)
    """How long a reply is reused, in seconds."""
    max_entries: int = Field(default=100_000, ge=1)
    """The most replies that the cache holds. When it is full, the oldest are removed."""


class JobSettings(Section):
    """The `jobs` section: the HTTP server that `reactune jobs` starts."""

    host: str = "127.0.0.1"
    """The address to listen on. For any address other than loopback, you must set a key; see
    `jobs.keys_env`."""
    port: int = Field(default=8090, ge=0, le=65535)
    """The port to listen on. With 0, a free port is chosen."""
    keys_env: str = Field(default="REACTUNE_JOBS_KEYS", pattern=VARIABLE)
    """The name of the environment variable that holds the accepted keys, separated by commas. A
    client must send one of them."""
    concurrency: int = Field(default=8, ge=1)
    """How many runs are in progress at the same time. Further runs wait in a queue."""
    max_open: int = Field(default=1000, ge=1)
    """The most runs that may be in progress or in the queue. A request for one more gets HTTP
    503."""


class CheckerSettings(Section):
    """The `checker` section: the code that decides whether a run's answer is right."""

    name: str | None = None
    """The checker to use: `exact`, `numeric`, `f1`, or your own function as `file.py:name`. If
    unset, it is the environment's checker, or else `exact`."""
    tolerance: float = Field(default=1e-6, ge=0)
    """For the `numeric` checker: the largest relative difference at which two numbers count as
    equal."""
    threshold: float = Field(default=0.8, gt=0, le=1)
    """For the `f1` checker: the lowest F1 score that counts as a right answer."""


class TaskSettings(Section):
    """The `tasks` section: the files of tasks for training, tuning and testing."""

    train: Path | None = None
    """A JSONL or CSV file, or a workbook, of the tasks on which runs are collected for training."""
    dev: Path | None = None
    """A file of held-out tasks on which to tune settings."""
    test: Path | None = None
    """A file of held-out tasks on which the figures of the report are measured."""
    fields: dict[TaskField, str] = {}
    """The names that your task files have for some of `id`, `question`, `answer`, `group`, `gold`
    and `history`, such as `question: Frage`."""


class TeacherSettings(Section):
    """The `teacher` section: the large model whose runs the student learns from."""

    base_url: BaseUrl | None = None
    """The URL of the teacher's OpenAI-compatible endpoint, such as `https://api.openai.com/v1`."""
    model: str | None = None
    """The name of the model at that endpoint. It may be unset if the endpoint has only one
    model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=VARIABLE)
    """The name of the environment variable that holds the teacher's API key."""
    temperature: float | None = Field(default=None, ge=0)
    """The sampling temperature. If unset, it is 0 when each task is run once, and 0.7 when each is
    run several times."""
    thinking: bool = False
    """Set this to true for a reasoning model, so that `stop` is never sent to it. Otherwise `stop`
    is sent until a reply shows reasoning."""
    extra: dict[str, Any] = {}
    """More fields to add to every request, such as `reasoning_effort`."""
    retries: int = Field(default=4, ge=0)
    """How many times a request is tried again after a temporary failure."""
    max_wait_s: float = Field(default=60, gt=0)
    """The longest `Retry-After` to wait for, in seconds. A longer one stops the collection, which
    you can resume later."""
    request_timeout_s: float = Field(default=300, gt=0)
    """The time limit of one request, in seconds."""
    replay: Path | None = None
    """A file of recorded runs to use in place of a live teacher. It applies only if
    `teacher.base_url` is unset."""
    reference: bool = False
    """If true, the environment's `reference` function solves each training task that
    `teacher.replay` did not solve, from the task's `gold`. It applies only if `teacher.base_url` is
    unset."""


class CollectSettings(Section):
    """The `collect` section: how the teacher is run on the training tasks."""

    limit: int | None = Field(default=None, ge=1)
    """Use only this many training tasks, from the start of the file. If unset, all are used."""
    samples: int = Field(default=1, ge=1)
    """How many runs to collect for each task."""
    concurrency: int = Field(default=8, ge=1)
    """How many runs are in progress at the same time."""


class BudgetSettings(Section):
    """The `budget` section: limits on tokens and money. A limit that is unset does not apply."""

    task_tokens: int | None = Field(default=None, ge=1)
    """A task stops once it has used this many tokens. They are estimated if the endpoint does not
    report them."""
    task_usd: float | None = Field(default=None, gt=0)
    """A task stops once the teacher has cost this many US dollars on it."""
    run_tokens: int | None = Field(default=None, ge=1)
    """A command stops once the teacher has used this many tokens in total. Work that the command
    resumes counts too."""
    run_usd: float | None = Field(default=None, gt=0)
    """A command stops once the teacher has cost this many US dollars in total. Work that the
    command resumes counts too."""
    warn_at: float = Field(default=0.8, gt=0, le=1)
    """A warning is given when this share of a budget is used, from 0 to 1."""

    @property
    def limited(self) -> bool:
        """True if at least one limit is set."""
        return bool(self.task_tokens or self.task_usd or self.run_tokens or self.run_usd)
