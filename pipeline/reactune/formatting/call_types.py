"""Chooses the call types that a file of runs is formatted with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from statistics import fmean

from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.prompts.call_type_files import read_call_types
from reactune.prompts.clients import client_of
from reactune.prompts.learning import learn_call_types
from reactune.prompts.prompt import Prompt
from reactune.prompts.recorded import recorded_steps
from reactune.prompts.samples import logged_dialect, samples_of
from reactune.prompts.student_view import StudentView
from reactune.prompts.translation import translates_exactly
from reactune.prompts.unused_fields import find_unused_fields
from reactune.redaction import Redactor
from reactune.store.records import read_entries
from reactune.store.trajectories import decode_run
from reactune_serve.base.progress import note

SAMPLED_RUNS = 2000
"""Call types are learnt from so many runs, drawn at random, however long the log is."""

_MAX_ABSORBED_TYPES = 16
_MAX_ABSORBED_TOOLS = 64
_MAX_TRANSLATED_STEPS = 8
_MIN_EXACT_SHARE = 0.9


def find_call_types(runs: Path, dialect: str | None, config: Config) -> list[Prompt]:
    """Return the call types in `format.call_types`, or else learn them from the redacted runs.

    With no `dialect`, each run is read in the one that it was logged in.
    """
    if config.format.call_types:
        prompts = read_call_types(config.format.call_types)
    else:
        redacted_runs = redacted_sample(runs, config)
        prompts = learn_call_types(
            sample
            for run in redacted_runs
            for sample in samples_of(run, dialect or logged_dialect(run))
        )
    for prompt in prompts[1:]:  # The commonest comes first, and needs no tag.
        prompt.tag = prompt.name
    if config.format.results == "used":
        set_unused_fields(prompts, redacted_sample(runs, config))
    if config.format.is_terse:
        _choose_terse(prompts, dialect, redacted_sample(runs, config))
    return prompts


def _choose_terse(
    prompts: Sequence[Prompt], dialect: str | None, runs: Iterable[Trajectory]
) -> None:
    """Mark the call types whose student speaks the terse dialect.

    In a recording, those are the ones with tools whose replies the gateway can write again exactly.
    """
    if dialect != RECORDED:
        for prompt in prompts:
            prompt.terse = True
        return
    view = StudentView(prompts, absorbs=True)
    exact: defaultdict[str, list[bool]] = defaultdict(list)
    for run in runs:
        for step, chat, reply in islice(recorded_steps(run), _MAX_TRANSLATED_STEPS):
            if not step.malformed and (match := view.match(chat)):
                client = client_of(match.prompt, chat["tools"])
                exact[match.prompt.name].append(translates_exactly(reply, chat, client))
    for prompt in prompts:
        if not (prompt.specs or prompt.tools) or not exact[prompt.name]:
            continue
        prompt.terse = fmean(exact[prompt.name]) >= _MIN_EXACT_SHARE
        if not prompt.terse:
            note(
                f"format: {prompt.name} keeps its own dialect, because the gateway could not write "
                "its replies exactly as they were recorded."
            )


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


def redacted_sample(path: Path, config: Config) -> Iterator[Trajectory]:
    """Yield the runs of `sample_runs`, redacted as training examples are."""
    redactor = example_redactor(config)
    for run in sample_runs(path):
        redactor.redact_remaining(run)
        yield run
