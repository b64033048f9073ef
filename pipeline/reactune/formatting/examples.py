"""Writes a file of runs as chat examples, and lists the call types that a student will know."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reactune.config.data import RECORDED, FormatSettings
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.formatting.batches import FormatResult, Formatter, Rewrite
from reactune.formatting.call_types import example_redactor, find_call_types, redacted_sample
from reactune.formatting.grounding import find_grounding
from reactune.parallel import map_batches
from reactune.prompts.learning import MAX_CALL_TYPES
from reactune.prompts.prompt import Prompt
from reactune.prompts.student_view import UNKNOWN_CALL_TYPE, StudentView
from reactune.store.entries import Entry
from reactune.store.manifest import run_if_stale
from reactune.store.records import read_entries
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note, with_progress
from reactune_serve.model.manifest import AgentProfile, StoredPrompt


def format_runs(runs: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """Write chat JSONL as the config's `format` section says, and return the counts."""
    return format_with(Path(runs), Path(output), config or Config(), None)


def format_with(
    runs: Path, output: Path, config: Config, call_types: Sequence[StoredPrompt] | None
) -> Json:
    """Do what `format_runs` does, with these call types if they are already known."""
    settings = resolve_options(runs, config.format, config.agent.dialect) | {
        "stage": "format",
        "redact": fingerprint(config.redact.model_dump()),
        "terse": config.format.is_terse,
    }
    if call_types is not None:
        settings["call_types"] = fingerprint([prompt.model_dump() for prompt in call_types])
    elif settings["dialect"] == RECORDED or config.format.results != "all":
        settings["results"] = config.format.results
    inputs = [runs]
    if config.format.call_types:
        inputs.append(config.format.call_types)
    return run_if_stale(
        output, inputs, settings, lambda: write_examples(runs, output, config, None, call_types)
    )


def write_examples(
    runs: Path,
    output: Path,
    config: Config,
    rewrite: Rewrite | None = None,
    call_types: Sequence[StoredPrompt] | None = None,
) -> Json:
    """Write the examples, even if `output` is up to date. Return the counts and the agent."""
    options = resolve_options(runs, config.format, config.agent.dialect)
    dialect = options["dialect"]
    if config.format.terse and not config.format.is_terse:
        note("format: the student keeps its prompt, so format.terse does not apply.")
    if call_types is None:
        call_types = find_call_types(runs, dialect, config)
    view = StudentView(call_types, absorbs=options["prompt"] == "drop")
    formatter = Formatter(runs, dialect, config.format, view, example_redactor(config), rewrite)
    total = FormatResult(counts=Counter(examples=0, steps=0, masked_steps=0))
    with atomic_file(output) as file:
        batches = map_batches(formatter, read_entries(runs), Entry.size, config.data)
        for batch in with_progress("format", batches, lambda batch: len(batch.lines)):
            file.writelines(batch.lines)
            total.counts.update(batch.counts)
            total.dropped.update(batch.dropped)
            total.rows_by_call_type.update(batch.rows_by_call_type)
            total.choices |= batch.choices
        _refuse_poor_result(total, runs, dialect, config.format.call_types)
    prompts = view.call_types.prompts
    _keep_what_was_trained(prompts, total)
    if view.absorbs and len(total.rows_by_call_type) > 1:
        note(f"format: the student will absorb {len(total.rows_by_call_type)} different prompts.")
    agent = _agent_profile(options, prompts)
    if not rewrite:  # Another trainer's model has no use for the rules.
        agent.grounding = find_grounding(redacted_sample(runs, config), dialect, view)
    return {
        **total.counts,
        "dropped": dict(total.dropped),
        "call_types": {prompt.name: total.rows_by_call_type[prompt.name] for prompt in prompts},
        "agent": agent.model_dump(),
    }


def resolve_options(runs: Path, settings: FormatSettings, agent_dialect: str) -> Json:
    """Return the `dialect`, `prompt` and `thoughts` settings, with defaults for unset ones."""
    default_dialect = agent_dialect
    first_run = next(read_trajectories(runs), None)
    if first_run and first_run.origin.kind == "recording":
        default_dialect = RECORDED
    dialect = settings.dialect or default_dialect
    if dialect == RECORDED and settings.thoughts != "full":
        raise InputError("Recorded replies are trained on as they are. Set format.thoughts=full.")
    prompt = settings.prompt or ("drop" if settings.terse else "keep")
    return {"dialect": dialect, "prompt": prompt, "thoughts": settings.thoughts}


def _refuse_poor_result(total: FormatResult, runs: Path, dialect: str, file: Path | None) -> None:
    """Raise if there is no example, or if most runs were dropped for their prompt."""
    if total.dropped[UNKNOWN_CALL_TYPE] > total.counts["examples"]:
        if file:
            raise InputError(
                f"Most runs in {runs} fit no call type in {file}. "
                f"See why with: reactune audit {runs} --set format.call_types={file}"
            )
        if len(total.rows_by_call_type) == MAX_CALL_TYPES:
            raise InputError(
                f"The runs in {runs} have more than {MAX_CALL_TYPES} different prompts, too "
                "many for a student to absorb. Set format.prompt=keep."
            )
    if not total.counts["examples"]:
        reasons = ", ".join(f"{count} {reason}" for reason, count in total.dropped.items())
        raise InputError(f"{runs} has no run that {dialect} can hold ({reasons or 'it is empty'}).")


def _keep_what_was_trained(prompts: Sequence[Prompt], total: FormatResult) -> None:
    """Mark the call types that have no example, and remove the choices that have none."""
    for prompt in prompts:
        prompt.learnt = prompt.name in total.rows_by_call_type
        for name, slot in prompt.slots.items():
            trained = [
                value for value in slot.values if (prompt.name, name, value) in total.choices
            ]
            if slot.kind == "choice" and trained:
                slot.values = trained
                if slot.usual not in trained:
                    slot.usual = None


def _agent_profile(options: Json, prompts: Sequence[Prompt]) -> AgentProfile:
    dialects = (prompt.dialect for prompt in prompts if prompt.learnt)
    fields = {
        "speaks": next(dialects, None),
        "prompts": [prompt.model_dump() for prompt in prompts],
    }
    return AgentProfile.model_validate(options | fields)
