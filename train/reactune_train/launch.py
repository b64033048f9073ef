"""Starts a training job in a process of its own, which gives its memory back before serving."""

import hashlib
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from reactune_serve.base.atomic import restore
from reactune_serve.base.errors import InputError, ReactuneError, require_extra
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.base.supervise import supervised
from reactune_serve.engines.server import claim_port
from reactune_serve.engines.vllm import check_adapter
from reactune_serve.model.folder import MANIFEST, ModelFolder
from reactune_serve.model.manifest import AgentProfile, Recipe
from reactune_train.job import Job
from reactune_train.settings import TrainSettings
from reactune_train.worker import ERROR_FILE

# Huge pages spare the page faults of activations, which are freed and allocated at every step.
_ENVIRONMENT = {"THP_MEM_ALLOC_ENABLE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_NO_EFFECT_ON_WEIGHTS = {"pack_tokens", "gradient_checkpointing", "report_to", "start_from"}
_OF_THE_ADAPTER = ("model", "chat_template", "rank", "alpha", "target_modules")


def check_recipe(settings: TrainSettings) -> None:
    """Fail now on what would otherwise fail after hours of collecting or training."""
    require_extra("train", "torch", "transformers", "peft", "trl", "datasets")
    targets = settings.target_modules
    check_adapter(settings.rank, () if targets == "all-linear" else targets)
    if settings.batch_runs % settings.processes:
        raise InputError("Make train.batch_runs a multiple of train.processes.")
    for tool in settings.report_to:
        if not find_spec(tool):
            raise InputError(f"train.report_to names {tool}. Run: pip install {tool}")


def train(
    examples: Path,
    output: Path,
    settings: TrainSettings,
    agent: AgentProfile,
    *,
    succeeds: bool = False,
) -> ModelFolder:
    """Write a model folder to `output`. A finished job is skipped, and a killed one resumed.

    A model that `succeeds` the one that it starts from is as up to date as that one was.
    """
    parent = ModelFolder.open(settings.start_from) if settings.start_from else None
    if parent and parent.path.resolve() == output.resolve():
        raise InputError(f"train.start_from is also the output, {output}. Choose another output.")
    if parent:
        settings = _continuing(parent, settings)
    check_recipe(settings)
    recipe = _recipe(examples, settings)
    if parent:
        recipe.parent = parent.manifest.weights_hash
        recipe.root = parent.manifest.root if succeeds else None
    job = Job(
        examples=examples, output=output.absolute(), settings=settings, agent=agent, recipe=recipe
    )
    with exclusive(output):
        restore(output)
        return _unless_done(job)


def _unless_done(job: Job) -> ModelFolder:
    output = job.output
    if (output / MANIFEST).exists():
        folder = ModelFolder.open(output)
        stored = folder.manifest
        if job.recipe in (stored.recipe, stored.root) and stored.agent == job.agent:
            note(f"{output} is up to date.")
            return folder
    elif output.is_file() or (output.exists() and any(output.iterdir())):
        raise InputError(f"{output} holds something other than a model. Choose another output.")
    elif output.is_mount():
        raise InputError(f"{output} is a mount point. Choose a folder inside it.")
    with tempfile.TemporaryDirectory() as scratch:
        job_file = Path(scratch) / "job.json"
        job_file.write_text(job.model_dump_json(), encoding="utf-8")
        _run(job_file, job.settings.processes)
    shutil.rmtree(job.checkpoints.parent, ignore_errors=True)
    return ModelFolder.open(output)


def _continuing(parent: ModelFolder, settings: TrainSettings) -> TrainSettings:
    theirs = parent.manifest.recipe.settings
    return settings.model_copy(update={key: theirs[key] for key in _OF_THE_ADAPTER})


def _recipe(examples: Path, settings: TrainSettings) -> Recipe:
    def digest(path: Path) -> str:
        if not path.is_file():
            raise InputError(f"{path} does not exist. Write examples with: reactune format")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    data = {"examples": digest(examples)}
    if settings.general_data:
        data["general_data"] = digest(settings.general_data)
    if settings.chat_template and Path(settings.chat_template).is_file():
        data["chat_template"] = digest(Path(settings.chat_template))
    weights = sorted(Path(settings.model).glob("*.safetensors"))
    data |= {f"model/{path.name}": digest(path) for path in weights}
    return Recipe(
        data=data, settings=settings.model_dump(mode="json", exclude=_NO_EFFECT_ON_WEIGHTS)
    )


def _run(job_file: Path, processes: int) -> None:
    command = [sys.executable, "-m"]
    env = {key: os.environ.get(key, value) for key, value in _ENVIRONMENT.items()}
    if processes > 1:
        command += ["torch.distributed.run", f"--nproc-per-node={processes}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={claim_port('127.0.0.1', 0)}", "-m"]
        if sys.platform == "linux":
            env["GLOO_SOCKET_IFNAME"] = "lo"
    else:  # The trainer refuses one process that sees several cards.
        env["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    with supervised([*command, "reactune_train.worker", str(job_file)], 2, env) as process:
        status = process.wait()
    for name, kind in ((f"input-{ERROR_FILE}", InputError), (ERROR_FILE, ReactuneError)):
        if job_file.with_name(name).exists():
            raise kind(job_file.with_name(name).read_text(encoding="utf-8"))
    if status:
        memory = " If memory ran out, lower train.pack_tokens." if status == 137 else ""
        raise ReactuneError(
            f"Training stopped with status {status}.{memory} Run again to resume it."
        )
