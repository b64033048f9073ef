"""The settings of import, curation and formatting."""

from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import Field

from reactune.config.section import ONE_OR_MANY, VARIABLE, Section
from reactune_serve.base.urls import BaseUrl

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


class LogSettings(Section):
    files: Annotated[list[Path], ONE_OR_MANY] = []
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
    """Without held-out tasks: the questions to hold out for each of dev and test, at most."""


class CurateSettings(Section):
    keep_unverified: bool = False
    """Keep runs that no label or checker has judged."""
    keep_ambiguous: bool = False
    """Keep runs about which their recording left something open."""
    tools: Path | None = None
    """A JSON list of today's tool schemas. Unset: the environment's tools, if there are any."""
    filters: Annotated[list[str], ONE_OR_MANY] = []
    """Your own filters, each `file.py:name` or `module:name`."""
    skip: Annotated[list[FilterName], ONE_OR_MANY] = []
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
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=VARIABLE)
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
    kinds: Annotated[list[SensitiveKind], ONE_OR_MANY] = ["key", "email", "phone", "card", "id"]
    """What to replace; `id` is a Chinese ID number. `[]` turns redaction off."""
    keep: Annotated[list[str], ONE_OR_MANY] = []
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
