"""The cache in Reactune's own loop."""

import asyncio
from dataclasses import dataclass

from reactune.agent.loop import Agent, OnRetry
from reactune.llm.cache import ReplyCache
from reactune.llm.client import Endpoint
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import CHAT, as_chat
from reactune_serve.protocols.usage import Usage


@dataclass(frozen=True)
class CachedModel:
    """Stands in for the teacher's endpoint. A reply that is malformed or sampled is not kept."""

    endpoint: Endpoint
    cache: ReplyCache
    agent: Agent

    @property
    def model(self) -> str | None:
        return self.endpoint.model

    async def complete(self, request: Json, task_id: str, on_retry: OnRetry) -> Reply:
        if request.get("temperature"):
            return await self.endpoint.complete(request, task_id, on_retry)
        fields = {key: value for key, value in request.items() if key not in ("messages", "tools")}
        scope, chat = [await self.endpoint.identity(), fields], as_chat(CHAT, request)
        if found := await asyncio.to_thread(self.cache.get, scope, chat):
            free = Usage(prompt_tokens=0, completion_tokens=0)
            return Reply(found[0], "stop", usage=free, request=request, cached=found[1])
        reply = await self.endpoint.complete(request, task_id, on_retry)
        usable = not self.agent.dialect.parse(reply.message, self.agent.specs).malformed
        if usable and reply.finish_reason != "length":
            await asyncio.to_thread(self.cache.put, scope, chat, reply.message)
        return reply
