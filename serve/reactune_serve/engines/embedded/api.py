"""The embedded engine's HTTP routes."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from jinja2 import TemplateError
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reactune_serve.base.json_values import Json
from reactune_serve.engines.embedded.scheduler import Generation, Scheduler
from reactune_serve.engines.embedded.schema import ChatRequest, CompletionRequest, Sampling
from reactune_serve.engines.embedded.tool_calls import split_tool_calls
from reactune_serve.engines.event_stream import stream_events
from reactune_serve.model.templates import encode, render, tool_parser


class ApiError(Exception):
    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}
        self.status = status


def create_app(scheduler: Scheduler, name: str, max_model_len: int) -> Starlette:
    api = _Api(scheduler, name, max_model_len)

    async def health(_: Request) -> Response:
        return Response()

    async def unsupported(request: Request) -> Response:
        raise ApiError(f"The embedded engine does not serve {request.url.path}. Use vLLM.")

    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            param = str(first["loc"][0]) if first["loc"] else None
            error = ApiError(
                f"The embedded engine refuses {param or 'this'}: {first['msg']}", param
            )
        assert isinstance(error, ApiError)
        return JSONResponse(error.body, error.status)

    routes = [
        Route("/health", health),
        Route("/v1/models", api.models),
        Route("/v1/chat/completions", api.chat, methods=["POST"]),
        Route("/v1/completions", api.complete, methods=["POST"]),
        Route("/tokenize", api.tokenize, methods=["POST"]),
        Route("/{path:path}", unsupported, methods=["GET", "POST", "PUT", "DELETE"]),
    ]
    return Starlette(routes=routes, exception_handlers={ApiError: refuse, ValidationError: refuse})


class _Api:
    def __init__(self, scheduler: Scheduler, name: str, max_model_len: int) -> None:
        self._scheduler, self._name, self._max_model_len = scheduler, name, max_model_len

    async def models(self, _: Request) -> Response:
        model = {"id": self._name, "object": "model", "created": 0, "owned_by": "reactune"}
        return JSONResponse({"object": "list", "data": [model]})

    async def tokenize(self, request: Request) -> Response:
        tokens = self._chat_prompt(ChatRequest.model_validate_json(await request.body()))
        return JSONResponse({"count": len(tokens), "tokens": tokens})

    async def chat(self, request: Request) -> Response:
        body = ChatRequest.model_validate_json(await request.body())
        if body.tools and tool_parser(self._scheduler.tokenizer.chat_template) != "hermes":
            raise ApiError("The embedded engine parses only <tool_call> templates.", "tools")
        body.max_tokens = body.max_completion_tokens or body.max_tokens
        return await self._answer(request, body, self._chat_prompt(body))

    async def complete(self, request: Request) -> Response:
        body = CompletionRequest.model_validate_json(await request.body())
        tokenizer, prompt = self._scheduler.tokenizer, body.prompt
        tokens = tokenizer(prompt)["input_ids"] if isinstance(prompt, str) else prompt
        if max(tokens) >= len(tokenizer):
            raise ApiError(f"Token {max(tokens)} is not in the vocabulary.", "prompt")
        return await self._answer(request, body, tokens)

    def _chat_prompt(self, body: ChatRequest) -> list[int]:
        tokenizer = self._scheduler.tokenizer
        try:
            return encode(tokenizer, render(tokenizer, body.messages, body.tools, generation=True))
        except (TemplateError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ApiError(f"These are not text messages: {error!r}", "messages") from None

    async def _answer(self, request: Request, body: Sampling, prompt: list[int]) -> Response:
        if body.model not in (None, self._name):
            raise ApiError(f"The model here is {self._name}, not {body.model}.", "model", 404)
        scored = isinstance(body, CompletionRequest) and body.prompt_logprobs is not None
        if body.stream and (scored or body.return_token_ids or getattr(body, "logprobs", False)):
            raise ApiError("The embedded engine streams no token ids or logprobs.", "stream")
        room = self._max_model_len - len(prompt)
        if room < (body.max_tokens or 1):
            raise ApiError(
                f"The maximum context length is {self._max_model_len} tokens, and the prompt has "
                f"{len(prompt)}. Shorten it or the reply, or raise serve.max_model_len."
            )
        loop, progressed = asyncio.get_running_loop(), asyncio.Event()

        def on_progress() -> None:
            loop.call_soon_threadsafe(progressed.set)

        stop = [text for text in ([body.stop] if isinstance(body.stop, str) else body.stop) if text]
        generation = Generation(
            prompt,
            body.max_tokens or room,
            on_progress,
            body.temperature,
            body.top_p,
            body.seed,
            stop,
            scored,
        )

        async def updates() -> AsyncGenerator[None]:
            self._scheduler.submit(generation)
            try:
                while not generation.finish_reason:
                    await progressed.wait()
                    progressed.clear()
                    yield
            finally:
                generation.finish_reason = generation.finish_reason or "abort"

        reply = _Reply(self._name, body, generation)
        if body.stream:
            return stream_events(reply.stream(updates()))
        async with aclosing(updates()) as progress:
            async for _ in progress:
                if await request.is_disconnected():
                    break
        return JSONResponse(reply.whole(self._scheduler.tokenizer))


class _Reply:
    def __init__(self, name: str, body: Sampling, generation: Generation) -> None:
        self._body, self._generation = body, generation
        self._chat = isinstance(body, ChatRequest)
        self._calls = (
            isinstance(body, ChatRequest) and bool(body.tools) and body.tool_choice == "auto"
        )
        self._head = {"id": f"cmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}

    def whole(self, tokenizer: Any) -> Json:
        message, finish_reason = self._ending(0)
        body = self._body_of("message", message, finish_reason)
        body["usage"] = self._usage()
        generation, choice = self._generation, body["choices"][0]
        if getattr(self._body, "logprobs", False):
            content = [
                {"token": tokenizer.decode([token]), "logprob": score, "top_logprobs": []}
                for token, score in zip(generation.output, generation.logprobs, strict=False)
            ]
            choice["logprobs"] = {"content": content}
        # The other fields are vLLM's, in vLLM's places.
        if generation.score_prompt:
            scores = zip(generation.prompt[1:], generation.prompt_logprobs, strict=False)
            choice["prompt_logprobs"] = [None, *({t: {"logprob": score}} for t, score in scores)]
        if self._body.return_token_ids:
            choice["token_ids"] = generation.output
            (body if self._chat else choice)["prompt_token_ids"] = generation.prompt
        return body

    async def stream(self, updates: AsyncGenerator[None]) -> AsyncIterator[str]:
        sent = 0
        async with aclosing(updates):  # Closing it stops the generation.
            async for _ in updates:
                text = self._generation.text
                # Text that may turn out to be a call is held until the reply is complete.
                if len(text) > sent and not self._calls:
                    role = {} if sent else {"role": "assistant"}
                    yield _event(self._body_of("delta", role | {"content": text[sent:]}, None))
                    sent = len(text)
        try:
            message, finish_reason = self._ending(sent)
        except ApiError as error:
            yield _event(error.body)
            return
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        last = self._body_of("delta", message, finish_reason)
        yield _event(last)
        if self._body.stream_options.include_usage:
            yield _event(last | {"choices": [], "usage": self._usage()})
        yield "[DONE]"

    def _ending(self, sent: int) -> tuple[Json, str | None]:
        text, finish_reason = self._generation.text[sent:], self._generation.finish_reason
        if finish_reason == "error":
            raise ApiError("Generation failed. The server's log has the cause.", status=500)
        message: Json = {} if sent else {"role": "assistant"}
        content, calls = split_tool_calls(text) if self._calls else (text, [])
        if not calls:
            return message | {"content": text}, finish_reason
        ending = "tool_calls" if finish_reason == "stop" else finish_reason
        return message | {"content": content or None, "tool_calls": calls}, ending

    def _body_of(self, field: str, message: Json, finish_reason: str | None) -> Json:
        said = {field: message} if self._chat else {"text": message["content"]}
        chat_kind = "chat.completion.chunk" if field == "delta" else "chat.completion"
        return self._head | {
            "object": chat_kind if self._chat else "text_completion",
            "choices": [{"index": 0, **said, "logprobs": None, "finish_reason": finish_reason}],
        }

    def _usage(self) -> Json:
        prompt, output = len(self._generation.prompt), len(self._generation.output)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": self._generation.cached_tokens},
        }


def _event(body: Json) -> str:
    return json.dumps(body, ensure_ascii=False)
