"""The tool with which an agent asks one question about many items, each in a run of its own."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from reactune.tools.base import Tool
from reactune.trajectory import Call, Json, Step, ToolSpec

if TYPE_CHECKING:
    from reactune.agent.loop import Errand

_MAX_ITEMS, _AT_ONCE = 32, 8


class MapReduce(Tool):
    timed = False
    spec = ToolSpec(
        name="map_reduce",
        description="Answer one question for each of many items at once, then combine the answers.",
        parameters={
            "type": "object",
            "properties": {
                "question": {"type": "string", "description": "with {item} where the item goes"},
                "items": {
                    "type": "array",
                    "items": {"type": "string"},
                    "minItems": 1,
                    "maxItems": _MAX_ITEMS,
                    "description": "such as names",
                },
            },
            "required": ["question", "items"],
        },
    )

    async def invoke(self, arguments: Json, call: Call, errand: "Errand") -> str:
        if errand.nested:
            raise ValueError("this is one item's question already; answer it with the other tools")
        question, items = arguments["question"], list(dict.fromkeys(arguments["items"]))
        room = asyncio.Semaphore(_AT_ONCE)

        async def one(item: str) -> str | None:
            asked = (
                question.replace("{item}", item) if "{item}" in question else f"{question} ({item})"
            )
            task = replace(errand.task, question=asked, answer=None, gold=None)
            async with room:
                run = await errand.agent.run(errand.policy, task, parent=errand)
            call.delegated += (Step(by=step.by, usage=step.usage) for step in run.steps)
            stopped[item] = run.stopped
            return run.answer

        stopped: dict[str, str | None] = {}
        try:
            async with asyncio.TaskGroup() as group:
                answers = [group.create_task(one(item)) for item in items]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return "\n".join(
            f"{item}: {answer.result() or f'no answer ({stopped[item]})'}"
            for item, answer in zip(items, answers, strict=True)
        )
