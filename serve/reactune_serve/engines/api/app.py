"""The HTTP routes. They turn messages into tokens exactly as training did."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from jinja2 import TemplateError
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reactune_serve.engines.api.backend import Backend, Generation, GrammarError
from reactune_serve.engines.api.errors import ApiError
from reactune_serve.engines.api.replies import ReplyWriter
from reactune_serve.engines.api.schema import ChatRequest, CompletionRequest, GenerationRequest
from reactune_serve.engines.event_stream import stream_events
from reactune_serve.model.templates import encode, render, tool_parser


def create_app(backend: Backend, name: str, max_model_len: int) -> Starlette:
    """Return the web application that serves the backend's model under `name`."""
    api = _Api(backend, name, max_model_len)
    routes = [
        Route("/health", _health),
        Route("/v1/models", api.list_models),
        Route("/v1/chat/completions", api.chat, methods=["POST"]),
        Route("/v1/completions", api.complete, methods=["POST"]),
        Route("/tokenize", api.tokenize, methods=["POST"]),
        Route("/{path:path}", _refuse_route, methods=["GET", "POST", "PUT", "DELETE"]),
    ]
    return Starlette(
        routes=routes,
        exception_handlers={ApiError: _error_response, ValidationError: _error_response},
    )


async def _health(_: Request) -> Response:
    return Response()


async def _refuse_route(request: Request) -> Response:
    raise ApiError(f"This engine does not serve {request.url.path}. Use vLLM.")


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        error = ApiError.from_validation_error(error)
    assert isinstance(error, ApiError)
    return JSONResponse(error.body, error.status)


class _Api:
    """The handlers of the routes that need the model."""

    def __init__(self, backend: Backend, name: str, max_model_len: int) -> None:
        self._backend = backend
        self._tokenizer = backend.tokenizer
        self._name = name
        self._max_model_len = max_model_len

    async def list_models(self, _: Request) -> Response:
        model = {"id": self._name, "object": "model", "created": 0, "owned_by": "reactune"}
        return JSONResponse({"object": "list", "data": [model]})

    async def tokenize(self, request: Request) -> Response:
        body = ChatRequest.model_validate_json(await request.body())
        tokens = self._encode_chat(body)
        return JSONResponse({"count": len(tokens), "tokens": tokens})

    async def chat(self, request: Request) -> Response:
        body = ChatRequest.model_validate_json(await request.body())
        if body.tools and tool_parser(self._tokenizer.chat_template) != "hermes":
            raise ApiError("This engine parses only <tool_call> templates.", "tools")
        body.max_tokens = body.max_completion_tokens or body.max_tokens
        return await self._answer(request, body, self._encode_chat(body))

    async def complete(self, request: Request) -> Response:
        body = CompletionRequest.model_validate_json(await request.body())
        if isinstance(body.prompt, str):
            tokens = self._tokenizer(body.prompt)["input_ids"]
        else:
            tokens = body.prompt
        if max(tokens) >= len(self._tokenizer):
            raise ApiError(f"Token {max(tokens)} is not in the vocabulary.", "prompt")
        return await self._answer(request, body, tokens)

    def _encode_chat(self, body: ChatRequest) -> list[int]:
        try:
            messages, opening = body.messages, ""
            if body.continue_final_message:
                messages, opening = messages[:-1], messages[-1]["content"]
            variables = body.chat_template_kwargs.model_dump(exclude_none=True)
            text = render(self._tokenizer, messages, body.tools, generation=True, **variables)
            return encode(self._tokenizer, text + opening)
        except (TemplateError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ApiError(f"These are not text messages: {error!r}", "messages") from None

    async def _answer(
        self, request: Request, body: GenerationRequest, prompt: list[int]
    ) -> Response:
        """Generate a reply to `prompt`, and send it whole or as a stream."""
        self._check_options(body)
        max_tokens = self._reply_limit(body, prompt)
        loop = asyncio.get_running_loop()
        progressed = asyncio.Event()

        def on_progress() -> None:
            loop.call_soon_threadsafe(progressed.set)

        generation = Generation(
            prompt=prompt,
            max_tokens=max_tokens,
            on_progress=on_progress,
            temperature=body.temperature,
            top_p=body.top_p,
            seed=body.seed,
            stop=body.stop_strings,
            streamed=body.stream,
            top_logprobs=body.top_logprobs_wanted,
            scored_prompt_tokens=body.prompt_tokens_to_score(len(prompt)),
            grammar=await self._start_grammar(body),
        )
        writer = ReplyWriter(self._name, body, generation)
        updates = self._generate(generation, progressed)
        if body.stream:
            return stream_events(writer.stream(updates))
        async with aclosing(updates):
            async for _ in updates:
                if await request.is_disconnected():
                    break
        return JSONResponse(writer.whole_reply(self._tokenizer))

    async def _start_grammar(self, body: GenerationRequest) -> object:
        if body.structured_outputs is None:
            return None
        structural_tag = body.structured_outputs.as_structural_tag()
        try:
            return await asyncio.to_thread(self._backend.start_grammar, structural_tag)
        except GrammarError as error:
            message = f"This engine cannot compile this grammar: {error}"
            raise ApiError(message, "structured_outputs") from None

    def _check_options(self, body: GenerationRequest) -> None:
        if body.model not in (None, self._name):
            raise ApiError(f"The model here is {self._name}, not {body.model}.", "model", 404)
        wants_details = body.wants_prompt_logprobs or body.return_token_ids or body.wants_logprobs
        if body.stream and wants_details:
            raise ApiError("This engine streams no token ids or logprobs.", "stream")

    def _reply_limit(self, body: GenerationRequest, prompt: list[int]) -> int:
        """Return the most tokens that the reply may have, or refuse one that cannot fit."""
        free_tokens = self._max_model_len - len(prompt)
        if free_tokens < (body.max_tokens or 1):
            raise ApiError(
                f"The maximum context length is {self._max_model_len} tokens, and the prompt has "
                f"{len(prompt)}. Shorten it or the reply, or raise serve.max_model_len."
            )
        return body.max_tokens or free_tokens

    async def _generate(
        self, generation: Generation, progressed: asyncio.Event
    ) -> AsyncGenerator[None]:
        """Start the generation, and yield whenever it has changed. Closing this stops it."""
        self._backend.submit(generation)
        try:
            while not generation.finish_reason:
                await progressed.wait()
                progressed.clear()
                yield
        finally:
            if not generation.finish_reason:
                generation.finish_reason = "abort"
