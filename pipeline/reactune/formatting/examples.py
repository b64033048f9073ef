"""Writes a file of runs as chat examples, and notes the prompts that a student will know."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from reactune.config.schema import RECORDED, Config, FormatSettings
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.dialects.base import dump
from reactune.formatting.recorded import prompt_of, recorded_rows
from reactune.formatting.rows import own_prompt, to_row
from reactune.store.manifest import fingerprint, produce
from reactune.store.trajectories import read_trajectories
from reactune.tasks import question_key
from reactune.traffic.prompts import Prompt
from reactune.trajectory import Json, Trajectory
from reactune_serve.atomic import atomic_file
from reactune_serve.errors import InputError
from reactune_serve.progress import counting, note

_MAX_PROMPTS = 16


def format_runs(runs: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """Write chat JSONL as the config's `format` section says, and return the counts."""
    runs, output, config = Path(runs), Path(output), config or Config()
    dialect, settings = _dialect(runs, config), config.format
    how = {"dialect": dialect, "prompt": settings.prompt or "keep", "thoughts": settings.thoughts}
    if dialect == RECORDED and settings.thoughts != "full":
        raise InputError("Recorded replies are trained on as they are. Set format.thoughts=full.")

    def make() -> Json:
        counts, dropped = Counter(examples=0, steps=0, masked_steps=0), Counter[str]()
        prompts: dict[str, Prompt] = {}
        with atomic_file(output) as file:
            for run in counting("format", read_trajectories(runs)):
                try:
                    prompt, rows = _rows(run, dialect, settings)
                except UnrepresentableError as reason:
                    dropped[str(reason)] += 1
                    continue
                group = run.group or fingerprint(question_key(run.question))
                for row in rows:
                    file.write(dump({"version": 1, "id": run.id, "group": group} | row) + "\n")
                weights = [m["weight"] for row in rows for m in row["messages"] if "weight" in m]
                masked = len(run.steps) - sum(weights) if dialect == RECORDED else weights.count(0)
                counts.update(examples=len(rows), steps=sum(weights), masked_steps=masked)
                if len(prompts) <= _MAX_PROMPTS:
                    _merge(prompts.setdefault(prompt.key(), prompt), prompt)
                if len(prompts) > _MAX_PROMPTS and settings.prompt == "drop":
                    raise InputError(
                        f"The runs in {runs} have more than {_MAX_PROMPTS} different prompts, too "
                        "many for a student to absorb. Set format.prompt=keep."
                    )
            if not counts["examples"]:
                why = ", ".join(f"{n} {reason}" for reason, n in dropped.items()) or "it is empty"
                raise InputError(f"{runs} has no run that {dialect} can hold ({why}).")
        if len(prompts) > 1 and settings.prompt == "drop":
            note(f"format: the student will absorb {len(prompts)} different prompts.")
        # A student that has seen more prompts than can be listed is trusted with any.
        known = [p.model_dump() for p in prompts.values()] if len(prompts) <= _MAX_PROMPTS else []
        agent = how | {"speaks": prompt.dialect, "prompts": known}
        return {**counts, "dropped": dict(dropped), "agent": agent}

    return produce(output, [runs], {"stage": "format", **how}, make)


def share_one_prompt(runs: Path, config: Config) -> bool:
    dialect, keys = _dialect(runs, config), set[str]()
    dropping = config.format.model_copy(update={"prompt": "drop"})
    for run in read_trajectories(runs):
        with suppress(UnrepresentableError):
            keys.add(_rows(run, dialect, dropping)[0].key())
        if len(keys) > 1:
            break
    return len(keys) == 1


def _dialect(runs: Path, config: Config) -> str:
    if config.format.dialect:
        return config.format.dialect
    first = next(read_trajectories(runs), None)
    return RECORDED if first and first.origin.kind == "recording" else config.agent.dialect


def _rows(run: Trajectory, name: str, settings: FormatSettings) -> tuple[Prompt, list[Json]]:
    if name == RECORDED:
        prompt = prompt_of(run)
        return prompt, recorded_rows(run, prompt if settings.prompt == "drop" else None)
    dialect = get_dialect(name)
    return own_prompt(run, dialect), [to_row(run, dialect, settings)]


def _merge(known: Prompt, again: Prompt) -> None:
    """Two runs of one prompt may each show only part of its tools and of their style."""
    names = {tool.name for tool in known.specs}
    known.specs = [*known.specs, *(tool for tool in again.specs if tool.name not in names)]
    if known.inputs == "object":
        known.inputs = again.inputs
