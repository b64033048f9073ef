"""Writes a file of runs as chat examples, and notes the prompts that a student will know."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.formatting.batches import MAX_PROMPTS, Formatted, Formatter, Rewrite
from reactune.parallel import map_batches
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.manifest import run_if_stale
from reactune.store.records import read_entries
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import counting, note
from reactune_serve.model.manifest import AgentProfile


def format_runs(runs: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """Write chat JSONL as the config's `format` section says, and return the counts."""
    runs, output, config = Path(runs), Path(output), config or Config()
    how = _how(runs, config) | {
        "stage": "format",
        "redact": fingerprint(config.redact.model_dump()),
    }
    return run_if_stale(output, [runs], how, lambda: write_examples(runs, output, config))


def write_examples(
    runs: Path, output: Path, config: Config, rewrite: Rewrite | None = None
) -> Json:
    how, total = _how(runs, config), Formatted(counts=Counter(examples=0, steps=0, masked_steps=0))
    with atomic_file(output) as file:
        for part in counting("format", _parts(runs, config, rewrite), lambda part: len(part.lines)):
            file.writelines(part.lines)
            total.counts.update(part.counts)
            total.dropped.update(part.dropped)
            for prompt in part.prompts.values():
                total.note_prompt(prompt)
            if len(total.prompts) > MAX_PROMPTS and how["prompt"] == "drop":
                raise InputError(
                    f"The runs in {runs} have more than {MAX_PROMPTS} different prompts, too "
                    "many for a student to absorb. Set format.prompt=keep."
                )
        if not total.counts["examples"]:
            why = ", ".join(f"{n} {reason}" for reason, n in total.dropped.items()) or "it is empty"
            raise InputError(f"{runs} has no run that {how['dialect']} can hold ({why}).")
    prompts = list(total.prompts.values())
    if len(prompts) > 1 and how["prompt"] == "drop":
        note(f"format: the student will absorb {len(prompts)} different prompts.")
    # A student that has seen more prompts than can be listed is trusted with any.
    known = [prompt.model_dump() for prompt in prompts] if len(prompts) <= MAX_PROMPTS else []
    agent = AgentProfile.model_validate(how | {"speaks": prompts[-1].dialect, "prompts": known})
    return {**total.counts, "dropped": dict(total.dropped), "agent": agent.model_dump()}


def share_one_prompt(runs: Path, config: Config) -> bool:
    dropping = config.format.model_copy(update={"prompt": "drop"})
    keys = set[str]()
    for part in _parts(runs, config.model_copy(update={"format": dropping}), None):
        keys |= part.prompts.keys()
        if len(keys) > 1:
            break
    return len(keys) == 1


def _parts(runs: Path, config: Config, rewrite: Rewrite | None) -> Iterator[Formatted]:
    redactor = Redactor.of(config.redact).keeping(config.agent.instructions)
    work = Formatter(runs, _how(runs, config)["dialect"], config.format, redactor, rewrite)
    return map_batches(work, read_entries(runs), Entry.size, config.data)


def _how(runs: Path, config: Config) -> Json:
    settings, first = config.format, next(read_trajectories(runs), None)
    usual = RECORDED if first and first.origin.kind == "recording" else config.agent.dialect
    dialect = settings.dialect or usual
    if dialect == RECORDED and settings.thoughts != "full":
        raise InputError("Recorded replies are trained on as they are. Set format.thoughts=full.")
    return {"dialect": dialect, "prompt": settings.prompt or "keep", "thoughts": settings.thoughts}
