"""Evaluation of a user's own agent: a command that is given a gateway's base URL and a task."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx2

from reactune.agent.loop import set_outcome
from reactune.collection.runner import Sample
from reactune.config.agent import CacheSettings
from reactune.config.schema import Config
from reactune.core.json_values import as_text, dump, fingerprint
from reactune.core.trajectory import Origin, Trajectory, UserTurn
from reactune.evaluation.arms import Arm, can_ask_teacher
from reactune.evaluation.evaluator import Play
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.sessions import Sessions
from reactune.serving.gateway import gateway
from reactune.store.manifest import file_hash
from reactune.store.tasks import Task
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.secrets import scrub
from reactune_serve.engines.server import Server

_URL_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "REACTUNE_BASE_URL")
_SERVING = {"student_temperature", "student_max_tokens", "any_prompt"}
_UNSET = "REACTUNE_NO_SUCH_KEY"


class CommandTasks(LiveTasks):
    mode = "command"

    def __init__(
        self, config: Config, tasks: Sequence[Task], samples: int = 1, record: Path | None = None
    ) -> None:
        """With `record`, the traffic is kept there, labelled, to be trained on."""
        super().__init__(config, tasks, samples)
        self._record, source = record, config.source("eval.command")
        self._folder = source.folder.absolute()
        if not can_ask_teacher(config):
            raise InputError("Your agent runs behind a gateway. Set teacher.base_url for that.")
        try:
            self._words = shlex.split(str(config.eval.command))
            program = self._words[0]
        except (ValueError, IndexError):
            raise InputError(f"{source.place}: eval.command is empty or lacks a quote.") from None
        if not shutil.which(self._folder / program if "/" in program else program):
            raise InputError(f"{source.place}: {program} is not a program that can be run.")

    def plan(self, arm: Arm, model: str) -> dict[str, Sample]:
        named = (self._folder / word for word in self._words if len(os.fsencode(word)) < 255)
        setup: list[object] = [
            model,
            self._words,
            [file_hash(path) for path in named if path.is_file()],
        ]
        setup.append(self.config.gateway.model_dump(include=_SERVING) if arm.model else {})
        return {
            fingerprint([setup, task.id, task.question, task.data, sample]): (task, sample)
            for sample in range(self.samples)
            for task in self.tasks
        }

    @asynccontextmanager
    async def playing(self, arm: Arm, server: Server | None) -> AsyncIterator[Play]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._record or Path(scratch)
            route: dict[str, object] = {
                "mode": "cascade" if arm.cascade else "student" if server else "teacher",
                "models": [arm.folder.path] if arm.folder else [],
                "replicas": [server.base_url] if server else [],
            }
            if not arm.cascade:  # Without a teacher behind it, only the run's own limit applies.
                route["student_timeout_s"] = self.config.agent.timeout_s
            private = {"host": "127.0.0.1", "port": 0, "keys_env": _UNSET, "verify": False}
            settings = (arm.cascade or self.config.gateway).model_copy(
                update=route | private | {"record": folder, "recording": True}
            )
            with gateway(
                self.config.model_copy(update={"gateway": settings, "cache": CacheSettings()})
            ) as running:
                root, sessions = running.base_url.removesuffix("/v1"), Sessions(folder)
                yield self._player(lambda task: self._run(task, root, sessions))

    async def _run(self, task: Task, root: str, sessions: Sessions) -> Trajectory:
        run = Trajectory(
            id=task.id,
            task_id=task.id,
            group=task.group,
            turns=[UserTurn(text=task.question)],
            origin=Origin(kind="command", name=""),
        )
        session, started = uuid.uuid4().hex, time.perf_counter()
        status, printed, complaint = await self._execute(task, f"{root}/sessions/{session}/v1")
        run.seconds = round(time.perf_counter() - started, 4)
        steps, outage = sessions.take(session)
        run.turns += steps
        if status == 0:
            run.output = _answer(printed)
        if outage or not steps:
            run.stopped = "error"
            run.error = outage or f"it sent nothing to its base URL, and said: {complaint}"
        elif status != 0:
            run.stopped, run.error = ("timeout", None) if status is None else ("crashed", complaint)
        elif run.output is not None:
            run.stopped = "answer"
        await in_thread(lambda: set_outcome(run, task, self.environment))
        if self._record and run.outcome in ("success", "failure"):
            async with httpx2.AsyncClient(trust_env=False) as http:
                await http.post(
                    f"{root}/feedback", json={"session": session, "outcome": run.outcome}
                )
        return run

    async def _execute(self, task: Task, url: str) -> tuple[int | None, str, str]:
        """The exit status, or None after a timeout, then stdout and the end of stderr."""
        given = dump(task.data | {"id": task.id, "question": task.question}) + "\n"
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = await asyncio.create_subprocess_exec(
                *(word.replace("{base_url}", url) for word in self._words),
                stdin=asyncio.subprocess.PIPE,
                stdout=out,
                stderr=err,
                cwd=self._folder,
                env={"OPENAI_API_KEY": "none", **os.environ, **dict.fromkeys(_URL_VARIABLES, url)},
                start_new_session=True,
            )
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.config.agent.timeout_s):
                        await process.communicate(given.encode())
            finally:
                status = process.returncode
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
            tails = []
            for file, size in ((out, 1 << 20), (err, 300)):
                file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
                tails.append(scrub(file.read().decode(errors="replace")))
        return status, tails[0], " ".join(tails[1].split()) or "nothing"


def _answer(printed: str) -> str | None:
    """The last line, or the `answer` in it if that is a JSON object."""
    line = printed.strip().rpartition("\n")[2].strip()
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        answer = json.loads(line)["answer"]
        return None if answer is None else as_text(answer).encode(errors="replace").decode()
    return line or None
