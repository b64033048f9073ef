"""Plays arms, starting a server only for work that is not stored yet."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol, Self

from reactune.collection.runner import finished, run_planned
from reactune.collection.teacher import scripted, teacher_agent, teacher_name
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Origin, Trajectory
from reactune.evaluation.arms import Arm
from reactune.llm.client import EndpointError
from reactune.serving.servers import Servers
from reactune.serving.verify import require_identity
from reactune.store.manifest import file_hash
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.server import Server

Play = Callable[[Any], Awaitable[Trajectory]]

_NO_EFFECT_ON_RUNS = {"engine", "command", "host", "port", "startup_timeout_s"}
_ESCALATING = {"min_logprob", "risky_tools", "escalate_after", "student_timeout_s", "any_prompt"}


class EvalMode(Protocol):
    """Work to do, and how an arm plays and is scored on it."""

    mode: str
    samples: int

    def plan(self, arm: Arm, model: str) -> Mapping[str, Any]:
        """Each job by an id made of all that shapes it. `model` stands for the arm's models."""

    def playing(self, arm: Arm, server: Server | None) -> AbstractAsyncContextManager[Play]: ...

    def score(self, runs: Sequence[Trajectory]) -> Json:
        """Judge the runs afresh, and give the figures that only this bench has."""


class Evaluator:
    def __init__(self, config: Config, work: Workdir) -> None:
        self.config, self.work = config, work
        self.servers = Servers(config.own_serving, work)
        self._verified: Server | None = None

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
        """The arm's judged runs, in the bench's order. The first `alone` run one at a time."""
        load, output = (
            concurrency or self.config.eval.concurrency,
            output or self.work.arm(arm.name),
        )
        single, loaded = ([*eval_mode.plan(arm, self._identity(arm, n)).items()] for n in (1, load))
        alone = min(alone, len(single) // eval_mode.samples // 2)
        runs = self._play(arm, eval_mode, dict(single[:alone]), 1, output) if alone else []
        runs += self._play(arm, eval_mode, dict(loaded[alone:]), load, output)
        eval_mode.score(runs)
        return runs

    def _identity(self, arm: Arm, concurrency: int) -> str:
        config, parts = self.config, list[Any]([concurrency])
        parts += [config.agent.timeout_s, config.agent.tool_timeout_s]
        parts += [config.budget.task_tokens, config.budget.task_usd, config.knowledge.model_dump()]
        parts.append(config.environment.model_dump(exclude_defaults=True))
        if model := arm.model:
            parts += [model.name, bool(model.adapter)] if arm.folder else [model.weights]
            parts += [
                model.template and file_hash(model.template),
                choose_engine(config.serve).name,
            ]
            parts.append(config.serve.model_dump(exclude=_NO_EFFECT_ON_RUNS))
        if arm.cascade:
            parts += [arm.cascade.model_dump(include=_ESCALATING), teacher_agent(config).opening()]
        if arm.cascade or not model:
            parts.append(self._teacher())
        return fingerprint(parts)

    def _teacher(self) -> str:
        """A user's own agent names its model itself."""
        if self.config.eval.command:
            return str(self.config.gateway.upstream or self.config.teacher.base_url)
        return teacher_name(self.config.teacher)

    def _play(
        self,
        arm: Arm,
        eval_mode: EvalMode,
        planned: Mapping[str, Any],
        concurrency: int,
        output: Path,
    ) -> list[Trajectory]:
        stored = finished(output)
        if all(key in stored for key in planned):
            note(f"{arm.name}: {len(planned)} runs are already in {output}.")
            return [stored[key] for key in planned]
        server = self.servers.get(arm.model) if arm.model else None
        if server and arm.folder and server is not self._verified:
            require_identity(arm.folder, server.base_url)
            self._verified = server
        by_script = scripted(self.config.teacher) and (arm.cascade or not server)
        origin = Origin(
            kind="command" if self.config.eval.command else "reference" if by_script else "model",
            name=server.model if server else self._teacher(),
            dialect=arm.agent.dialect.name,
            engine=server.engine if server else None,
            concurrency=concurrency,
        )
        budget = (teacher_agent(self.config) if arm.cascade else arm.agent).budget
        label = f"{arm.name}, alone" if concurrency == 1 else arm.name

        async def play() -> list[Trajectory]:
            async with eval_mode.playing(arm, server) as play_one:
                return await run_planned(planned, play_one, output, origin, budget, label)

        try:
            return asyncio.run(play())
        except EndpointError:
            if not server or server.process.poll() is None:
                raise
            raise server.failure("died; run again to resume") from None
