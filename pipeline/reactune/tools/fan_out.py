"""The tool with which an agent asks one question about many items, each in a run of its own."""

import asyncio
from dataclasses import replace

from reactune.core.trajectory import Call, Step, ToolSpec, Trajectory
from reactune.tools.base import Tool, ToolContext, WaitingError
from reactune_serve.base.json_values import Json

_MAX_ITEMS = 32
_MAX_CONCURRENT_RUNS = 8
# These stop the parent run too. They say nothing about the item, which can be tried again.
_INTERRUPTIONS = ("budget", "run_budget", "error")


class MapReduce(Tool):
    """Starts a sub-run for each item, and returns their answers for the model to combine."""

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
        """Return one line for each distinct item, with its answer or why it has none."""
        if context.nested:
            raise ValueError("this is one item's question already; answer it with the other tools")
        question = arguments["question"]
        items = list(dict.fromkeys(arguments["items"]))
        slots = asyncio.Semaphore(_MAX_CONCURRENT_RUNS)

        async def run_item(item: str) -> Trajectory:
            async with slots:
                return await _run_question(_question_for(question, item), call, context)

        try:
            async with asyncio.TaskGroup() as group:
                futures = [group.create_task(run_item(item)) for item in items]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        lines = []
        for item, future in zip(items, futures, strict=True):
            run = future.result()
            if run.stopped in _INTERRUPTIONS:
                context.run.stopped, context.run.error = run.stopped, run.error
                raise WaitingError
            answer = run.answer or f"no answer ({run.stopped})"
            lines.append(f"{item}: {answer}")
        return "\n".join(lines)


def _question_for(template: str, item: str) -> str:
    if "{item}" in template:
        return template.replace("{item}", item)
    return f"{template} ({item})"


async def _run_question(question: str, call: Call, context: ToolContext) -> Trajectory:
    """Answer `question` in a sub-run, and record the usage of its steps on `call`."""
    recorded_steps = 0

    def record_usage(run: Trajectory) -> None:
        # This happens after every step, so that a timeout loses no usage.
        nonlocal recorded_steps
        for step in run.steps[recorded_steps:]:
            call.delegated.append(Step(by=step.by, usage=step.usage))
        recorded_steps = len(run.steps)

    task = replace(context.task, question=question, answer=None, gold=None)
    return await context.run_subtask(task, record_usage)
