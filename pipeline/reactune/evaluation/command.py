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
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import httpx2

from reactune.agent.outcomes import set_outcome
from reactune.collection.runner import Sample
from reactune.config.agent import CacheSettings
from reactune.config.schema import Config
from reactune.core.json_values import as_text, dump, fingerprint
from reactune.core.trajectory import Origin, Trajectory
from reactune.evaluation.arms import Arm, can_ask_teacher
from reactune.evaluation.evaluator import Player
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.sessions import SessionReader
from reactune.serving.gateway import start_gateway
from reactune.store.manifest import file_hash
from reactune.store.tasks import Task
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.secrets import scrub
from reactune_serve.engines.server import Server
from reactune_serve.gateway.settings import GatewaySettings

_URL_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "REACTUNE_BASE_URL")
_ROOT_URL_VARIABLES = ("ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT")
"""The clients that read these add the rest of the path themselves."""
_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY")
_TOKEN_VARIABLES = {
    "ANTHROPIC_AUTH_TOKEN": "ANTHROPIC_API_KEY",
    "AZURE_OPENAI_AD_TOKEN": "AZURE_OPENAI_API_KEY",
}
_STUDENT_SETTINGS = {"student_temperature", "student_max_tokens", "any_prompt"}
_UNSET_VARIABLE = "REACTUNE_NO_SUCH_KEY"
_MAX_FILE_NAME_BYTES = 255
_STDOUT_TAIL_BYTES = 1 << 20
_STDERR_TAIL_BYTES = 300


@dataclass(frozen=True)
class _ProcessResult:
    """How the command ended, and the end of what it printed."""

    exit_status: int | None
    """None after a timeout."""
    stdout: str
    stderr: str


class CommandTasks(LiveTasks):
    """The `command` mode of evaluation: `eval.command` runs each task behind a private gateway.

    If `record` names a folder, the traffic is kept there with its outcomes, to be trained on.
    """

    mode = "command"

    def __init__(
        self, config: Config, tasks: Sequence[Task], samples: int = 1, record: Path | None = None
    ) -> None:
        super().__init__(config, tasks, samples)
        source = config.source("eval.command")
        self._record = record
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

    def plan(self, arm: Arm, setup: str) -> dict[str, Sample]:
        """Return the jobs by id. The ids change with the command and with any file it names."""
        student_settings = {}
        if arm.model:
            student_settings = self.config.gateway.model_dump(include=_STUDENT_SETTINGS)
        command_setup = [setup, self._words, self._hash_named_files(), student_settings]
        return {
            fingerprint([command_setup, *task.inputs, sample]): (task, sample)
            for sample in range(self.samples)
            for task in self.tasks
        }

    def _hash_named_files(self) -> list[str]:
        # Asking the file system about a name that is too long raises an error.
        names = [word for word in self._words if len(os.fsencode(word)) < _MAX_FILE_NAME_BYTES]
        paths = [self._folder / name for name in names]
        return [file_hash(path) for path in paths if path.is_file()]

    @asynccontextmanager
    async def open_player(self, arm: Arm, server: Server | None) -> AsyncIterator[Player]:
        """Start a private gateway for the arm, and yield the function that runs one task."""
        with tempfile.TemporaryDirectory() as scratch:
            recording = self._record or Path(scratch)
            settings = self._gateway_settings(arm, server, recording)
            config = self.config.model_copy(update={"gateway": settings, "cache": CacheSettings()})
            with start_gateway(config) as running:
                root_url = running.base_url.removesuffix("/v1")
                sessions = SessionReader(recording)
                yield self.make_player(lambda task: self._run_task(task, root_url, sessions))

    def _gateway_settings(
        self, arm: Arm, server: Server | None, recording: Path
    ) -> GatewaySettings:
        changes: dict[str, object] = {
            "mode": "teacher",
            "models": [],
            "replicas": [],
            "host": "127.0.0.1",
            "port": 0,
            "keys_env": _UNSET_VARIABLE,  # The private gateway asks for no key.
            "verify": False,
            "record": recording,
            "recording": True,
        }
        if arm.folder:
            changes["models"] = [arm.folder.path]
        if server:
            changes |= {"mode": "student", "replicas": [server.base_url]}
        if arm.cascade:
            return arm.cascade.model_copy(update=changes | {"mode": "cascade"})
        # No teacher can take over from a slow student, so only the run's own limit applies.
        changes["student_timeout_s"] = self.config.agent.timeout_s
        return self.config.gateway.model_copy(update=changes)

    async def _run_task(self, task: Task, root_url: str, sessions: SessionReader) -> Trajectory:
        run = Trajectory(
            id=task.id,
            task_id=task.id,
            group=task.group,
            turns=[task.first_turn()],
            origin=Origin(kind="command", name=""),
        )
        session = uuid.uuid4().hex
        started = time.perf_counter()
        result = await self._execute(task, f"{root_url}/sessions/{session}")
        run.seconds = round(time.perf_counter() - started, 4)
        steps, outage = sessions.take(session)
        run.turns += steps
        _record_ending(run, result, outage)
        await in_thread(lambda: set_outcome(run, task, self.environment))
        if self._record and run.outcome in ("success", "failure"):
            feedback = {"session": session, "outcome": run.outcome}
            async with httpx2.AsyncClient(trust_env=False) as http:
                await http.post(f"{root_url}/feedback", json=feedback)
        return run

    async def _execute(self, task: Task, session_url: str) -> _ProcessResult:
        """Run the command on one task. Afterwards, kill whatever it has left running."""
        fields = task.data | {"id": task.id, "question": task.question}
        if task.history:
            fields["history"] = task.history
        task_line = dump(fields) + "\n"
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = await asyncio.create_subprocess_exec(
                *(word.replace("{base_url}", f"{session_url}/v1") for word in self._words),
                stdin=asyncio.subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=self._folder,
                env=_make_environment(session_url),
                start_new_session=True,
            )
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.config.agent.timeout_s):
                        await process.communicate(task_line.encode())
            finally:
                exit_status = process.returncode
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
            return _ProcessResult(
                exit_status,
                stdout=_read_tail(stdout, _STDOUT_TAIL_BYTES),
                stderr=_read_tail(stderr, _STDERR_TAIL_BYTES),
            )


def _make_environment(session_url: str) -> dict[str, str]:
    """Return the command's variables. They lead the client of each provider to the gateway."""
    keys = dict.fromkeys(_KEY_VARIABLES, "none")  # A client does not start without a key.
    for token_variable, key_variable in _TOKEN_VARIABLES.items():
        if token_variable in os.environ:
            del keys[key_variable]  # A client could send the dummy beside the real token.
    urls = dict.fromkeys(_URL_VARIABLES, f"{session_url}/v1")
    return keys | dict(os.environ) | urls | dict.fromkeys(_ROOT_URL_VARIABLES, session_url)


def _read_tail(file: IO[bytes], size: int) -> str:
    """Return the last `size` bytes of a file as text, with secrets removed."""
    length = file.seek(0, os.SEEK_END)
    file.seek(max(length - size, 0))
    return scrub(file.read().decode(errors="replace"))


def _record_ending(run: Trajectory, result: _ProcessResult, outage: str | None) -> None:
    """Set the run's output, the reason why it stopped, and its error."""
    if result.exit_status == 0:
        run.output = _parse_answer(result.stdout)
    stderr = " ".join(result.stderr.split()) or "nothing"
    if outage:
        run.stopped, run.error = "error", outage
    elif not run.steps:
        run.stopped, run.error = "error", f"it sent nothing to its base URL, and said: {stderr}"
    elif result.exit_status is None:
        run.stopped = "timeout"
    elif result.exit_status != 0:
        run.stopped, run.error = "crashed", stderr
    elif run.output is not None:
        run.stopped = "answer"


def _parse_answer(stdout: str) -> str | None:
    """Return the last line, or its `answer` if the line is a JSON object that has one."""
    line = stdout.strip().rpartition("\n")[2].strip()
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        answer = json.loads(line)["answer"]
        if answer is None:
            return None
        # JSON can hold a lone surrogate, which could not be stored as UTF-8.
        return as_text(answer).encode(errors="replace").decode()
    return line or None
