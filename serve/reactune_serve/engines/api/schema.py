"""The part of the OpenAI API that is served. Any other field is refused."""

import json
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator


class _StrictModel(BaseModel):
    """Refuses unknown fields, and treats a field that is null as if it had not been sent."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if value is not None}


class StreamOptions(_StrictModel):
    """Says whether a stream ends with a chunk that holds the token counts."""

    include_usage: bool = False


class TemplateOptions(_StrictModel):
    """Holds the one variable of a chat template that a client may set."""

    enable_thinking: bool | None = None


class StructuredOutputs(_StrictModel):
    """Holds a reply's grammar in one of two of the forms that vLLM takes."""

    json_schema: dict[str, Any] | None = Field(default=None, alias="json")
    structural_tag: str | None = None

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        if (self.json_schema is None) == (self.structural_tag is None):
            raise ValueError("give either json or structural_tag")
        return self

    def as_structural_tag(self) -> str:
        """Return the grammar as the JSON text of a structural tag, whichever form it came in."""
        if self.structural_tag is not None:
            return self.structural_tag
        return json.dumps({"format": {"type": "json_schema", "json_schema": self.json_schema}})


class GenerationRequest(_StrictModel):
    """Holds the fields that chat requests and completion requests have in common."""

    model: str | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, gt=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: str | list[str] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None
    return_token_ids: bool = False
    structured_outputs: StructuredOutputs | None = None
    # The engine lacks these features, but clients send them with values that have no effect.
    n: Literal[1] = 1
    frequency_penalty: float = Field(default=0, ge=0, le=0)
    presence_penalty: float = Field(default=0, ge=0, le=0)

    @property
    def stop_strings(self) -> list[str]:
        """Return `stop` as a list, without empty strings."""
        strings = self.stop
        if isinstance(strings, str):
            strings = [strings]
        return [string for string in strings if string]

    @property
    def wants_logprobs(self) -> bool:
        """Say whether the client asks for the log-probabilities of the reply's tokens."""
        return isinstance(self, ChatRequest) and self.logprobs

    @property
    def top_logprobs_wanted(self) -> int | None:
        """Return how many of the likeliest tokens to list, or None if no scores are wanted."""
        if isinstance(self, ChatRequest) and self.logprobs:
            return self.top_logprobs
        return None

    def prompt_tokens_to_score(self, prompt_length: int) -> int:
        """Return how many of the prompt's last tokens need a log-probability."""
        if not isinstance(self, CompletionRequest) or self.prompt_logprobs is None:
            return 0
        return min(self.scored_tokens or prompt_length, prompt_length - 1)

    @property
    def wants_prompt_logprobs(self) -> bool:
        """Say whether the client asks for the log-probabilities of the prompt's tokens."""
        return isinstance(self, CompletionRequest) and self.prompt_logprobs is not None

    @property
    def allows_tool_calls(self) -> bool:
        """Say whether tool calls should be read out of the reply."""
        return isinstance(self, ChatRequest) and bool(self.tools) and self.tool_choice == "auto"


class ChatRequest(GenerationRequest):
    """Holds the body of a request to `/v1/chat/completions` or `/tokenize`."""

    messages: list[dict[str, Any]] = Field(min_length=1)
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)
    continue_final_message: bool = False
    add_generation_prompt: bool = True
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    max_completion_tokens: int | None = Field(default=None, ge=1)
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: Literal[True] = True

    @model_validator(mode="after")
    def _require_a_place_to_write(self) -> Self:
        if self.continue_final_message == self.add_generation_prompt:
            raise ValueError("set either add_generation_prompt or continue_final_message")
        return self


class CompletionRequest(GenerationRequest):
    """Holds the body of a request to `/v1/completions`. The prompt is text or token ids."""

    prompt: str | list[NonNegativeInt] = Field(min_length=1)
    prompt_logprobs: Literal[0] | None = None
    scored_tokens: int | None = Field(default=None, ge=1)
    """Only this many of the prompt's last tokens need a log-probability. vLLM ignores it."""
    max_tokens: int | None = Field(default=16, ge=1)
