"""The estimate, from the runs of this collection that are stored, and a pilot if they are few."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from random import Random

from reactune.agent.budget import usages
from reactune.collection.runner import finished
from reactune.collection.teacher import (
    plan_collection,
    run_teacher,
    scripted,
    teacher_agent,
    teacher_name,
)
from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.formatting.rows import to_row
from reactune.llm.prices import NoPriceError, PriceList
from reactune.store.tasks import read_tasks
from reactune.workflows.estimate.ranges import predict
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.tokens import estimate as count_tokens


def estimate(config: Config, workdir: str | Path | None = None, pilot: int = 20) -> Json:
    """Predict `collect` and `train`. The pilot's runs are kept, so they are paid for once."""
    if not config.tasks.train:
        raise InputError("There is no collection to estimate. Set tasks.train.")
    work, samples = Workdir(config, workdir), config.collect.samples
    tasks = read_tasks(config.tasks.train)[: config.collect.limit]
    agent, name = teacher_agent(config, samples), teacher_name(config.teacher)
    planned = plan_collection(config, agent, name, tasks, samples)

    def stored() -> list[Trajectory]:
        return [run for key, run in finished(work.collected).items() if key in planned]

    before = stored()
    if len(before) < min(pilot, len(planned)):
        # At random, since a file of tasks is often sorted by kind.
        chosen = Random(0).sample(tasks, min(pilot, len(tasks)))
        run_teacher(config, agent, chosen, work.collected, 1)
    if not (runs := stored()):
        raise InputError(f"{work.collected} has no run under these settings. Give --pilot 20.")
    total = len(planned)
    used = [[usage for _, usage in usages(run)] for run in runs]
    result: Json = {
        "runs": total,
        "based_on": len(runs),
        "pilot_runs": len(runs) - len(before),
        "usage": "reported" if all(run.usage for run in runs) else "estimated from the text",
        "tokens": predict(
            [sum(u.prompt_tokens + u.completion_tokens for u in r) for r in used], total
        ),
        "successes": predict([run.outcome == "success" for run in runs], total),
        "usd": None,
        "seconds": None,
    }
    result["successes"]["high"] = min(result["successes"]["high"], total)
    if not scripted(config.teacher):
        load = min(config.collect.concurrency, total)
        result["seconds"] = predict([run.seconds or 0 for run in runs], total, 1 / load)
        with suppress(NoPriceError):
            prices = PriceList.of(config)
            costs = [sum(prices.teacher_usd(name, usage) for usage in run) for run in used]
            result["usd"] = predict(costs, total)
    return result | {"training": _training(config, runs, total)}


def _training(config: Config, runs: list[Trajectory], total: int) -> Json | None:
    """A shared prompt is computed once a batch at most, so it is left out."""
    sizes, name = [], config.student_dialect
    dialect = get_dialect(config.agent.dialect if name == RECORDED else name)
    for run in (run for run in runs if run.outcome != "failure"):
        with suppress(UnrepresentableError):
            row = to_row(run, dialect, config.format, {"messages": []})
            sizes.append(
                sum(5 + count_tokens(m.get("tool_calls") or m["content"]) for m in row["messages"])
            )
    if not sizes or not all(map(find_spec, ("torch", "transformers", "peft"))):
        return None
    from reactune.workflows.estimate.training import predict_training

    tokens = sum(sizes) * total / len(runs)
    return {"tokens": round(tokens), **predict_training(config.train, tokens, max(sizes))}
