"""Checks that what a run needs is there, and reviews the tools."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from reactune.agent.build import build_agent
from reactune.collection.teacher import has_teacher, live_endpoint, teacher_agent
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.llm.client import RequestError
from reactune.store.tasks import read_tasks
from reactune.store.trajectories import read_trajectories
from reactune.tools.review import review
from reactune_serve.base.errors import InputError, MissingExtraError, ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import choose_engine
from reactune_train.launch import check_recipe

Finding = tuple[str, str]
"""`ok`, `warning` or `failed`, and the detail."""

_USUAL_RUN_TOKENS = 500


def doctor(config: Config, workdir: str | Path | None = None) -> Json:
    """Returns `passed`, the `checks` and the review of the `tools`. It sends one short request."""
    work, tools = Workdir(config, workdir), list[Json]()

    def check_tools(config: Config) -> Finding:
        agent = build_agent(config)
        runs = chain(_readable(work.collected), _readable(work.imported))
        tools.extend(review(agent.specs, agent.dialect, runs))
        flawed, tokens = sum(bool(t["problems"]) for t in tools), sum(t["tokens"] for t in tools)
        detail = f"{len(tools)} tools, about {tokens:,} tokens a request; {flawed} with problems."
        return "warning" if flawed or not tools else "ok", detail

    checks: dict[str, Callable[[Config], Finding]] = {
        "tasks": _tasks,
        "tools": check_tools,
        "teacher": _teacher,
        "vllm": _engine,
        "memory": _memory,
    }
    found = {}
    for name, check in checks.items():
        note(f"doctor: {name}")
        try:
            status, detail = check(config)
        except (ReactuneError, RequestError, OSError, subprocess.TimeoutExpired) as error:
            status, detail = "failed", str(error)
        found[name] = {"status": status, "detail": detail}
    passed = all(check["status"] != "failed" for check in found.values())
    return {"passed": passed, "checks": found, "tools": tools}


def _tasks(config: Config) -> Finding:
    splits = {name: read_tasks(path) for name, path in config.tasks if path}
    counts = ", ".join(f"{len(tasks):,} {name}" for name, tasks in splits.items())
    return ("ok", f"{counts}.") if splits else ("warning", "There are none. Set tasks.train.")


def _teacher(config: Config) -> Finding:
    if not config.teacher.base_url:
        stands_in = "A recording or a script stands in. " if has_teacher(config.teacher) else ""
        return "warning", f"There is no live teacher. {stands_in}Set teacher.base_url."

    async def ask() -> Finding:
        agent = teacher_agent(config)
        asked = [UserTurn(text="Give the final answer: ready")]
        async with live_endpoint(config.teacher.model_copy(update={"retries": 0})) as endpoint:
            reply = await endpoint.complete(agent.request("", agent.specs, asked))
        if fault := agent.dialect.parse(reply.message, agent.specs).malformed:
            return "warning", f"{endpoint.model} answers, but not in the dialect: {fault.detail}"
        if not reply.usage:
            return "warning", f"{endpoint.model} reports no usage, so its cost will be unknown."
        return "ok", f"{endpoint.model} answers in the {agent.dialect.name} dialect."

    return asyncio.run(ask())


def _engine(config: Config) -> Finding:
    fix = "Install vLLM, or set serve.command."
    try:
        engine = choose_engine(config.serve)
    except MissingExtraError:
        return "warning", f"Nothing can serve a student. {fix}"
    if not engine.capabilities.production:
        return "warning", f"The slower {engine.name} engine will serve. {fix}"
    return "ok", f"{engine.version()}."


def _memory(config: Config) -> Finding:
    try:
        check_recipe(config.train)
    except ReactuneError as error:
        return "warning", f"This machine cannot train. {error}"
    from reactune.workflows.estimate.training import free_memory_gb, predict_training

    needed = predict_training(config.train, 0, _USUAL_RUN_TOKENS)["memory_gb"]
    free = free_memory_gb(config.train) or _host_memory_gb()
    detail = f"Training needs about {needed['expected']:.1f} GB, and there are {free:.1f}."
    if free >= needed["high"]:
        return "ok", detail
    fix = "Lower train.pack_tokens, or set train.gradient_checkpointing=true."
    return "warning" if free >= needed["low"] else "failed", f"{detail} {fix}"


def _host_memory_gb() -> float:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):  # A container's share.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits) / 1e9


def _readable(path: Path) -> Iterator[Trajectory]:
    """A collection may be under way, or have been killed in the middle of a line."""
    with suppress(InputError):
        yield from read_trajectories(path)
