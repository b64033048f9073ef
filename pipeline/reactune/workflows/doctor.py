"""Checks that everything a run needs is there, and reviews the tools."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal

from reactune.agent.build import build_agent
from reactune.agent.loop import Agent
from reactune.collection.teacher import has_teacher, live_endpoint, teacher_agent
from reactune.config.agent import TaskSettings, TeacherSettings
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.llm.client import RequestError
from reactune.store.tasks import read_tasks
from reactune.store.trajectories import read_trajectories
from reactune.tools.review import review_tools
from reactune_serve.base.errors import InputError, MissingExtraError, ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable
from reactune_train.launch import check_recipe
from reactune_train.settings import TrainSettings

Finding = tuple[Literal["ok", "warning", "failed"], str]
"""The status of a check, and a sentence with the detail."""

_TYPICAL_RUN_TOKENS = 500
_CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def doctor(config: Config, workdir: str | Path | None = None) -> Json:
    """Check the tasks, tools, teacher, engine and memory. This sends one short request.

    Returns whether all `passed`, each of the `checks`, and the review of the `tools`.
    """
    work = Workdir(config, workdir)
    tool_reviews: list[Json] = []

    def check_tools() -> Finding:
        agent = build_agent(config)
        runs = chain(_read_intact_runs(work.collected), _read_intact_runs(work.imported))
        tool_reviews.extend(review_tools(agent.specs, agent.dialect, runs))
        return _summarise_tool_reviews(tool_reviews)

    checks: dict[str, Callable[[], Finding]] = {
        "tasks": lambda: _check_tasks(config.tasks),
        "tools": check_tools,
        "teacher": lambda: _check_teacher(config),
        "vllm": lambda: _check_engine(config.serve, config.train.model),
        "memory": lambda: _check_memory(config.train),
    }
    results = {}
    for name, check in checks.items():
        note(f"doctor: {name}")
        try:
            status, detail = check()
        except (ReactuneError, RequestError, OSError, subprocess.TimeoutExpired) as error:
            status, detail = "failed", str(error)
        results[name] = {"status": status, "detail": detail}
    passed = all(result["status"] != "failed" for result in results.values())
    return {"passed": passed, "checks": results, "tools": tool_reviews}


def _check_tasks(settings: TaskSettings) -> Finding:
    files = {"train": settings.train, "dev": settings.dev, "test": settings.test}
    counts = [
        f"{len(read_tasks(path, settings.fields)):,} {split}"
        for split, path in files.items()
        if path
    ]
    if not counts:
        return "warning", "There are none. Set tasks.train."
    return "ok", f"{', '.join(counts)}."


def _summarise_tool_reviews(reviews: list[Json]) -> Finding:
    flawed = sum(1 for tool in reviews if tool["problems"])
    tokens = sum(tool["tokens"] for tool in reviews)
    detail = f"{len(reviews)} tools, about {tokens:,} tokens a request; {flawed} with problems."
    if flawed or not reviews:
        return "warning", detail
    return "ok", detail


def _check_teacher(config: Config) -> Finding:
    if config.teacher.base_url:
        return asyncio.run(_probe_teacher(teacher_agent(config), config.teacher))
    detail = "There is no live teacher."
    if has_teacher(config.teacher):
        detail += " A recording or a script stands in."
    return "warning", f"{detail} Set teacher.base_url."


async def _probe_teacher(agent: Agent, settings: TeacherSettings) -> Finding:
    turns = [UserTurn(text="Give the final answer: ready")]
    async with live_endpoint(settings.model_copy(update={"retries": 0})) as endpoint:
        reply = await endpoint.complete(agent.request("", agent.specs, turns))
    if malformed := agent.dialect.parse(reply.message, agent.specs).malformed:
        return "warning", f"{endpoint.model} answers, but not in the dialect: {malformed.detail}"
    if not reply.usage:
        return "warning", f"{endpoint.model} reports no usage, so its cost will be unknown."
    return "ok", f"{endpoint.model} answers in the {agent.dialect.name} dialect."


def _check_engine(settings: ServeSettings, base_model: str) -> Finding:
    try:
        engine = choose_engine(settings, Servable("base", base_model))
    except MissingExtraError as error:
        return "warning", f"Nothing can serve a student. {error}"
    version = engine.version()
    if slowness := engine.slowness():
        return "warning", slowness
    return "ok", f"{version}."


def _check_memory(settings: TrainSettings) -> Finding:
    try:
        check_recipe(settings)
    except ReactuneError as error:
        return "warning", f"This machine cannot train. {error}"
    # Imported late, because it needs torch.
    from reactune.workflows.estimate.training import free_gpu_memory_gb, predict_training

    needed = predict_training(settings, 1, 0, _TYPICAL_RUN_TOKENS)["memory_gb"]
    available = free_gpu_memory_gb(settings) or _host_memory_gb()
    detail = f"Training needs about {needed['expected']:.1f} GB, and there are {available:.1f}."
    if available >= needed["high"]:
        return "ok", detail
    detail += " Lower train.pack_tokens, or set train.gradient_checkpointing=true."
    if available >= needed["low"]:
        return "warning", detail
    return "failed", detail


def _host_memory_gb() -> float:
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Without a limit, the file is missing or says "max".
        limit = min(limit, int(_CONTAINER_MEMORY_LIMIT.read_text()))
    return limit / 1e9


def _read_intact_runs(path: Path) -> Iterator[Trajectory]:
    """Yield runs up to the first broken line, which a running or killed collection can leave."""
    with suppress(InputError):
        yield from read_trajectories(path)
