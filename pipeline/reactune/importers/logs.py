"""Runs the import stage, which reads every log source and writes one file of trajectories.

It makes two passes. The first converts the records and writes the runs to a scratch file. The
second adds the inferred tools, which are known only once every call has been read, and the
outcomes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import TextIO

from reactune.config.data import DataSettings, LogSettings
from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.batches import ConvertedBatch, build_batch, convert_batch, count_status
from reactune.importers.doubts import Doubts, score_key
from reactune.importers.forms import FORMS
from reactune.importers.gateway_files import read_gateway_records
from reactune.importers.message_lines import join_message_lines
from reactune.importers.outcomes import OutcomeTable
from reactune.importers.rebuilding.rebuild import ReadRecords, pack_runs
from reactune.importers.recordings import read_exchange_records
from reactune.importers.rejects import UNMATCHED_REPLY, UNMATCHED_SESSION, Reject
from reactune.importers.sources import LogSource, find_sources
from reactune.importers.traces import TRACE_FORMATS
from reactune.importers.units import find_unit
from reactune.parallel import map_batches
from reactune.redaction import Redactor
from reactune.store.manifest import run_if_stale, sidecar_path
from reactune.store.spool import spool
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note, with_progress

_MAX_SHARED_TOOLS = 128
"""A log with more tools is not one agent's, so each run gets only the tools that it called."""
_MAIN_COUNTS = ("trajectories", "calls", "successful", "skipped")
"""These counts are reported even when they are zero."""

_ToolsByName = dict[str, str]
"""One agent's inferred tools, each as JSON text."""


def import_logs(
    files: Sequence[str | Path], output: str | Path, config: Config | None = None
) -> Json:
    """Write the runs in logs or recordings to `output`, and return the counts.

    A record that cannot be read is listed in `OUTPUT.rejects.jsonl` while the rest import.
    """
    counts = import_to(files, Path(output), config or Config())
    if counts["skipped"]:
        note(
            f"Read the skipped records with: reactune show {sidecar_path(Path(output), 'rejects')}"
        )
    return counts


def import_to(files: Sequence[str | Path], output: Path, config: Config) -> Json:
    """Do what `import_logs` does, for a caller that reads the rejects itself."""
    settings = config.logs
    outcome_files = [settings.outcomes] if settings.outcomes else []
    sources = find_sources(files, leave_out=[output, *outcome_files])
    outcomes = OutcomeTable(settings.outcomes) if settings.outcomes else None

    def write_output() -> Json:
        redactor = Redactor.from_settings(config.redact)
        # Personal data stays until curation, which first matches questions and answers to tasks.
        key_redactor = Redactor.from_settings(config.redact, only=["key"])
        counts = Counter(dict.fromkeys(_MAIN_COUNTS, 0))
        doubts = Doubts()
        batches = _convert_sources(sources, settings, config.data, key_redactor, doubts)
        rejects_path = sidecar_path(output, "rejects")
        with spool(output) as scratch, atomic_file(output) as runs_file:
            with atomic_file(rejects_path) as rejects_file:
                rejects = _RejectWriter(rejects_file, redactor, counts)
                tools, paths_with_runs = _store_batches(batches, scratch, rejects, counts, doubts)
                _refuse_empty_sources(sources, paths_with_runs, rejects.first_faults)
                if settings.text_calls == "auto" and (misread := doubts.find_misread()):
                    raise InputError(redactor.redact_text(misread))
            scratch.seek(0)
            runs_file.writelines(_finish_runs(scratch, tools, outcomes, counts, doubts))
        if not (counts["skipped"] or counts["unused_replies"]):
            rejects_path.unlink()
        summary = _summarise(counts, outcomes)
        if warnings := list(doubts.warnings(outcomes is not None, settings.score)):
            summary["warnings"] = [redactor.redact_text(warning) for warning in warnings]
        return summary

    recipe = settings.model_dump(include={"fields", "score", "max_record_mb"})
    recipe |= settings.model_dump(include={"roles", "text_calls"}, exclude_defaults=True)
    recipe |= {"stage": "import", "redact": config.redact.model_dump()}
    inputs = [file for source in sources for file in source.files]
    # A dataset has no files to hash, so nothing shows whether it has changed.
    has_dataset = any(source.is_dataset for source in sources)
    summary = run_if_stale(output, inputs + outcome_files, recipe, write_output, always=has_dataset)
    for warning in summary.get("warnings", ()):
        note(warning)
    return summary


class _RejectWriter:
    """Writes and counts the rejects, and tells the user about the first skipped record."""

    def __init__(self, file: TextIO, redactor: Redactor, counts: Counter[str]) -> None:
        self._file = file
        self._redactor = redactor
        self._counts = counts
        self.first_faults: dict[str, str] = {}
        """The first reject of each file, as a message."""

    def write(self, reject: Reject) -> None:
        # A cause may quote the record, with its secrets or with half of a surrogate pair.
        cause = self._redactor.redact_text(reject.cause.encode(errors="replace").decode())
        fault = f"{reject.file}:{reject.line}: {cause}"
        self.first_faults.setdefault(reject.file, fault)
        if reject.cause in (UNMATCHED_REPLY, UNMATCHED_SESSION):
            self._counts["unmatched_labels"] += 1
        if reject.unused:
            self._counts["unused_replies"] += 1
        else:
            self._counts["skipped"] += 1
            if self._counts["skipped"] == 1:
                note(f"{fault}. Skipped; fix it and import again.")
        self._file.write(dump({"version": 1, **asdict(replace(reject, cause=cause))}) + "\n")


def _convert_sources(
    sources: list[LogSource],
    settings: LogSettings,
    data: DataSettings,
    redactor: Redactor,
    doubts: Doubts,
) -> Iterator[ConvertedBatch]:
    """Convert the sources in order. This process links exchanges, and the workers make the runs."""
    work = partial(convert_batch, settings=settings, redactor=redactor)
    units = {source: find_unit(source, settings) for source in sources}
    recordings = [source for source in sources if units[source] == "recorded"]
    for unit, group in groupby(sources, units.__getitem__):
        if unit == "recorded":
            if recordings:  # All of them are read as one, at the place of the first.
                read = partial(read_gateway_records, recordings, settings)
                yield from _rebuild(read, recordings, data, redactor)
            recordings = []
            continue
        if unit == "exchange":
            for source in group:
                read = partial(read_exchange_records, source, settings, doubts.trace_scores)
                yield from _rebuild(read, [source], data, redactor)
            continue
        files = (source.read_entries(settings) for source in group)
        if unit == "message":
            files = (join_message_lines(entries) for entries in files)
        yield from map_batches(work, chain.from_iterable(files), lambda item: item[1].size(), data)


def _rebuild(
    read: ReadRecords, sources: list[LogSource], data: DataSettings, redactor: Redactor
) -> Iterator[ConvertedBatch]:
    work = partial(build_batch, paths=[source.path for source in sources], redactor=redactor)
    items = pack_runs(read)
    return map_batches(
        work, items, lambda item: 0 if isinstance(item, Reject) else item.size(), data
    )


def _store_batches(
    batches: Iterable[ConvertedBatch],
    scratch: TextIO,
    rejects: _RejectWriter,
    counts: Counter[str],
    doubts: Doubts,
) -> tuple[dict[str, _ToolsByName], set[Path]]:
    """Write the runs to `scratch`. Return the tools by agent key, and the paths that held a run."""
    guessers: dict[str, SchemaGuesser] = {}
    paths_with_runs: set[Path] = set()
    for batch in with_progress("import", batches, lambda batch: len(batch.lines)):
        scratch.writelines(batch.lines)
        counts.update(batch.counts)
        doubts.merge(batch.doubts)
        paths_with_runs |= batch.paths_with_runs
        for reject in batch.rejects:
            rejects.write(reject)
        for agent_key, guesser in batch.guessers.items():
            guessers.setdefault(agent_key, SchemaGuesser()).merge(guesser)
    tools = {agent_key: _dump_tools(guesser) for agent_key, guesser in guessers.items()}
    return tools, paths_with_runs


def _dump_tools(guesser: SchemaGuesser) -> _ToolsByName:
    return {tool.name: dump(tool.model_dump(exclude_defaults=True)) for tool in guesser.tools()}


def _refuse_empty_sources(
    sources: list[LogSource], paths_with_runs: set[Path], first_faults: dict[str, str]
) -> None:
    """Raise if a source that the user named holds no run, or if no source holds one."""
    for source in sources:
        may_be_empty = source.discovered and bool(paths_with_runs)
        if source.path not in paths_with_runs and not may_be_empty:
            raise InputError(_explain_empty_source(source, first_faults))


def _explain_empty_source(source: LogSource, first_faults: dict[str, str]) -> str:
    paths = [str(path) for path in (*source.files, source.path)]
    fault = next((first_faults[path] for path in paths if path in first_faults), None)
    if source.is_recording_folder():
        return f"{source.path} holds no exchange that got a reply ({fault}). Record more."
    if fault is None:
        fault = f"{source.path} is empty"
    if "logs." in fault:  # It names the option that would read the file.
        return f"{fault}."
    names = [form.NAME for form in FORMS] + [trace_format.NAME for trace_format in TRACE_FORMATS]
    return (
        f"{fault}. Nothing in it is a run. Reactune reads {', '.join(names)} and "
        "request/response logs; for your own JSON, set logs.fields."
    )


def _finish_runs(
    scratch: TextIO,
    tools: dict[str, _ToolsByName],
    outcomes: OutcomeTable | None,
    counts: Counter[str],
    doubts: Doubts,
) -> Iterator[str]:
    """Yield the output line of each run in `scratch`, with its inferred tools and its outcome."""
    scales = {score_key(path) for path in doubts.scales}
    for scratch_line in scratch:
        agent_key, score, line = scratch_line.rstrip("\n").split("\t", 2)
        line = _add_tools(line, tools.get(agent_key, {}))
        if outcomes or score in scales:
            run = Trajectory.model_validate_json(line)
            counts.subtract(count_status(run))
            if score in scales:
                run.outcome = "unverified"
            if outcomes:
                outcomes.apply(run)
            counts.update(count_status(run))
            line = run.to_line()
        yield line + "\n"


def _add_tools(line: str, tools: _ToolsByName) -> str:
    """Add tools to a run's JSON. The text is edited, which saves parsing every run again."""
    if len(tools) > _MAX_SHARED_TOOLS:
        called = {call.tool for call in Trajectory.model_validate_json(line).calls}
        tools = {name: tools[name] for name in sorted(called) if name in tools}
    if not tools:
        return line
    return line.removesuffix("}") + ',"tools":[' + ", ".join(tools.values()) + "]}"


def _summarise(counts: Counter[str], outcomes: OutcomeTable | None) -> Json:
    """Tell the user what needs attention, and return the counts to report."""
    if outcomes and (unmatched := outcomes.list_unmatched_lines()):
        counts["unmatched_outcomes"] = len(unmatched)
        note(f"{outcomes.path}:{unmatched[0]}: this row fits no run. Check its id.")
    if counts["no_question"]:
        note("Runs without a question cannot be trained on. Add theirs in logs.outcomes.")
    return {name: count for name, count in counts.items() if count or name in _MAIN_COUNTS}
