"""The estimate stage: predicts from a collection's stored runs, after a pilot if they are few."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from random import Random

from reactune.agent.budget import step_usages
from reactune.collection.runner import read_finished
from reactune.collection.teacher import (
    plan_collection,
    run_teacher,
    teacher_agent,
    teacher_name,
    uses_reference,
)
from reactune.config.data import RECORDED, FormatSettings
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.formatting.rows import to_row
from reactune.llm.prices import NoPriceError, PriceList
from reactune.store.tasks import read_tasks
from reactune.workflows.estimate.ranges import predict, predict_count
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.tokens import estimate_tokens as count_tokens

_TEMPLATE_TOKENS_PER_MESSAGE = 5
_TRAINING_PACKAGES = ("torch", "transformers", "peft")


def estimate(config: Config, workdir: str | Path | None = None, pilot: int = 20) -> Json:
    """Predict what `collect` and `train` will take.

    If fewer than `pilot` runs are stored, the teacher first runs that many tasks. Those runs are
    kept for the collection, so they are paid for only once.
    """
    if not config.tasks.train:
        raise InputError("There is no collection to estimate. Set tasks.train.")
    work = Workdir(config, workdir)
    samples = config.collect.samples
    tasks = read_tasks(config.tasks.train, config.tasks.fields)[: config.collect.limit]
    agent, teacher = teacher_agent(config, samples), teacher_name(config.teacher)
    planned = plan_collection(config, agent, teacher, tasks, samples)
    total = len(planned)

    def read_stored_runs() -> list[Trajectory]:
        return [run for key, run in read_finished(work.collected).items() if key in planned]

    stored_before = len(read_stored_runs())
    if stored_before < min(pilot, total):
        # At random, because a file of tasks is often sorted by kind.
        pilot_tasks = Random(0).sample(tasks, min(pilot, len(tasks)))
        run_teacher(config, agent, pilot_tasks, work.collected, 1)
    runs = read_stored_runs()
    if not runs:
        raise InputError(f"{work.collected} has no run under these settings. Give --pilot 20.")

    usd = seconds = None
    if not uses_reference(config.teacher):
        concurrency = min(config.collect.concurrency, total)
        seconds = predict([run.seconds or 0 for run in runs], total, scale=1 / concurrency)
        with suppress(NoPriceError):
            prices = PriceList.from_config(config)
            usd = predict([_price_run(run, prices, teacher) for run in runs], total)
    return {
        "runs": total,
        "based_on": len(runs),
        "pilot_runs": len(runs) - stored_before,
        "usage": "reported" if all(run.usage for run in runs) else "estimated from the text",
        "tokens": predict([_count_teacher_tokens(run) for run in runs], total),
        "successes": predict_count([run.outcome == "success" for run in runs], total),
        "usd": usd,
        "seconds": seconds,
        "training": _estimate_training(config, runs, total),
    }


def _count_teacher_tokens(run: Trajectory) -> int:
    return sum(usage.prompt_tokens + usage.completion_tokens for _, usage in step_usages(run))


def _price_run(run: Trajectory, prices: PriceList, teacher: str) -> float:
    return sum(prices.teacher_usd(teacher, usage) for _, usage in step_usages(run))


def _estimate_training(config: Config, runs: list[Trajectory], total: int) -> Json | None:
    """Predict the training. Returns None without a usable run, or without the train extra."""
    dialect_name = config.student_dialect
    if dialect_name == RECORDED:
        dialect_name = config.agent.dialect
    sizes = _count_example_tokens(runs, dialect_name, config.format)
    if not sizes or not all(find_spec(package) for package in _TRAINING_PACKAGES):
        return None
    from reactune.workflows.estimate.training import predict_training  # It imports torch.

    tokens = sum(sizes) * total / len(runs)
    prediction = predict_training(config.train, len(sizes) * total / len(runs), tokens, max(sizes))
    return {"tokens": round(tokens), **prediction}


def _count_example_tokens(
    runs: list[Trajectory], dialect_name: str, settings: FormatSettings
) -> list[int]:
    """Return the tokens in the training example of each run that can give one.

    The shared prompt is left out, because training computes it at most once a batch.
    """
    dialect = get_dialect(dialect_name)
    sizes = []
    for run in runs:
        if run.outcome == "failure":
            continue
        with suppress(UnrepresentableError):
            row = to_row(run, dialect, settings, {"messages": []})
            sizes.append(sum(_count_message_tokens(message) for message in row["messages"]))
    return sizes


def _count_message_tokens(message: Json) -> int:
    body = message.get("tool_calls") or message["content"]
    return _TEMPLATE_TOKENS_PER_MESSAGE + count_tokens(body)
