"""The tool with which an agent asks one question about many items, each in a run of its own."""

import asyncio
from dataclasses import replace

from reactune.core.trajectory import Call, Step, ToolSpec, Trajectory
from reactune.tools.base import Tool, ToolContext, WaitingError
from reactune_serve.base.json_values import Json

_MAX_ITEMS, _AT_ONCE = 32, 8
_NOT_ITS_FAULT = ("budget", "run_budget", "error")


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

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        if context.nested:
            raise ValueError("this is one item's question already; answer it with the other tools")
        question, items = arguments["question"], list(dict.fromkeys(arguments["items"]))
        room = asyncio.Semaphore(_AT_ONCE)

        async def one(item: str) -> Trajectory:
            asked = (
                question.replace("{item}", item) if "{item}" in question else f"{question} ({item})"
            )
            task = replace(context.task, question=asked, answer=None, gold=None)
            noted = 0

            def note_usage(run: Trajectory) -> None:
                """At once, so that a timeout loses none."""
                nonlocal noted
                call.delegated += (Step(by=s.by, usage=s.usage) for s in run.steps[noted:])
                noted = len(run.steps)

            async with room:
                return await context.run_subtask(task, note_usage)

        try:
            async with asyncio.TaskGroup() as group:
                answers = [group.create_task(one(item)) for item in items]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        runs = [answer.result() for answer in answers]
        if halted := next((run for run in runs if run.stopped in _NOT_ITS_FAULT), None):
            context.run.stopped, context.run.error = halted.stopped, halted.error
            raise WaitingError
        return "\n".join(
            f"{item}: {run.answer or f'no answer ({run.stopped})'}"
            for item, run in zip(items, runs, strict=True)
        )
