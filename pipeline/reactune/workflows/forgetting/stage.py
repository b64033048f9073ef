"""Runs `reactune forget`."""

from collections.abc import Sequence
from pathlib import Path

from reactune.config.data import LogSettings
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.importers.sources import LogSource, find_sources
from reactune.importers.units import find_unit
from reactune.workflows.forgetting.conversations import Found, Person, find_records
from reactune.workflows.forgetting.derived import Cleaner, collect_run_ids, find_outputs
from reactune.workflows.forgetting.models import find_trained_models
from reactune.workflows.forgetting.recording import has_damaged_line, rewrite_day
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive

_MIN_TEXT_LENGTH = 2
_FEW_CONVERSATIONS = 10


def forget(
    recordings: str | Path | Sequence[str | Path],
    config: Config | None = None,
    workdir: str | Path | None = None,
    *,
    sessions: Sequence[str] = (),
    texts: Sequence[str] = (),
    also: Sequence[str | Path] = (),
    dry_run: bool = False,
    force: bool = False,
) -> Json:
    """Remove the conversations that have one of `sessions`, or hold one of `texts`.

    They go from the recordings, and from Reactune's own files in the working directory, the work
    folder and the folders in `also`. The result counts them, and names the models that were trained
    on them. With `dry_run`, nothing is changed. A text that is in most conversations needs `force`.
    """
    config = config or Config()
    sessions, texts = ([each] if isinstance(each, str) else each for each in (sessions, texts))
    if not (sessions or texts) or any(len(text.strip()) < _MIN_TEXT_LENGTH for text in texts):
        raise InputError("Say whose conversations to remove, with --session ID or --text VALUE.")
    sources = _find_recordings([recordings] if isinstance(recordings, str | Path) else recordings)
    for path in also:
        if not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    person = Person(sessions, texts)
    found = find_records(sources, person)
    if texts and not (dry_run or force):
        _refuse_common_text(found)

    folders = [Path(), Workdir(config, workdir).path, *(s.path for s in sources), *map(Path, also)]
    outputs = find_outputs(folders, config.review.labels)
    collect_run_ids(outputs.lines, found)
    cleaner = Cleaner(found, person, dry_run)
    # Runs come before exports, which are known by the hash of the runs that they were made from.
    for path in sorted(outputs.lines, key=lambda path: path.stat().st_mtime):
        cleaner.clean_lines(path)
    cleaner.clean_labels(config.review.labels)
    for path in outputs.reports:
        cleaner.clean_report(path)
    for path in outputs.caches if found.locations else ():
        cleaner.clean_cache(path)
    trained, unknown = find_trained_models(outputs.models, found.run_ids, cleaner.changed_hashes)
    if not dry_run:
        _rewrite_recordings(sources, found, person)
    return {
        "conversations": found.conversations,
        "records": len(found.locations),
        "files": cleaner.removed,
        "deleted": cleaner.deleted,
        "stale_exports": cleaner.stale_exports,
        "models": trained,
        "unknown_models": unknown if found.conversations else [],
        "dry_run": dry_run,
    }


def _find_recordings(paths: Sequence[str | Path]) -> list[LogSource]:
    sources = [each for each in find_sources(paths) if find_unit(each, LogSettings()) == "recorded"]
    if not sources:
        names = ", ".join(map(str, paths))
        raise InputError(f"{names} is no recording of the gateway's. Name its --record folder.")
    # An import skips the gzipped copy of a day that is also there plain.
    copies = (file.with_name(f"{file.name}.gz") for source in sources for file in source.files)
    return sources + [LogSource(copy, (copy,)) for copy in copies if copy.exists()]


def _refuse_common_text(found: Found) -> None:
    if found.conversations >= max(_FEW_CONVERSATIONS, found.all_conversations / 2):
        raise InputError(
            f"That text is in {found.conversations:,} of {found.all_conversations:,} "
            "conversations, so it may be part of the prompt. Nothing was removed. Give a more "
            "exact text, or add --force."
        )


def _rewrite_recordings(sources: Sequence[LogSource], found: Found, person: Person) -> None:
    for file in (file for source in sources for file in source.files):
        numbers = {line for name, line in found.locations if name == str(file)}
        if numbers or has_damaged_line(file, person):
            with exclusive(file):
                rewrite_day(file, numbers, person)
