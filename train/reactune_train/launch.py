"""Starts a training job in a process of its own, so that its memory is free again for serving."""

import hashlib
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from reactune_serve.base.atomic import restore, write_text
from reactune_serve.base.errors import InputError, ReactuneError, require_extra
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.base.supervise import KILLED_STATUS, supervised
from reactune_serve.engines.server import claim_port
from reactune_serve.engines.vllm import check_adapter
from reactune_serve.model.folder import MANIFEST, ModelFolder
from reactune_serve.model.manifest import AgentProfile, Manifest, Recipe
from reactune_train.job import Job
from reactune_train.settings import CUT, TOO_LONG, TrainSettings
from reactune_train.worker import ERROR_FILE, INPUT_ERROR_FILE

_DEFAULT_ENVIRONMENT = {
    # Activations are freed and allocated at every step. Huge pages spare most of the page faults.
    "THP_MEM_ALLOC_ENABLE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_SETTINGS_OUTSIDE_RECIPE = {
    "pack_tokens",
    "gradient_checkpointing",
    "report_to",
    "start_from",
    "candidates",
}
"""These do not change the weights. For `start_from`, the recipe has the hash of its weights."""
_INHERITED_SETTINGS = ("model", "chat_template", "rank", "alpha", "target_modules")
"""An adapter that is trained further keeps these."""
_FORMER_RUN_TOKENS = 4096
"""The default of `train.max_run_tokens` for models whose manifest has no `longest_tokens`."""
_STDERR = 2


def check_recipe(settings: TrainSettings) -> None:
    """Fail now on settings that would otherwise fail after hours of collecting or training."""
    require_extra("train", "torch", "transformers", "peft", "trl", "datasets")
    named_modules: list[str] = []
    if settings.target_modules != "all-linear":
        named_modules = settings.target_modules
    check_adapter(settings.rank, named_modules)
    if settings.candidates and settings.start_from:
        raise InputError("train.start_from already decides the base. Unset train.candidates.")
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
    replaces_parent: bool = False,
) -> ModelFolder:
    """Write a model folder to `output`. A finished job is skipped, and a killed one is resumed.

    `replaces_parent` says that the new model replaces the one in `settings.start_from`. It then
    counts as up to date for the recipe that the first model in that line was trained with.
    """
    parent = None
    if settings.start_from:
        parent = ModelFolder.open(settings.start_from)
        if parent.path.resolve() == output.resolve():
            raise InputError(
                f"train.start_from is also the output, {output}. Choose another output."
            )
        settings = _inherit_settings(parent, settings)
    check_recipe(settings)
    recipe = _build_recipe(examples, settings)
    if parent:
        recipe.parent = parent.manifest.weights_hash
        recipe.root = parent.manifest.root if replaces_parent else None
    job = Job(
        examples=examples, output=output.absolute(), settings=settings, agent=agent, recipe=recipe
    )
    with exclusive(output):
        restore(output)
        return _train_unless_done(job)


def _train_unless_done(job: Job) -> ModelFolder:
    output = job.output
    if (output / MANIFEST).exists():
        folder = ModelFolder.open(output)
        manifest = folder.manifest
        # Grounding does not shape the weights, so new rules need no new training.
        agent = manifest.agent.model_copy(update={"grounding": job.agent.grounding})
        if _was_trained_with(manifest, job.recipe) and agent == job.agent:
            note(f"{output} is up to date.")
            if agent != manifest.agent:
                manifest.agent = agent
                write_text(output / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
            if job.settings.max_run_tokens is None and _keeps_former_limit(manifest):
                note(
                    f"Its runs were limited to {_FORMER_RUN_TOKENS:,} tokens. To train on them "
                    "whole, delete it and run again."
                )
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


def _was_trained_with(manifest: Manifest, recipe: Recipe) -> bool:
    """Return whether a model, or the first model in its line, has this recipe.

    A limit on a run's tokens equals no limit if no run reached it, or if it was only a default.
    One pass equals no `train.epochs` for a model from the time when that was the default.
    """
    if manifest.training.epochs is None and recipe.settings["epochs"] is None:
        recipe = recipe.model_copy(update={"settings": recipe.settings | {"epochs": 1}})
    for stored in (manifest.recipe, manifest.root):
        was_default = stored.settings.get("max_run_tokens") == _FORMER_RUN_TOKENS and (
            manifest.training.longest_tokens is None or stored is manifest.recipe.root
        )
        unlimited = stored.model_copy(
            update={"settings": stored.settings | {"max_run_tokens": None}}
        )
        if recipe == stored or (recipe == unlimited and (was_default or not _lost_runs(manifest))):
            return True
    return False


def _lost_runs(manifest: Manifest) -> bool:
    """Return whether a run was cut or dropped because of its length."""
    training = manifest.training
    return bool(training.cut or training.dropped.keys() & {CUT, TOO_LONG})


def _keeps_former_limit(manifest: Manifest) -> bool:
    return manifest.training.longest_tokens is None and _lost_runs(manifest)


def _inherit_settings(parent: ModelFolder, settings: TrainSettings) -> TrainSettings:
    parent_settings = parent.manifest.recipe.settings
    return settings.model_copy(update={key: parent_settings[key] for key in _INHERITED_SETTINGS})


def _build_recipe(examples: Path, settings: TrainSettings) -> Recipe:
    """Collect all that decides the weights: the settings, and the hashes of the input files."""
    hashes = {"examples": _hash_file(examples)}
    if settings.general_data:
        hashes["general_data"] = _hash_file(settings.general_data)
    if settings.chat_template and Path(settings.chat_template).is_file():
        hashes["chat_template"] = _hash_file(Path(settings.chat_template))
    for weights in sorted(Path(settings.model).glob("*.safetensors")):
        hashes[f"model/{weights.name}"] = _hash_file(weights)
    return Recipe(
        data=hashes, settings=settings.model_dump(mode="json", exclude=_SETTINGS_OUTSIDE_RECIPE)
    )


def _hash_file(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Write examples with: reactune format")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _run(job_file: Path, processes: int) -> None:
    """Run the job in new processes, and raise the error that they report, if any."""
    command = _worker_command(job_file, processes)
    with supervised(command, _STDERR, _worker_environment(processes)) as process:
        status = process.wait()
    for name, error_type in ((INPUT_ERROR_FILE, InputError), (ERROR_FILE, ReactuneError)):
        error_file = job_file.with_name(name)
        if error_file.exists():
            raise error_type(error_file.read_text(encoding="utf-8"))
    if status:
        message = f"Training stopped with status {status}."
        if status == KILLED_STATUS:
            message += " If memory ran out, lower train.pack_tokens and train.max_run_tokens."
        raise ReactuneError(f"{message} Run again to resume it.")


def _worker_command(job_file: Path, processes: int) -> list[str]:
    command = [sys.executable]
    if processes > 1:
        port = claim_port("127.0.0.1", 0)
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [*command, "-m", "reactune_train.worker", str(job_file)]


def _worker_environment(processes: int) -> dict[str, str]:
    env = {name: os.environ.get(name, default) for name, default in _DEFAULT_ENVIRONMENT.items()}
    if processes == 1:
        # The trainer refuses a single process that sees several GPUs.
        visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
        env["CUDA_VISIBLE_DEVICES"] = visible_gpus[0]
    elif sys.platform == "linux":
        env["GLOO_SOCKET_IFNAME"] = "lo"  # The ranks talk over loopback only.
    return env
