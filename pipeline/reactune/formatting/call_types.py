"""Chooses the call types that a file of runs is formatted with."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.prompts.call_type_files import read_call_types
from reactune.prompts.learning import learn_call_types
from reactune.prompts.prompt import Prompt
from reactune.prompts.samples import logged_dialect, samples_of
from reactune.prompts.unused_fields import find_unused_fields
from reactune.redaction import Redactor
from reactune.store.records import read_entries
from reactune.store.trajectories import decode_run

SAMPLED_RUNS = 2000
"""Call types are learnt from so many runs, drawn at random, however long the log is."""

_MAX_ABSORBED_TYPES = 16
_MAX_ABSORBED_TOOLS = 64


def find_call_types(runs: Path, dialect: str | None, config: Config) -> list[Prompt]:
    """Return the call types in `format.call_types`, or else learn them from the redacted runs.

    With no `dialect`, each run is read in the one that it was logged in.
    """
    if config.format.call_types:
        prompts = read_call_types(config.format.call_types)
    else:
        redacted_runs = _redacted(sample_runs(runs), config)
        prompts = learn_call_types(
            sample
            for run in redacted_runs
            for sample in samples_of(run, dialect or logged_dialect(run))
        )
    for prompt in prompts[1:]:  # The commonest comes first, and needs no tag.
        prompt.tag = prompt.name
    if config.format.results == "used":
        set_unused_fields(prompts, _redacted(sample_runs(runs), config))
    return prompts


def set_unused_fields(prompts: Sequence[Prompt], runs: Iterable[Trajectory]) -> None:
    """Give each call type the fields of its tools' results that no reply in `runs` uses."""
    unused = find_unused_fields(runs)
    for prompt in prompts:
        names = {tool["function"]["name"] for tool in prompt.tools}
        prompt.unused_fields = {name: paths for name, paths in unused.items() if name in names}


def can_absorb(prompts: Sequence[Prompt]) -> bool:
    """Return whether these call types are few and small enough for one student to absorb."""
    has_few_tools = all(len(prompt.specs) <= _MAX_ABSORBED_TOOLS for prompt in prompts)
    return has_few_tools and 0 < len(prompts) <= _MAX_ABSORBED_TYPES


def sample_runs(path: Path) -> Iterator[Trajectory]:
    """Yield up to `SAMPLED_RUNS` runs in their order. The same file always gives the same runs."""
    count = sum(1 for _ in read_entries(path))
    chosen = set(Random(0).sample(range(count), min(count, SAMPLED_RUNS)))
    for number, entry in enumerate(read_entries(path)):
        if number in chosen:
            yield decode_run(entry, path)


def example_redactor(config: Config) -> Redactor:
    """Return the redactor of training examples. It leaves the values in the agent's own prompt."""
    return Redactor.from_settings(config.redact).keeping_values_in(config.agent.instructions)


def _redacted(runs: Iterable[Trajectory], config: Config) -> Iterator[Trajectory]:
    redactor = example_redactor(config)
    for run in runs:
        redactor.redact_remaining(run)
        yield run
