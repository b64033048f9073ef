"""The curate stage: filters each run, chooses among those that pass, and writes the files.

The runs are never all in memory. Each is written to a temporary file as it is filtered, and only
its signature is kept. When all choices are made, each line is copied to the file where it belongs.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO, get_args

from reactune.agent.environment import load_environment
from reactune.config.data import DataSettings, SkippableFilter
from reactune.config.schema import Config
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import ToolSpec, Trajectory
from reactune.curation.choosing import find_surplus_runs
from reactune.curation.filter_chain import FilterChain, Rejection
from reactune.curation.filters import Filter
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.habits import LUCKY_HABIT, Start, find_habits
from reactune.curation.labelling import can_label, label_runs
from reactune.curation.signatures import Signatures, with_first_step_masked
from reactune.curation.split import split_by_group
from reactune.dialects.schemas import read_tools_file
from reactune.parallel import map_batches
from reactune.redaction.runs import Redactor
from reactune.store.entries import Entry
from reactune.store.manifest import read_summary, run_if_stale, sidecar_path
from reactune.store.records import read_entries
from reactune.store.spool import spool
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import read_trajectories
from reactune.tools.functions import as_tool
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note, with_progress

_HELD_OUT_SPLITS = ("dev", "test")
_MAX_NAMES_IN_SUMMARY = 50
_RANK_AFTER_FILTERS = sys.maxsize

# What to advise when no run is left, by the most common reason.
_FIXES = {
    "unverified": "Give the tasks answers, join outcomes with logs.outcomes, set judge.base_url, "
    "or set curate.keep_unverified=true.",
    "ambiguous": "Send the X-Reactune-Session header, or set curate.keep_ambiguous=true.",
    "test_overlap": "Use training tasks that are not among the dev and test tasks.",
    "no_question": "Import again with the questions in logs.outcomes or logs.fields.question.",
    "retired_tool": "Check that curate.tools, or the environment, has this agent's tools.",
    "changed_tool": "Record the agent again with today's tools.",
}
_DEFAULT_FIX = "Check the checker, the tools and the teacher."


class NothingLeftError(InputError):
    """No run passed the filters."""


@dataclass
class _Selection:
    """What happens to each run, by its number in the input."""

    kept: Signatures = field(default_factory=dict)
    splits: dict[int, str] = field(default_factory=dict)
    """`dev` or `test`, for each kept run that is held out."""
    drop_reasons: dict[int, str] = field(default_factory=dict)
    reason_ranks: dict[str, int] = field(default_factory=dict)
    """The position of each reason in the funnel."""
    redactions: Counter[str] = field(default_factory=Counter)
    starts: dict[int, Start] = field(default_factory=dict)
    warnings: dict[int, list[str]] = field(default_factory=dict)
    lucky: set[int] = field(default_factory=set)
    """The kept runs whose first step is to be masked as a lucky habit."""

    def drop(self, number: int, rejection: Rejection) -> None:
        self.kept.pop(number, None)
        self.drop_reasons[number] = rejection.reason
        self.reason_ranks.setdefault(rejection.reason, rejection.rank)


def curate(
    runs: str | Path,
    output: str | Path,
    config: Config | None = None,
    held_out: Sequence[Task] = (),
    filters: Sequence[Filter] = (),
) -> Json:
    """Write the runs that pass every filter to `output`, redacted, and return the counts.

    Unverified runs are labelled first, if the config has a way to do so. No run that is kept
    shares a question or a group with the config's dev and test tasks, or with `held_out`. Each
    dropped run is written to `OUTPUT.rejects.jsonl` with its reason.

    `filters` run after the built-in ones. Each takes a run, and returns the reason to drop it or
    None.
    """
    config = config or Config()
    return curate_runs(Path(runs), Path(output), config, held_out, filters, label=can_label(config))


def curate_runs(
    runs: Path,
    output: Path,
    config: Config,
    held_out: Sequence[Task] = (),
    filters: Sequence[Filter] = (),
    *,
    label: bool,
) -> Json:
    """Do what `curate` does, but label the runs only if `label` is true.

    The work is skipped if `output` was already made from the same input and settings.
    """
    held_out_tasks = list(held_out)
    for path in (config.tasks.dev, config.tasks.test):
        if path:
            held_out_tasks += read_tasks(path, config.tasks.fields)
    current_tools = _load_current_tools(config)
    # A value in the agent's own prompt, such as a support address, is not redacted.
    own_prompt = [config.agent.instructions, [tool.model_dump() for tool in current_tools or ()]]
    chain = FilterChain(
        path=runs,
        settings=config.curate,
        filters_source=config.source("curate.filters"),
        extra_filters=filters,
        held_out=HeldOut(held_out_tasks),
        current_tools=current_tools,
        redactor=Redactor.from_settings(config.redact).keeping_values_in(own_prompt),
    )

    def write_output() -> Json:
        entries: Iterable[Entry] = read_entries(runs)
        if label:
            numbered = enumerate(
                label_runs(read_trajectories(runs), config, output.parent), start=1
            )
            entries = (Entry(line, raw_json=run.to_line()) for line, run in numbered)
        return _curate_entries(entries, chain, config.data, output)

    recipe = {
        **config.curate.model_dump(mode="json", exclude={"tools"}),
        "stage": "curate",
        "held_out": fingerprint([sorted(chain.held_out.questions), sorted(chain.held_out.groups)]),
        "redaction_and_tools": fingerprint([config.redact.model_dump(), own_prompt]),
    }
    # The recipe cannot show a change in a checker, a judge or a user's filter.
    depends_on_code = bool(label or filters or config.curate.filters)
    must_run = _is_split_file_missing(output) or depends_on_code
    return run_if_stale(output, [runs], recipe, write_output, always=must_run)


def _load_current_tools(config: Config) -> list[ToolSpec] | None:
    """Return the tools in `curate.tools`, or else the environment's, or None if it has none."""
    if config.curate.tools:
        return read_tools_file(config.curate.tools)
    return [as_tool(tool).spec for tool in load_environment(config).tools] or None


def _is_split_file_missing(output: Path) -> bool:
    """Return whether a dev or test file that was written with `output` has been deleted."""
    summary = read_summary(output) or {}
    return any(
        summary.get(split) and not sidecar_path(output, split).exists()
        for split in _HELD_OUT_SPLITS
    )


def _curate_entries(
    entries: Iterable[Entry], chain: FilterChain, data_settings: DataSettings, output: Path
) -> Json:
    """Filter, choose and split the runs, write the files, and return the summary."""
    with spool(output) as spooled_runs:
        selection = _filter_runs(entries, chain, data_settings, spooled_runs)
        _mark_lucky_runs(selection, chain.settings.bad_steps == "drop")
        surplus = find_surplus_runs(selection.kept, chain.settings, data_settings)
        for number, reason in surplus.items():
            selection.drop(number, Rejection(reason, _RANK_AFTER_FILTERS))
        if selection.kept:
            selection.splits = split_by_group(selection.kept, chain.settings)
        spooled_runs.seek(0)
        _write_files(spooled_runs, selection, output)
    if not selection.kept:
        raise NothingLeftError(_explain_nothing_left(selection, chain.path, output))
    return _summarise(selection)


def _filter_runs(
    entries: Iterable[Entry], chain: FilterChain, data_settings: DataSettings, spooled_runs: TextIO
) -> _Selection:
    """Apply the filters to every run, and write each to `spooled_runs` whether it passes or not."""
    selection = _Selection()
    number = 0
    batches = map_batches(chain, entries, Entry.size, data_settings)
    for batch in with_progress("curate", batches, lambda batch: len(batch.lines)):
        spooled_runs.writelines(batch.lines)
        selection.redactions.update(batch.redactions)
        for result, start, names in zip(batch.results, batch.starts, batch.warnings, strict=True):
            if names:
                selection.warnings[number] = names
            if start:
                selection.starts[number] = start
            if isinstance(result, Rejection):
                selection.drop(number, result)
            else:
                selection.kept[number] = result
            number += 1
    return selection


def _mark_lucky_runs(selection: _Selection, drops_bad_runs: bool) -> None:
    """Find the teacher's bad habits, and mark the kept runs that start with one."""
    for habit in find_habits(selection.starts):
        note(f"curate: {habit.describe()}")
        for number in habit.lucky_runs:
            signature = selection.kept.get(number)
            if not signature or not signature.first_is_target:
                continue
            masked_steps, steps, _ = signature.length
            if drops_bad_runs or steps - masked_steps == 1:
                selection.drop(number, Rejection(LUCKY_HABIT, _RANK_AFTER_FILTERS))
            else:
                selection.kept[number] = with_first_step_masked(signature, LUCKY_HABIT)
                selection.lucky.add(number)


def _mask_first_step(line: str) -> str:
    run = Trajectory.model_validate_json(line)
    run.steps[0].mask(LUCKY_HABIT)
    return run.to_line() + "\n"


def _write_files(spooled_runs: TextIO, selection: _Selection, output: Path) -> None:
    """Copy each run to the output, the dev file, the test file or the rejects.

    If no run is kept, only the rejects are written, so that an earlier output is not lost.
    """
    paths: dict[str, Path] = {}
    if selection.kept:
        paths["train"] = output
    for name in dict.fromkeys(["rejects", *selection.splits.values()]):
        paths[name] = sidecar_path(output, name)
    with ExitStack() as stack:
        files = {name: stack.enter_context(atomic_file(path)) for name, path in paths.items()}
        for number, spooled_line in enumerate(spooled_runs):
            run_id, _, line = spooled_line.partition("\t")
            if number in selection.lucky:
                line = _mask_first_step(line)
            if reason := selection.drop_reasons.get(number):
                # The id and the run are JSON already. Joining text saves parsing them again.
                fields = f'"version": 1, "id": {run_id}, "reason": {dump(reason)}'
                files["rejects"].write(f'{{{fields}, "run": {line.rstrip()}}}\n')
            else:
                files[selection.splits.get(number, "train")].write(line)
    if selection.kept:
        for split in _HELD_OUT_SPLITS:
            if split not in paths:  # A file from an earlier split would overlap the new output.
                sidecar_path(output, split).unlink(missing_ok=True)


def _summarise(selection: _Selection) -> Json:
    """Return the counts of the stage. Masks, tools and sources are those of the training runs."""
    training = [run for number, run in selection.kept.items() if number not in selection.splits]
    dropped = Counter(selection.drop_reasons.values())
    reasons = sorted(selection.reason_ranks, key=lambda reason: selection.reason_ranks[reason])
    tools = Counter(tool for run in training for tool in run.tools)
    sources = Counter(run.origin_name for run in training)
    warned = Counter(
        name for number in selection.kept for name in selection.warnings.get(number, ())
    )
    for name, count in warned.items():
        note(
            f"curate: {name} flags {count:,} of the kept runs. It only warns; to enforce it, add: "
            "--set curate.warn=[]"
        )
    return {
        "kept": len(training),
        **Counter(selection.splits.values()),
        "dropped": {reason: dropped[reason] for reason in reasons},
        "masked": dict(Counter(reason for run in training for reason in run.mask_reasons)),
        **({"warned": dict(warned)} if warned else {}),
        "redacted": dict(selection.redactions),
        "tools": dict(tools.most_common(_MAX_NAMES_IN_SUMMARY)),
        "sources": dict(sources.most_common(_MAX_NAMES_IN_SUMMARY)),
    }


def _explain_nothing_left(selection: _Selection, runs: Path, output: Path) -> str:
    dropped = Counter(selection.drop_reasons.values()).most_common()
    if not dropped:
        return f"{runs} holds no runs. Collect or import some first."
    counts = ", ".join(f"{count} {reason}" for reason, count in dropped)
    main_reason, _ = dropped[0]
    fix = _FIXES.get(main_reason, _DEFAULT_FIX)
    if main_reason in get_args(SkippableFilter):
        fix = f"If these runs are sound, set curate.skip={main_reason}."
    return (
        f"{runs} has no successful run to train on ({counts}). {fix} "
        f"Every run is still there; read them with: reactune show {sidecar_path(output, 'rejects')}"
    )
