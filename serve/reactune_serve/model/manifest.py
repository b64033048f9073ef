"""`reactune.json` in a model folder: what training tells serving and the gateway about a model."""

from typing import Any, Literal

from pydantic import BaseModel

from reactune_serve.base.json_values import Json


class StoredPrompt(BaseModel):
    """The part that all of one agent's requests have in common."""

    messages: list[Json] = []
    """Whole messages at the start, such as the system message."""
    head: str = ""
    """The fixed start of the next message."""
    tail: str = ""
    """The fixed end of the last message before `closing`."""
    closing: list[Json] = []
    """Whole messages at the end."""
    tools: list[Json] = []
    """The request's own `tools` field."""
    dialect: str
    """How the agent writes a step."""
    specs: list[Any] = []
    """The agent's tools, each as a trajectory stores it."""
    inputs: Literal["object", "text", "blob"] = "object"
    """How a react call is written: a JSON object, raw text, or structured chat's blob."""


class AgentProfile(BaseModel):
    """How to talk to a student. All is unset for one that was trained on plain chat."""

    dialect: str | None = None
    """The `format.dialect` of its examples, which may be `recorded`."""
    prompt: Literal["keep", "drop"] | None = None
    """`drop` if the student absorbed the prompt, and so must not be sent it."""
    thoughts: Literal["full", "short", "none"] | None = None
    """How much of an earlier step's thought the student was shown."""
    speaks: str | None = None
    """The dialect of its replies. It differs from `dialect` when that is `recorded`."""
    prompts: list[StoredPrompt] = []
    """The prompts that it was trained on. Empty if there were too many to list."""


class Recipe(BaseModel):
    """All that shaped the weights. Training with an equal recipe is skipped."""

    data: dict[str, str] = {}
    """The SHA-256 of each input file."""
    settings: Json = {}
    """The `train` settings that affect the weights."""
    parent: str | None = None
    """The `weights_hash` of the model that training started from."""
    root: "Recipe | None" = None
    """After a round of `improve`: the recipe of the first training."""


class TrainingSummary(BaseModel):
    """The counts, times and losses of one training."""

    examples: int = 0
    """The examples that were trained on."""
    dev_examples: int = 0
    """The examples that were held out to measure `dev_loss`."""
    general_examples: int = 0
    """The examples of `train.general_data` that were mixed in."""
    dropped: dict[str, int] = {}
    """The examples that were left out or cut, counted by reason."""
    seconds: float = 0
    tokens: int = 0
    """The tokens in the examples, over all epochs."""
    tokens_computed: int = 0
    """The tokens that the model computed. Shared prefixes make this smaller."""
    steps: int = 0
    """Optimiser steps."""
    stopped_early: bool = False
    shared_prefixes: bool = False
    device: str = ""
    dtype: str = ""
    loss: list[tuple[int, float | None]] = []
    """Pairs of step and loss. A loss that was not a number is null."""
    dev_loss: list[tuple[int, float | None]] = []
    versions: dict[str, str] = {}
    """The version of each library that took part."""


class Manifest(BaseModel):
    """What a model is, how it was trained, and how to talk to it."""

    version: Literal[1] = 1
    base_model: str
    """A Hugging Face name or a path."""
    weights_hash: str
    """The SHA-256 of the adapter. It names the served model."""
    rank: int
    """The adapter's LoRA rank."""
    context_length: int | None = None
    """The base model's limit, in tokens."""
    agent: AgentProfile = AgentProfile()
    recipe: Recipe = Recipe()
    training: TrainingSummary = TrainingSummary()

    @property
    def root(self) -> Recipe:
        """The recipe of the first training, also for a model that later rounds have improved."""
        return self.recipe.root or self.recipe
