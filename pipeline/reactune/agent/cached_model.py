"""Puts the reply cache in front of the teacher in Reactune's own loop."""

import asyncio
from dataclasses import dataclass

from reactune.agent.loop import Agent
from reactune.llm.cache import ReplyCache
from reactune.llm.client import Endpoint
from reactune.llm.retries import OnRetry
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import as_chat
from reactune_serve.protocols.usage import Usage


@dataclass(frozen=True)
class CachedModel:
    """Answers from the cache where it can, and otherwise asks the teacher's endpoint."""

    endpoint: Endpoint
    cache: ReplyCache
    agent: Agent

    @property
    def model(self) -> str | None:
        """Return the model's name, once it is known."""
        return self.endpoint.model

    async def complete(self, request: Json, task_id: str, on_retry: OnRetry) -> Reply:
        """Return a cached or a new reply. A sampled, malformed or cut-off one is not stored."""
        if request.get("temperature"):
            return await self.endpoint.complete(request, task_id, on_retry)
        fields = {key: value for key, value in request.items() if key not in ("messages", "tools")}
        scope = [await self.endpoint.identity(), fields]
        chat = as_chat(CHAT, request)
        if hit := await asyncio.to_thread(self.cache.get, scope, chat):
            message, match_kind = hit
            no_usage = Usage(prompt_tokens=0, completion_tokens=0)
            return Reply(message, "stop", usage=no_usage, request=request, cached=match_kind)
        reply = await self.endpoint.complete(request, task_id, on_retry)
        step = self.agent.dialect.parse(reply.message, self.agent.specs)
        if not step.malformed and reply.finish_reason != "length":
            await asyncio.to_thread(self.cache.put, scope, chat, reply.message)
        return reply
