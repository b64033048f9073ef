"""Runs each arm, starting a server only for work that is not stored yet."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from reactune.agent.build import build_agent
from reactune.agent.client import Endpoint, EndpointError
from reactune.agent.loop import Agent
from reactune.agent.student import base_agent, require_own_dialect, student_endpoint, tuned_agent
from reactune.collecting import teacher
from reactune.collecting.runner import finished, run_planned
from reactune.config.schema import RECORDED, Config
from reactune.curation.split import hold_out
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import summarise
from reactune.evaluation.steps import LoggedSteps, RecordedSteps
from reactune.importers.recordings import holds_exchanges
from reactune.importers.sources import find_sources
from reactune.store.manifest import file_hash, fingerprint
from reactune.store.trajectories import read_trajectories
from reactune.tasks import read_tasks
from reactune.trajectory import Json, Origin, Trajectory
from reactune.verifying import require_identity
from reactune.workdir import Workdir
from reactune_serve.atomic import write_text
from reactune_serve.errors import InputError
from reactune_serve.folder import ModelFolder, Servable
from reactune_serve.progress import note
from reactune_serve.server import choose_engine, start_server

_NO_EFFECT_ON_RUNS = {"engine", "command", "host", "port", "startup_timeout_s"}


class HeldOut(Protocol):
    """Work that no model was trained on, and how to play and score it."""

    mode: str

    def plan(self, agent: Agent, model: str) -> Mapping[str, Any]: ...

    def player(
        self, agent: Agent, endpoint: Endpoint
    ) -> Callable[[Any], Awaitable[Trajectory]]: ...

    def score(self, agent: Agent, runs: Sequence[Trajectory]) -> Json: ...


def evaluate(config: Config, workdir: str | Path | None = None) -> Json:
    """Evaluate the work folder's model. Every run is stored, so a rerun does only what is new."""
    work = Workdir(config, workdir)
    held_out = _held_out(config, work)
    arms: Json = {}
    has_teacher = isinstance(held_out, LiveTasks) and teacher.has_teacher(config.teacher)
    if "teacher" in config.eval.arms and has_teacher:
        assert isinstance(held_out, LiveTasks)
        arms |= _teacher_arm(config, work, held_out)
    for name in ("base", "tuned"):
        if name in config.eval.arms:
            folder, agent = ModelFolder.open(work.model), build_agent(config)
            if isinstance(held_out, LiveTasks):
                require_own_dialect(folder)
            if name == "base":
                model, agent = (
                    folder.base(),
                    base_agent(agent, config, folder, _shots(config, work)),
                )
            else:
                model, agent = (
                    folder.tuned(config.serve.weights),
                    tuned_agent(agent, config, folder),
                )
            runs = _play(config, work, name, model, agent, held_out)
            arms[name] = _arm(agent, held_out, runs, str(runs[0].origin.engine), "measured")
            arms[name]["model"] = model.name if name == "tuned" else model.weights
            arms[name]["constrained"] = "structured_outputs" in agent.sampling
    if not arms:
        raise InputError("No arm can run. Set teacher.base_url, or add tuned to eval.arms.")
    result = {"version": 1, "mode": held_out.mode, "split": config.eval.split, "arms": arms}
    write_text(work.evaluation, json.dumps(result, indent=2, ensure_ascii=False) + "\n")
    return result


def held_out_tasks(config: Config) -> Path | None:
    """The file to evaluate on, or None when steps of the logs are held out instead."""
    path: Path | None = getattr(config.tasks, config.eval.split)
    if is_recording(config):
        return None
    if path is None and (config.tasks.dev or config.tasks.test or not config.logs.files):
        raise InputError(f"There is nothing to evaluate on. Set tasks.{config.eval.split}.")
    return path


def is_recording(config: Config) -> bool:
    """Whether the student learns another agent's requests, which our loop cannot send."""
    if config.format.dialect or not config.logs.files:
        return config.format.dialect == RECORDED and bool(config.logs.files)
    return holds_exchanges(find_sources(config.logs.files)[0], config.logs)


def _held_out(config: Config, work: Workdir) -> HeldOut:
    if path := held_out_tasks(config):
        return LiveTasks(read_tasks(path)[: config.eval.limit], config.eval.by)
    splits = hold_out(work.runs, config.logs.held_out, config.curate.keep_unverified)
    return (RecordedSteps if is_recording(config) else LoggedSteps)(
        splits[config.eval.split][: config.eval.limit]
    )


def _teacher_arm(config: Config, work: Workdir, held_out: LiveTasks) -> Json:
    agent = teacher.teacher_agent(config)
    if teacher.replays(config.teacher):
        runs = teacher.replayed(config.teacher, agent, held_out.tasks)
        runs = list({run.task_id: run for run in reversed(runs)}.values())
        if len(runs) < len(held_out.tasks):
            note(
                f"eval: no teacher arm, since {config.teacher.replay} lacks "
                f"{len(held_out.tasks) - len(runs)} of the {len(held_out.tasks)} tasks."
            )
            return {}
        return {"teacher": _arm(agent, held_out, runs, "replay", "replayed")}
    output = work.arm("teacher")
    runs = teacher.run_teacher(config, agent, held_out.tasks, output, 1, config.eval.concurrency)
    engine, basis = ("api", "measured") if config.teacher.base_url else ("reference", "scripted")
    return {"teacher": _arm(agent, held_out, runs, engine, basis)}


def _shots(config: Config, work: Workdir) -> list[Trajectory]:
    """Examples for the base model. A run without a call would teach it not to use tools."""
    if config.agent.examples or not config.eval.shots:
        return []
    calling = (run for run in read_trajectories(work.curated) if run.calls)
    return list(islice(calling, config.eval.shots))


def _play(
    config: Config, work: Workdir, arm: str, model: Servable, agent: Agent, held_out: HeldOut
) -> list[Trajectory]:
    settings, concurrency = config.serve.model_copy(update={"port": 0}), config.eval.concurrency
    engine = choose_engine(settings)
    template = model.template and file_hash(model.template)
    served = [engine, settings.model_dump(exclude=_NO_EFFECT_ON_RUNS), concurrency, template]
    weights = [model.name, bool(model.adapter)] if arm == "tuned" else model.weights
    planned = held_out.plan(agent, fingerprint([weights, served]))
    stored = finished(work.arm(arm))
    if all(key in stored for key in planned):
        note(f"eval: the {arm} arm is up to date.")
        return [stored[key] for key in planned]
    origin = Origin(
        kind="model",
        name=model.name,
        dialect=agent.dialect.name,
        engine=engine,
        concurrency=concurrency,
    )
    with start_server(model, settings, work.log(arm)) as server:
        if arm == "tuned":
            require_identity(ModelFolder.open(work.model), server.base_url)

        async def play() -> list[Trajectory]:
            async with student_endpoint(server) as endpoint:
                return await run_planned(
                    planned, held_out.player(agent, endpoint), work.arm(arm), origin
                )

        try:
            return asyncio.run(play())
        except EndpointError:
            if server.process.poll() is None:
                raise
            raise server.failure("died; run again to resume") from None


def _arm(agent: Agent, held_out: HeldOut, runs: list[Trajectory], engine: str, basis: str) -> Json:
    scores = held_out.score(agent, runs)
    scripted = any(run.origin.kind == "reference" for run in runs)
    return {
        "model": runs[0].origin.name,
        "engine": engine,
        "basis": "scripted" if scripted else basis,
        "concurrency": runs[0].origin.concurrency,
        **summarise(runs, scripted=scripted),
        **scores,
    }
