"""Writes a file of runs as chat examples, and lists the prompts that a student will know."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from reactune.config.data import RECORDED, FormatSettings
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.formatting.batches import MAX_PROMPTS, FormatResult, Formatter, Rewrite
from reactune.parallel import map_batches
from reactune.prompts.prompt import Prompt
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.manifest import run_if_stale
from reactune.store.records import read_entries
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note, with_progress
from reactune_serve.model.manifest import AgentProfile


def format_runs(runs: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """Write chat JSONL as the config's `format` section says, and return the counts."""
    runs, output, config = Path(runs), Path(output), config or Config()
    settings = _resolve_options(runs, config.format, config.agent.dialect) | {
        "stage": "format",
        "redact": fingerprint(config.redact.model_dump()),
    }
    return run_if_stale(output, [runs], settings, lambda: write_examples(runs, output, config))


def write_examples(
    runs: Path, output: Path, config: Config, rewrite: Rewrite | None = None
) -> Json:
    """Write the examples, even if `output` is up to date. Return the counts and the agent."""
    options = _resolve_options(runs, config.format, config.agent.dialect)
    drops_prompt = options["prompt"] == "drop"
    total = FormatResult(counts=Counter(examples=0, steps=0, masked_steps=0))
    with atomic_file(output) as file:
        batches = _format_batches(runs, config, rewrite)
        for batch in with_progress("format", batches, lambda batch: len(batch.lines)):
            file.writelines(batch.lines)
            total.counts.update(batch.counts)
            total.dropped.update(batch.dropped)
            for prompt in batch.prompts.values():
                total.add_prompt(prompt)
            if drops_prompt and len(total.prompts) > MAX_PROMPTS:
                raise InputError(
                    f"The runs in {runs} have more than {MAX_PROMPTS} different prompts, too "
                    "many for a student to absorb. Set format.prompt=keep."
                )
        if not total.counts["examples"]:
            reasons = ", ".join(f"{count} {reason}" for reason, count in total.dropped.items())
            raise InputError(
                f"{runs} has no run that {options['dialect']} can hold "
                f"({reasons or 'it is empty'})."
            )
    prompts = list(total.prompts.values())
    if drops_prompt and len(prompts) > 1:
        note(f"format: the student will absorb {len(prompts)} different prompts.")
    agent = _agent_profile(options, prompts)
    return {**total.counts, "dropped": dict(total.dropped), "agent": agent.model_dump()}


def share_one_prompt(runs: Path, config: Config) -> bool:
    """Return whether all runs that can be formatted have the same static prompt."""
    settings = config.format.model_copy(update={"prompt": "drop"})
    prompt_keys: set[str] = set()
    for batch in _format_batches(runs, config.model_copy(update={"format": settings}), None):
        prompt_keys |= batch.prompts.keys()
        if len(prompt_keys) > 1:
            break
    return len(prompt_keys) == 1


def _format_batches(runs: Path, config: Config, rewrite: Rewrite | None) -> Iterator[FormatResult]:
    redactor = Redactor.from_settings(config.redact).keeping_values_in(config.agent.instructions)
    dialect = _resolve_options(runs, config.format, config.agent.dialect)["dialect"]
    formatter = Formatter(runs, dialect, config.format, redactor, rewrite)
    return map_batches(formatter, read_entries(runs), Entry.size, config.data)


def _resolve_options(runs: Path, settings: FormatSettings, agent_dialect: str) -> Json:
    """Return the `dialect`, `prompt` and `thoughts` settings, with defaults for unset ones."""
    default_dialect = agent_dialect
    first_run = next(read_trajectories(runs), None)
    if first_run and first_run.origin.kind == "recording":
        default_dialect = RECORDED
    dialect = settings.dialect or default_dialect
    if dialect == RECORDED and settings.thoughts != "full":
        raise InputError("Recorded replies are trained on as they are. Set format.thoughts=full.")
    return {"dialect": dialect, "prompt": settings.prompt or "keep", "thoughts": settings.thoughts}


def _agent_profile(options: Json, prompts: list[Prompt]) -> AgentProfile:
    # With too many prompts to list, none is listed. The student is then trusted with any prompt.
    known_prompts = []
    if len(prompts) <= MAX_PROMPTS:
        known_prompts = [prompt.model_dump() for prompt in prompts]
    fields = options | {"speaks": prompts[-1].dialect, "prompts": known_prompts}
    return AgentProfile.model_validate(fields)
