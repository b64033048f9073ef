"""Runs the arms of an evaluation. It starts a server only for runs that are not stored yet."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from reactune.collection.runner import read_finished, run_planned
from reactune.collection.teacher import teacher_agent, teacher_name, uses_reference
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Origin, Trajectory
from reactune.evaluation.arms import Arm
from reactune.llm.client import EndpointError
from reactune.serving.servers import ServerPool
from reactune.serving.verify import require_identity
from reactune.store.manifest import file_hash
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.lengths import MIN_LENGTH
from reactune_serve.engines.server import Server

Player = Callable[[Any], Awaitable[Trajectory]]
"""Takes one job from an `EvalMode`'s plan, and returns its run."""

_SERVE_SETTINGS_WITHOUT_EFFECT = {
    "engine",
    "command",
    "host",
    "port",
    "startup_timeout_s",
    "gpu_share",
}
_ESCALATION_SETTINGS = {
    "min_logprob",
    "risky_tools",
    "escalate_after",
    "student_timeout_s",
    "any_prompt",
}


class EvalMode(Protocol):
    """A set of held-out work, with the way to run an arm on it and to score the runs."""

    mode: str
    """Its name in the report."""
    samples: int
    """How many times each task is run."""

    def plan(self, arm: Arm, setup: str) -> Mapping[str, Any]:
        """Return the jobs by id. An id is a fingerprint of everything that affects the run.

        `setup` is the fingerprint of the arm's models and settings.
        """

    def open_player(self, arm: Arm, server: Server | None) -> AbstractAsyncContextManager[Player]:
        """Open the arm's connections, and yield the function that runs one job."""

    def score(self, runs: Sequence[Trajectory]) -> Json:
        """Bring the runs' outcomes up to date, and return the figures specific to this mode."""


class Evaluator:
    """Runs arms and stores their runs. As a context manager, it stops its servers on exit."""

    def __init__(self, config: Config, work: Workdir) -> None:
        self.config = config
        self.work = work
        self.servers = ServerPool(config.own_serving, work)
        self._verified_server: Server | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.servers.stop()

    def play(
        self,
        arm: Arm,
        eval_mode: EvalMode,
        *,
        alone: int = 0,
        concurrency: int | None = None,
        output: Path | None = None,
    ) -> list[Trajectory]:
        """Return the arm's scored runs in the order of the plan. Stored runs are reused.

        The first `alone` tasks, but at most half of all tasks, run one at a time. That measures
        the latency without load.
        """
        concurrency = concurrency or self.config.eval.concurrency
        output = output or self.work.arm_runs_path(arm.name)
        # The concurrency is part of a run's id, so each of the two loads has its own plan.
        jobs_alone = list(eval_mode.plan(arm, self._fingerprint_setup(arm, 1)).items())
        jobs_loaded = list(eval_mode.plan(arm, self._fingerprint_setup(arm, concurrency)).items())
        tasks = len(jobs_alone) // eval_mode.samples
        alone = min(alone, tasks // 2)

        runs: list[Trajectory] = []
        if alone:
            runs += self._run_jobs(arm, eval_mode, dict(jobs_alone[:alone]), 1, output)
        runs += self._run_jobs(arm, eval_mode, dict(jobs_loaded[alone:]), concurrency, output)
        eval_mode.score(runs)
        return runs

    def _fingerprint_setup(self, arm: Arm, concurrency: int) -> str:
        """Hash the models and settings that affect the arm's runs.

        The ids of stored runs include this hash. Any change to the parts or to their order makes
        every user run the evaluation again.
        """
        config = self.config
        parts: list[object] = [
            concurrency,
            config.agent.timeout_s,
            config.agent.tool_timeout_s,
            config.budget.task_tokens,
            config.budget.task_usd,
            config.knowledge.model_dump(),
            config.environment.model_dump(exclude_defaults=True),
        ]
        if model := arm.model:
            if arm.folder:
                parts += [model.name, bool(model.adapter)]
            else:
                parts.append(model.weights)
            parts.append(file_hash(model.template) if model.template else None)
            engine = choose_engine(config.serve, model)
            parts.append(engine.name)
            serve = config.serve.model_dump(exclude=_SERVE_SETTINGS_WITHOUT_EFFECT)
            if not engine.capabilities.gguf:
                del serve["gguf_type"]
            if not (arm.folder and config.serve.grounding):
                del serve["grounding"]
            parts.append(serve | {"max_model_len": config.serve.max_model_len or MIN_LENGTH})
        if arm.folder and config.gateway.call_types:
            parts.append(config.gateway.call_types)
        if arm.cascade:
            parts.append(arm.cascade.model_dump(include=_ESCALATION_SETTINGS))
            parts.append(teacher_agent(config).base_request())
            if arm.cascade.write_tools:
                parts += [arm.cascade.write_tools, arm.cascade.min_write_logprob]
        if arm.uses_teacher:
            parts.append(self._name_teacher())
        return fingerprint(parts)

    def _name_teacher(self) -> str:
        """Return the teacher's name, or its URL if a user's own agent chooses the model."""
        if self.config.eval.command:
            return str(self.config.gateway.upstream or self.config.teacher.base_url)
        return teacher_name(self.config.teacher)

    def _run_jobs(
        self,
        arm: Arm,
        eval_mode: EvalMode,
        jobs: Mapping[str, Any],
        concurrency: int,
        output: Path,
    ) -> list[Trajectory]:
        stored = read_finished(output)
        if all(key in stored for key in jobs):
            note(f"{arm.name}: {len(jobs)} runs are already in {output}.")
            return [stored[key] for key in jobs]

        server = self._get_server(arm)
        origin = self._describe_origin(arm, server, concurrency)
        budget = arm.agent.budget
        if arm.cascade:
            budget = teacher_agent(self.config).budget
        label = arm.name
        if concurrency == 1:
            label += ", alone"

        async def run_all() -> list[Trajectory]:
            async with eval_mode.open_player(arm, server) as play:
                return await run_planned(jobs, play, output, origin, budget, label)

        try:
            return asyncio.run(run_all())
        except EndpointError:
            if server and server.process.poll() is not None:
                raise server.failure("died; run again to resume") from None
            raise

    def _get_server(self, arm: Arm) -> Server | None:
        """Return a running server for the arm's model. A student's server is verified once."""
        if not arm.model:
            return None
        server = self.servers.get(arm.model)
        if arm.folder and server is not self._verified_server:
            require_identity(arm.folder, server.base_url)
            self._verified_server = server
        return server

    def _describe_origin(self, arm: Arm, server: Server | None, concurrency: int) -> Origin:
        kind: Literal["command", "reference", "model"] = "model"
        if self.config.eval.command:
            kind = "command"
        elif arm.uses_teacher and uses_reference(self.config.teacher):
            kind = "reference"
        if server:
            name, engine = server.model, server.engine
        else:
            name, engine = self._name_teacher(), None
        dialect = arm.agent.dialect.name
        return Origin(kind=kind, name=name, dialect=dialect, engine=engine, concurrency=concurrency)
