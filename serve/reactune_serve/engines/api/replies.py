"""Writes a generation as an OpenAI reply, whole or as a stream of chunks."""

import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from reactune_serve.base.json_values import Json
from reactune_serve.engines.api.backend import GRAMMAR_FAILED, Generation, TokenScore
from reactune_serve.engines.api.errors import ApiError
from reactune_serve.engines.api.schema import ChatRequest, GenerationRequest
from reactune_serve.engines.api.tool_calls import split_tool_calls


class ReplyWriter:
    """Writes the reply to one request, in the format of chat or of plain completions."""

    def __init__(self, model_name: str, request: GenerationRequest, generation: Generation) -> None:
        self._request = request
        self._generation = generation
        self._is_chat = isinstance(request, ChatRequest)
        self._parses_calls = request.allows_tool_calls
        self._shared_fields: Json = {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model_name,
        }

    def whole_reply(self, tokenizer: Any) -> Json:
        """Return the response body for a generation that has finished."""
        generation = self._generation
        message, finish_reason = self._final_message(sent_chars=0)
        body = self._body(message, finish_reason, streamed=False)
        body["usage"] = self._usage()
        choice = body["choices"][0]
        if self._request.wants_logprobs:
            choice["logprobs"] = {
                "content": [_score(each, tokenizer) for each in generation.scores]
            }
        # The fields below are not OpenAI's. They have the names and places that vLLM gives them.
        if self._request.wants_prompt_logprobs:
            choice["prompt_logprobs"] = self._prompt_logprobs()
        if self._request.return_token_ids:
            choice["token_ids"] = generation.output
            if self._is_chat:
                body["prompt_token_ids"] = generation.prompt
            else:
                choice["prompt_token_ids"] = generation.prompt
        return body

    async def stream(self, updates: AsyncGenerator[None]) -> AsyncIterator[str]:
        """Yield the data of each event. `updates` yields whenever the generation has changed."""
        sent_chars = 0
        async with aclosing(updates):  # Closing it stops the generation.
            async for _ in updates:
                text = self._generation.text
                # Text that may turn out to be a tool call is held until the reply is complete.
                if len(text) > sent_chars and not self._parses_calls:
                    delta = _new_message(text[sent_chars:], sent_chars)
                    yield _to_json(self._body(delta, None, streamed=True))
                    sent_chars = len(text)
        try:
            message, finish_reason = self._final_message(sent_chars)
        except ApiError as error:
            yield _to_json(error.body)
            return
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        last_chunk = self._body(message, finish_reason, streamed=True)
        yield _to_json(last_chunk)
        if self._request.stream_options.include_usage:
            yield _to_json(last_chunk | {"choices": [], "usage": self._usage()})
        yield "[DONE]"

    def _final_message(self, sent_chars: int) -> tuple[Json, str | None]:
        """Return the part of the message that has not been sent, and the finish reason."""
        text = self._generation.text[sent_chars:]
        finish_reason = self._generation.finish_reason
        if finish_reason == "error":
            raise ApiError("Generation failed. The server's log has the cause.", status=500)
        if finish_reason == GRAMMAR_FAILED:
            raise ApiError("The reply cannot go on within this grammar.", "structured_outputs")
        message = _new_message(text, sent_chars)
        if not self._parses_calls:
            return message, finish_reason
        content, calls = split_tool_calls(text)
        if calls:
            message["content"] = content or None
            message["tool_calls"] = calls
            if finish_reason == "stop":
                finish_reason = "tool_calls"
        return message, finish_reason

    def _body(self, message: Json, finish_reason: str | None, *, streamed: bool) -> Json:
        if not self._is_chat:
            kind, output = "text_completion", {"text": message["content"]}
        elif streamed:
            kind, output = "chat.completion.chunk", {"delta": message}
        else:
            kind, output = "chat.completion", {"message": message}
        choice = {"index": 0, **output, "logprobs": None, "finish_reason": finish_reason}
        return self._shared_fields | {"object": kind, "choices": [choice]}

    def _prompt_logprobs(self) -> list[dict[int, Json] | None]:
        """Return an entry for each token. It is None if the token has no score, like the first."""
        generation = self._generation
        entries: list[dict[int, Json] | None] = [None] * len(generation.prompt)
        for position, logprob in generation.prompt_logprobs.items():
            entries[position] = {generation.prompt[position]: {"logprob": logprob}}
        return entries

    def _usage(self) -> Json:
        prompt_tokens = len(self._generation.prompt)
        completion_tokens = len(self._generation.output)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._generation.cached_tokens},
        }


def _score(score: TokenScore, tokenizer: Any) -> Json:
    return {
        "token": tokenizer.decode([score.token]),
        "logprob": score.logprob,
        "top_logprobs": [_score(other, tokenizer) for other in score.likeliest],
    }


def _new_message(text: str, sent_chars: int) -> Json:
    """Return a message or a part of one. Only the first part names the role."""
    if sent_chars:
        return {"content": text}
    return {"role": "assistant", "content": text}


def _to_json(body: Json) -> str:
    return json.dumps(body, ensure_ascii=False)
