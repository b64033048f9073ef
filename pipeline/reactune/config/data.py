"""The settings of import, curation and formatting."""

from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import Field

from reactune.config.section import ONE_OR_MANY, VARIABLE, Section
from reactune_serve.base.urls import BaseUrl

RECORDED: Final = "recorded"
"""Used in place of a dialect, to train on requests and replies exactly as they were recorded."""
HUB_PREFIX: Final = "hf:"
"""The prefix that marks the path of a log as the name of a Hugging Face dataset."""
SensitiveKind = Literal["key", "email", "phone", "card", "id"]
"""The kinds of value that redaction can find."""
FieldName = Literal[
    "messages", "role", "content", "system", "tools", "question", "steps", "thought", "tool",
    "arguments", "observation", "answer", "outcome", "id", "group",
]  # fmt: skip
"""The parts of a run for which `logs.fields` can give a path."""
TextCalls = Literal["auto", "always", "never"]
RunFilter = Literal[
    "leaked_reward", "tools", "tool_error", "invented_observation", "loop", "runaway_thought",
    "unsupported_answer",
]  # fmt: skip
"""The filters in the registry in `curation/filters/__init__.py` that a user may turn off."""
SkippableFilter = Literal[RunFilter, "near_duplicate", "lucky_habit"]
"""What `curate.skip` accepts. The last two compare runs."""


class LogSettings(Section):
    """The `logs` section: the logs of an existing agent, and how to read them."""

    files: Annotated[list[Path], ONE_OR_MANY] = []
    """The logs to import and train on. Each is a file, a folder, a glob, or `hf:DATASET` for a
    Hugging Face dataset."""
    fields: dict[FieldName, str] = {}
    """For logs in your own JSON format: the dotted path of each part of a run, such as `question:
    request.text`."""
    roles: dict[str, Literal["system", "user", "assistant", "tool"]] = {}
    """The role of each speaker whose name is not a usual one, such as `planner: assistant`."""
    text_calls: TextCalls = "auto"
    """Whether replies in plain text are calls. With `auto`, they are if the conversation shows it.
    With `always`, every reply that a message follows is a call, and that message is its result.
    With `never`, only the calls of a dialect are read."""
    outcomes: Path | None = None
    """A CSV file or a workbook that says which runs succeeded. Its rows are joined to the imported
    runs."""
    score: str | None = None
    """For Langfuse logs: the name of the score that holds a run's outcome."""
    max_record_mb: float = Field(default=32, gt=0)
    """The size limit of one log record, in megabytes. A larger record is rejected without being
    read."""
    held_out: int = Field(default=50, ge=1)
    """If there are no held-out tasks, up to this many logged questions are held out for test, and
    the same number for dev."""


class CurateSettings(Section):
    """The `curate` section: which runs and steps are kept for training."""

    keep_unverified: bool = False
    """If true, runs are kept even if no label, checker or judge has given them an outcome."""
    keep_ambiguous: bool = False
    """If true, runs are kept even if they could not be rebuilt from their recording with
    certainty."""
    tools: Path | None = None
    """A JSON file with the list of the agent's current tool schemas, against which calls are
    checked. If unset, the environment's tools are used, if it has any."""
    filters: Annotated[list[str], ONE_OR_MANY] = []
    """Your own filters, which run after the built-in ones. Write each as `file.py:name` or
    `module:name`."""
    skip: Annotated[list[SkippableFilter], ONE_OR_MANY] = []
    """The built-in filters to turn off. Choose from `leaked_reward`, `tools`, `tool_error`,
    `invented_observation`, `loop`, `runaway_thought`, `unsupported_answer`, `near_duplicate` and
    `lucky_habit`."""
    warn: Annotated[list[RunFilter], ONE_OR_MANY] = ["unsupported_answer"]
    """The built-in filters that only count and mark what they find, and drop or mask nothing. Set
    it to `[]` to enforce them all. `near_duplicate` and `lucky_habit` cannot be listed."""
    bad_steps: Literal["cut", "mask", "drop"] = "cut"
    """`mask` keeps a bad step as context without training on it, and drops a run that does not
    recover. `cut` also keeps the sound steps of such a run. `drop` drops every run that has a bad
    step."""
    max_thought_chars: int = Field(default=2000, ge=1)
    """A step whose thought has more characters than this is a bad step, with the reason
    `runaway_thought`."""
    similarity: float = Field(default=0.7, gt=0, le=1)
    """Two runs about the same things are near-duplicates if they have at least this share of their
    word pairs in common."""
    per_task: int = Field(default=4, ge=1)
    """The most runs to keep for one task. The shortest are kept."""
    balance: float | None = Field(default=None, ge=1)
    """If set, no tool keeps more than this many times the runs of the median tool. Use it when one
    tool is far more common than the others."""
    dev_share: float = Field(default=0, ge=0, lt=0.5)
    """The share of the groups of runs to hold out in `OUT.dev.jsonl`. Runs with the same group,
    task or question stay together."""
    test_share: float = Field(default=0, ge=0, lt=0.5)
    """The share of the groups of runs to hold out in `OUT.test.jsonl`. Runs with the same group,
    task or question stay together."""
    max_runs: int | None = Field(default=None, ge=1)
    """If set, only this many runs are kept: the first ones that pass the filters."""


class JudgeSettings(Section):
    """The `judge` section: a model that labels the runs which have no other outcome."""

    base_url: BaseUrl | None = None
    """The OpenAI-compatible endpoint of a model that judges the runs which have no other outcome.
    If unset, no judge is used."""
    model: str | None = None
    """The name of the model at that endpoint. It may be unset if the endpoint has only one
    model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=VARIABLE)
    """The name of the environment variable that holds the judge's API key."""
    criteria: str = "The agent did what the user asked, and its tools' results support its answer."
    """A description of a successful run. It is put into the judge's prompt."""
    result_chars: int | None = Field(default=None, ge=1)
    """If set, the judge sees only so many first characters of each tool result. That saves tokens,
    but may hide a mistake."""
    reply_tokens: int = Field(default=1024, ge=1)
    """The most tokens in one reply of the judge. Raise it for a model that reasons first, and
    lower it for a small one that does not stop."""
    max_tokens: int = Field(default=1_000_000, ge=1)
    """The most tokens that one command may spend on the judge. Runs beyond this budget stay
    unverified until you run the command again."""
    concurrency: int = Field(default=8, ge=1)
    """How many requests are sent to the judge at the same time."""
    cache: Path | None = None
    """The file in which verdicts are cached. If unset, it is `judge-cache.jsonl` in the folder of
    the output."""


class RedactSettings(Section):
    """The `redact` section: which sensitive values are replaced in runs."""

    kinds: Annotated[list[SensitiveKind], ONE_OR_MANY] = ["key", "email", "phone", "card", "id"]
    """The kinds of value to replace; `id` means a Chinese ID or a US social security number. Set it
    to `[]` to turn redaction off."""
    keep: Annotated[list[str], ONE_OR_MANY] = []
    """Values that must not be replaced, such as your own support address. Spell each as it appears
    in the runs."""


class DataSettings(Section):
    """The `data` section: how the data stages spread their work over processes."""

    engine: Literal["local", "ray"] = "local"
    """Where `import`, `curate` and `format` do their work: `local` for processes on this machine,
    or `ray` for a Ray cluster."""
    workers: int | None = Field(default=None, ge=1)
    """The number of worker processes. If unset, there is one for each core, up to 8, but only when
    the input is large enough."""
    ray_address: str | None = None
    """The address of the Ray cluster. If unset, `$RAY_ADDRESS` is used, or else a private cluster
    is started on this machine."""


class FormatSettings(Section):
    """The `format` section: how runs are written as training examples."""

    dialect: Literal["react", "json", "bracket", "tools", "recorded"] | None = None
    """The dialect that the student is trained to write. If unset, it is `recorded` for runs from a
    recording, and `agent.dialect` for other runs."""
    prompt: Literal["keep", "drop"] | None = None
    """`drop` leaves the prompt out of the examples, so that the student learns to work without it;
    `keep` leaves it in. If unset, it is kept, except that `reactune run` drops it if there are at
    most 16 call types, each with at most 64 tools."""
    call_types: Path | None = None
    """A file of call types, as `reactune audit --output` writes it, with your corrections. If
    unset, the call types are learnt from the runs."""
    results: Literal["all", "used"] = "all"
    """`used` leaves out the bulky fields of tool results that no recorded reply drew on, both in
    training and at the gateway. `all` sends the results whole."""
    terse: bool = False
    """If true, the student writes calls as `name(key=value)` and reads lists as tables, which is
    faster. The gateway translates for your agent. It drops the prompt, and does not apply if you
    set `prompt: keep`."""
    thoughts: Literal["full", "short", "none"] = "full"
    """How much of each thought to train on: `full` for all of it, `short` for its first sentence,
    or `none`."""

    @property
    def is_terse(self) -> bool:
        """Whether `terse` applies. A prompt that is kept would explain another dialect."""
        return self.terse and self.prompt != "keep"
