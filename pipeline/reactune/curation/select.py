"""Passes a file of runs through the filters."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reactune.config.schema import Config
from reactune.curation import filters
from reactune.dialects.base import dump
from reactune.store.manifest import fingerprint, produce
from reactune.store.trajectories import read_trajectories
from reactune.tasks import Task, read_tasks
from reactune.trajectory import Json
from reactune_serve.atomic import atomic_file
from reactune_serve.errors import InputError
from reactune_serve.progress import counting


def curate(
    runs: str | Path,
    output: str | Path,
    config: Config | None = None,
    held_out: Sequence[Task] = (),
) -> Json:
    """Write the runs that pass every filter to `output`, and return the counts.

    No run that is kept shares a question or group with the config's dev and test tasks or with
    `held_out`. `OUTPUT.rejects.jsonl` gives the id of each other run with its reason.
    """
    runs, output, config = Path(runs), Path(output), config or Config()
    settings = config.curate
    files = [path for path in (config.tasks.dev, config.tasks.test) if path]
    held_out = [*held_out, *(task for path in files for task in read_tasks(path))]

    def make() -> Json:
        checks = [
            filters.outcome(settings.keep_unverified),
            filters.malformed,
            *([] if settings.keep_ambiguous else [filters.ambiguous]),
            filters.overlap(held_out),
            filters.duplicate(),
        ]
        dropped, sources = Counter[str](), Counter[str]()
        rejects_path = output.with_name(f"{output.name}.rejects.jsonl")
        with atomic_file(output) as kept, atomic_file(rejects_path) as rejects:
            for run in counting("curate", read_trajectories(runs)):
                reason = next(filter(None, (check(run) for check in checks)), None)
                if not reason and sources.total() == settings.max_runs:
                    reason = "over_max_runs"
                if reason:
                    dropped[reason] += 1
                    rejects.write(dump({"version": 1, "id": run.id, "reason": reason}) + "\n")
                else:
                    sources[run.origin.name] += 1
                    kept.write(run.to_line() + "\n")
            if not sources:
                raise InputError(_nothing_left(runs, dropped))
        return {"kept": sources.total(), "dropped": dict(dropped), "sources": dict(sources)}

    guarded = fingerprint([(task.question, task.group) for task in held_out])
    return produce(output, [runs], {"stage": "curate", "held_out": guarded, **dict(settings)}, make)


def _nothing_left(runs: Path, dropped: Counter[str]) -> str:
    if not dropped:
        return f"{runs} holds no runs. Collect or import some first."
    counts = ", ".join(f"{count} {reason}" for reason, count in dropped.most_common())
    fixes = {
        "unverified": "Give the tasks answers, label the runs with `reactune label`, or set "
        "curate.keep_unverified=true.",
        "ambiguous": "Send the X-Reactune-Session header, or set curate.keep_ambiguous=true.",
        "test_overlap": "Use training tasks that are not among the dev and test tasks.",
    }
    fix = fixes.get(dropped.most_common(1)[0][0], "Check the checker, the tools and the teacher.")
    return (
        f"{runs} has no successful run to train on ({counts}). {fix} "
        f"Every run is still there; read them with: reactune show {runs}"
    )
