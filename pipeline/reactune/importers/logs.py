"""The import stage: every source in, one file of trajectories out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TextIO

from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.batches import Converted, convert_batch, tally
from reactune.importers.forms import FORMS
from reactune.importers.outcomes import Outcomes
from reactune.importers.rebuilding.rebuild import rebuild
from reactune.importers.recordings import holds_exchanges, read_exchanges
from reactune.importers.rejects import Reject
from reactune.importers.sources import LogSource, find_sources
from reactune.importers.traces import TRACERS
from reactune.parallel import map_batches
from reactune.redaction import Redactor
from reactune.store.manifest import run_if_stale, sidecar_path
from reactune.store.spool import spool
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import counting, note

_MAX_SHARED_TOOLS = 128
"""A log with more is not one agent's, so each run gets only the tools that it called."""


def import_logs(
    files: Sequence[str | Path], output: str | Path, config: Config | None = None
) -> Json:
    """Write the runs in logs or recordings to `output`, and return the counts.

    A record that cannot be read is listed in `OUTPUT.rejects.jsonl` while the rest import.
    """
    output, config = Path(output), config or Config()
    settings, joined = config.logs, [config.logs.outcomes] if config.logs.outcomes else []
    sources = find_sources(files, leave_out=[output, *joined])
    outcomes = Outcomes(settings.outcomes) if settings.outcomes else None

    def make() -> Json:
        counts = Counter(trajectories=0, calls=0, successful=0, skipped=0)
        rejects_path = sidecar_path(output, "rejects")
        with spool(output) as held, atomic_file(output) as runs:
            with atomic_file(rejects_path) as rejects:
                tools = _read_all(sources, config, held, _Rejects(rejects, config, counts), counts)
            held.seek(0)
            runs.writelines(_finished(held, tools, outcomes, counts))
        if not (counts["skipped"] or counts["unused_replies"]):
            rejects_path.unlink()
        elif counts["skipped"]:
            note(f"Read the skipped records with: reactune show {rejects_path}")
        if outcomes and (unmatched := outcomes.unmatched()):
            counts["unmatched_outcomes"] = len(unmatched)
            note(f"{outcomes.path}:{unmatched[0]}: this row fits no run. Check its id.")
        if counts["no_question"]:
            note("Runs without a question cannot be trained on. Add theirs in logs.outcomes.")
        return {name: n for index, (name, n) in enumerate(counts.items()) if n or index < 4}

    how = settings.model_dump(include={"fields", "score", "max_record_mb"})
    how |= {"stage": "import", "redact": config.redact.model_dump()}
    inputs = [file for source in sources for file in source.files]
    remote = not all(source.files for source in sources)
    return run_if_stale(output, inputs + joined, how, make, always=remote)


class _Rejects:
    def __init__(self, file: TextIO, config: Config, counts: Counter[str]) -> None:
        self._file, self._counts, self._redactor = file, counts, Redactor.of(config.redact)
        self.first: dict[str, str] = {}
        """Each file's first fault."""

    def add(self, reject: Reject) -> None:
        cause = self._redactor.text(reject.cause.encode(errors="replace").decode())
        self.first.setdefault(reject.file, f"{reject.file}:{reject.line}: {cause}")
        self._counts["unused_replies" if reject.unused else "skipped"] += 1
        if self._counts["skipped"] == 1 and not reject.unused:
            note(f"{reject.file}:{reject.line}: {cause}. Skipped; fix it and import again.")
        self._file.write(dump({"version": 1, **asdict(replace(reject, cause=cause))}) + "\n")


def _read_all(
    sources: list[LogSource], config: Config, held: TextIO, rejects: _Rejects, counts: Counter[str]
) -> dict[str, dict[str, str]]:
    """Write every run to `held`. Returns each guesser's inferred tools by name, as JSON."""
    guessers: dict[str, SchemaGuesser] = {}
    readable: set[Path] = set()
    for part in counting("import", _convert(sources, config), lambda part: len(part.lines)):
        held.writelines(part.lines)
        counts.update(part.counts)
        readable |= part.readable
        for reject in part.rejects:
            rejects.add(reject)
        for name, guesser in part.guessers.items():
            guessers.setdefault(name, SchemaGuesser()).merge(guesser)
    for source in sources:
        if source.path not in readable and not (source.found and readable):
            raise InputError(_no_runs(source, rejects.first))
    return {
        name: {tool.name: dump(tool.model_dump(exclude_defaults=True)) for tool in guesser.tools()}
        for name, guesser in guessers.items()
    }


def _convert(sources: list[LogSource], config: Config) -> Iterator[Converted]:
    # Personal data stays until curation, which first matches questions and answers to tasks.
    settings, redactor = config.logs, Redactor.of(config.redact, only=["key"])
    work = partial(convert_batch, fields=settings.fields, redactor=redactor)
    for recorded, alike in groupby(sources, lambda source: holds_exchanges(source, settings)):
        if not recorded:
            entries = (entry for source in alike for entry in source.entries(settings))
            yield from map_batches(work, entries, lambda item: item[1].size(), config.data)
            continue
        for source in alike:
            for item in rebuild(partial(read_exchanges, source, settings)):
                part = Converted(rejects=[item] if isinstance(item, Reject) else [])
                if isinstance(item, Trajectory):
                    part.add(item, source.path, redactor)
                yield part


def _finished(
    held: TextIO, tools: dict[str, dict[str, str]], outcomes: Outcomes | None, counts: Counter[str]
) -> Iterator[str]:
    for stored in held:
        guesser, _, line = stored.rstrip("\n").partition("\t")
        inferred = tools.get(guesser, {})
        if len(inferred) > _MAX_SHARED_TOOLS:
            called = {call.tool for call in Trajectory.model_validate_json(line).calls}
            inferred = {name: inferred[name] for name in sorted(called) if name in inferred}
        if inferred:
            line = f'{line[:-1]},"tools":[{", ".join(inferred.values())}]}}'
        if outcomes:
            run = Trajectory.model_validate_json(line)
            tally(run, counts, -1)
            outcomes.apply(run)
            tally(run, counts)
            line = run.to_line()
        yield line + "\n"


def _no_runs(source: LogSource, faults: dict[str, str]) -> str:
    seen = next((faults[str(f)] for f in (*source.files, source.path) if str(f) in faults), None)
    if source.files and source.path.is_dir():
        return f"{source.path} holds no exchange that got a reply ({seen}). Record more."
    forms = ", ".join(form.NAME for form in (*FORMS, *TRACERS))
    return (
        f"{seen or f'{source.path} is empty'}. Nothing in it is a run. Reactune reads {forms} and "
        "request/response logs; for your own JSON, set logs.fields."
    )
