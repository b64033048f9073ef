"""Defines `reactune.json`, in which training tells serving and the gateway about a model."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from reactune_serve.base.json_values import Json

ValueSource = Literal[
    "last_result", "result_field", "user", "slot", "result_text", "earlier_answer"
]
"""Where a value is copied from. The source that offers the fewest values comes first."""


class ValueRule(BaseModel):
    """A place in a student's steps whose value is always copied, and never computed."""

    tool: str | None = None
    """The tool whose argument this is. It is null for the answer."""
    path: list[str | None] = []
    """The keys that lead to the value. Null stands for each item of a list, or for any key."""
    keys: bool = False
    """Whether the rule is for the keys of the object at `path`."""
    sources: list[ValueSource] = []
    """`last_result` is a whole result of the latest call, and `result_field` a key, value or cell
    of any result. `user`, `slot`, `result_text` and `earlier_answer` are any span of those
    texts."""
    choices: list[str] = []
    """The closed set of values that need no source."""
    max_units: int = 0
    """The most words and marks in a span that a grammar offers."""


class Slot(BaseModel):
    """A place in a prompt whose text differs between requests, and the values that it accepts."""

    model_config = ConfigDict(extra="forbid")

    kind: Literal["date", "id", "value", "choice", "passages", "text"]
    """`date` takes a date or a time, `id` one word, `value` less than a sentence, `choice` only
    its `values`, `passages` lines that recur between requests, and `text` any text."""
    values: list[str] = []
    """The texts of a `choice`, or the recurring lines of `passages` and `text`."""
    usual: str | None = None
    """The text of a `choice` that nearly all requests have. The student is not sent it."""
    new_passages: bool = False
    """Whether `passages` also takes a line that is unlike every known one."""
    max_chars: int | None = None
    """The most characters in a value."""
    max_words: int | None = None
    """The most words in a `value`. Two Chinese characters count as one."""
    max_lines: int | None = None
    """The most lines in a value, without the empty ones."""
    one_sentence_a_line: bool = False
    """Whether a line may hold only one sentence."""
    line_starts: list[str] = []
    """If it is not empty, each line must start with one of these. `0` stands for any number."""
    paragraphs: bool = True
    """Whether a value may hold an empty line."""


class StoredPrompt(BaseModel):
    """A call type: what all requests of one kind have in common. `{{name}}` marks a slot."""

    name: str = ""
    """The name of the call type in routes and reports."""
    messages: list[Json] = []
    """The whole messages that every request starts with, such as the system message."""
    head: str = ""
    """The fixed text at the start of the first message after `messages`."""
    turn: str = ""
    """The template that the client puts the user's words in, if it has one."""
    tail: str = ""
    """The fixed text at the end of the last message before `closing`."""
    closing: list[Json] = []
    """The whole messages that every request ends with."""
    tools: list[Json] = []
    """Every tool that a request may have in its own `tools` field."""
    optional_tools: list[str] = []
    """The names of the tools that some requests lack."""
    slots: dict[str, Slot] = {}
    """The slots of `messages`, `head`, `turn` and `closing`, by name."""
    reply_format: Json | None = None
    """The `response_format` that requests ask for. It is null if the runs did not show one."""
    later_system: bool = True
    """Whether a request may have a system message in the middle of the conversation."""
    reminders: Slot | None = None
    """What such a system message may say. If this is null, it may say anything."""
    thoughts: bool = True
    """Whether a reply may have text before its calls."""
    tag: str = ""
    """The student is sent this in place of the prompt, to tell this call type from others."""
    learnt: bool = True
    """False for a call type of the application that the student has no example of."""
    unused_fields: dict[str, list[list[str]]] = {}
    """For each tool, the paths of the fields that are left out of its results."""
    terse: bool = False
    """Whether the student reads and writes the terse dialect in place of `dialect`."""
    dialect: str
    """The dialect in which the agent writes a step."""
    specs: list[Any] = []
    """The agent's tools, each as a trajectory stores it."""
    inputs: Literal["object", "text", "blob"] = "object"
    """How a `react` call is written. With `object` its input is JSON, and with `text` its input is
    raw text. With `blob` the whole call is one JSON block, as in LangChain's structured chat."""


class AgentProfile(BaseModel):
    """How to talk to a student. Every field is unset if it was trained on plain chat."""

    dialect: str | None = None
    """The `format.dialect` of its examples, which may be `recorded`."""
    prompt: Literal["keep", "drop"] | None = None
    """This is `drop` if the student was trained without the prompt, and so must not be sent it."""
    thoughts: Literal["full", "short", "none"] | None = None
    """How much of an earlier step's thought the student was shown."""
    speaks: str | None = None
    """The dialect of its replies. It differs from `dialect` when that is `recorded`."""
    prompts: list[StoredPrompt] = []
    """The call types of its application. A student with an empty list takes any prompt."""
    grounding: dict[str, list[ValueRule]] = {}
    """For each call type, the values that `serve.grounding` does not let the student invent."""


class Recipe(BaseModel):
    """Everything that shaped the weights. Training is skipped if the recipe has not changed."""

    data: dict[str, str] = {}
    """The SHA-256 of each input file."""
    settings: Json = {}
    """The `train` settings that affect the weights."""
    parent: str | None = None
    """The `weights_hash` of the model that training started from."""
    root: "Recipe | None" = None
    """The recipe of the first training. It is set only after a round of `improve`."""


class TrainingSummary(BaseModel):
    """The counts, times and losses of one training."""

    examples: int = 0
    """The number of examples that were trained on."""
    dev_examples: int = 0
    """The number of examples that were held out to measure `dev_loss`."""
    general_examples: int = 0
    """The number of examples from `train.general_data` that were mixed in."""
    dropped: dict[str, int] = {}
    """The examples that were left out, counted by reason."""
    cut: int = 0
    """The number of runs that were too long, and were trained on only up to a step."""
    longest_tokens: int | None = None
    """The tokens of the longest prompt and its reply. A server's default length follows it."""
    seconds: float = 0
    """How long the training took."""
    tokens: int = 0
    """The number of tokens in the examples, over all epochs."""
    tokens_computed: int = 0
    """The number of tokens that the model computed. Shared prefixes make this smaller."""
    epochs: float | None = None
    """The planned passes over the examples. Early manifests have it only in their recipe."""
    steps: int = 0
    """The number of optimiser steps."""
    stopped_early: bool = False
    """Whether training stopped before its last planned step."""
    shared_prefixes: bool = False
    """Whether a prefix that several examples share was computed only once."""
    device: str = ""
    """The device that the model was trained on."""
    dtype: str = ""
    """The number format in which the model was computed."""
    loss: list[tuple[int, float | None]] = []
    """Pairs of step and loss. A loss that was not a number is null."""
    dev_loss: list[tuple[int, float | None]] = []
    """Pairs of step and loss on the held-out examples."""
    versions: dict[str, str] = {}
    """The version of each library that took part."""


class Manifest(BaseModel):
    """What a model is, how it was trained, and how to talk to it."""

    version: Literal[1] = 1
    base_model: str
    """The model that was tuned, as a Hugging Face name or a path."""
    weights_hash: str
    """The SHA-256 of the adapter. It names the served model."""
    rank: int
    """The adapter's LoRA rank."""
    context_length: int | None = None
    """The most tokens that the base model can take."""
    agent: AgentProfile = AgentProfile()
    recipe: Recipe = Recipe()
    training: TrainingSummary = TrainingSummary()

    @property
    def root(self) -> Recipe:
        """The recipe of the first training, also for a model that later rounds have improved."""
        return self.recipe.root or self.recipe
