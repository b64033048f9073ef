"""Removes conversations from the files that Reactune made of a recording."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from reactune.core.trajectory import Trajectory
from reactune.store.database import open_database
from reactune.store.labels import Label
from reactune.store.manifest import file_hash, manifest_path
from reactune.store.trajectories import is_trajectory
from reactune.workflows.forgetting.conversations import Found, Person
from reactune_serve.base.atomic import PRIVATE, atomic_path
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.gateway.recording import PATTERN
from reactune_serve.model.folder import MANIFEST

_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__", "merged", "adapter")
_LINE_STARTS = (b'{"version":', b'{"id":')
_OWN_KEYS = (
    {"turns", "origin"},
    {"run", "reason"},
    {"run", "verdict"},
    {"id", "group", "messages"},
    {"id", "chosen", "rejected"},
)
"""The keys of a run, a reject, a judge's verdict, an example and a pair."""


@dataclass
class Outputs:
    """The files of Reactune's own that lie in some folders."""

    lines: list[Path] = field(default_factory=list)
    """Files of JSON lines: runs, examples, exports, rejects and the judge's verdicts."""
    caches: list[Path] = field(default_factory=list)
    reports: list[Path] = field(default_factory=list)
    models: list[Path] = field(default_factory=list)


def find_outputs(folders: Iterable[Path], labels: Path) -> Outputs:
    """Search the folders. A user's own logs and tasks are never among the results."""
    outputs = Outputs()
    for path in sorted({path.resolve() for folder in folders for path in _walk(folder)}):
        if path.name == MANIFEST:
            outputs.models.append(path.parent)
        elif path.name == "cache.sqlite":
            outputs.caches.append(path)
        elif path.name == "report.html" and path.with_suffix(".json").exists():
            outputs.reports.append(path)
        elif path != labels.resolve() and not path.match(f"{PATTERN}*") and _is_ours(path):
            outputs.lines.append(path)
    return outputs


def _walk(folder: Path) -> Iterator[Path]:
    if folder.is_file():
        yield folder
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS]
        yield from (Path(parent, name) for name in files)


def _is_ours(path: Path) -> bool:
    if manifest_path(path).exists():
        return True
    if path.suffix != ".jsonl":
        return False
    try:
        with path.open("rb") as file:
            first = _parse(file.readline()) if file.peek().startswith(_LINE_STARTS) else {}
    except OSError:
        return False
    if "version" not in first:  # A row of an export to `datasets`.
        return list(first) == ["id", "group", "messages", "tools"] and path.parent.name == "data"
    return any(first.keys() >= keys for keys in _OWN_KEYS)


def collect_run_ids(files: Iterable[Path], found: Found) -> None:
    """Add to `found` the ids that stored runs of these conversations have."""
    for path in files:
        for record in _read_records(path):
            run = record.get("run", record)  # A reject holds its run.
            with suppress(ValueError):
                if is_trajectory(run) and found.has_run(Trajectory.model_validate(run)):
                    found.run_ids.add(run["id"])


def _read_records(path: Path) -> Iterator[Json]:
    with path.open("rb") as file:
        yield from filter(None, map(_parse, file))


def _parse(line: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(record := orjson.loads(line), dict):
            return record
    return {}


@dataclass
class Cleaner:
    """Removes the conversations from one file at a time, or only counts with `dry_run`."""

    found: Found
    person: Person
    dry_run: bool
    removed: dict[str, int] = field(default_factory=dict)
    """How many lines or entries went, by file."""
    changed_hashes: set[str] = field(default_factory=set)
    """The hash that each changed file had before. A model names its examples by that."""
    deleted: list[str] = field(default_factory=list)
    stale_exports: list[str] = field(default_factory=list)
    """Exports whose rows have no ids, so that their runs cannot all be found."""

    def clean_lines(self, path: Path) -> None:
        """Remove the runs, or the rows that were made of them."""
        if _lacks_ids(path) and _was_made_from(path, self.changed_hashes):
            self.stale_exports.append(str(path))
        self._rewrite(path, self._line_without_run)

    def clean_labels(self, path: Path) -> None:
        """Empty the labels. Each stays on its line, since an `undo` counts back from its own."""
        if path.is_file():
            self._rewrite(path, self._label_without_text)

    def clean_cache(self, path: Path) -> None:
        """Empty a cache of replies, since it does not say whose request each one answered."""
        with closing(open_database(path, "pragma secure_delete = on")) as database:
            tables = {name for (name,) in database.execute("select name from sqlite_master")}
            if "replies" not in tables:
                return
            (count,) = database.execute("select count(*) from replies").fetchone()
            if count:
                self.removed[str(path)] = count
            if not self.dry_run:
                database.executescript(
                    "delete from replies; vacuum; pragma wal_checkpoint(truncate)"
                )

    def clean_report(self, path: Path) -> None:
        """Delete a report's page if the evaluation that it shows has changed."""
        evaluation = path.parent / "eval"
        has_changed = any(Path(file).is_relative_to(evaluation) for file in self.removed)
        if has_changed or self.person.is_named_in(path.read_text("utf-8", errors="replace")):
            self.deleted.append(str(path))
            if not self.dry_run:
                path.unlink()

    def _line_without_run(self, line: bytes) -> bytes:
        record = _parse(line)
        names = {str(record.get(key)) for key in ("id", "run", "task_id")}
        is_theirs = not names.isdisjoint(self.found.run_ids)
        return b"" if is_theirs or self._is_named_in_row(record, line) else line

    def _is_named_in_row(self, record: Json, line: bytes) -> bool:
        """Find what the recording no longer has, as after its retention period."""
        run = record.get("run", record)
        if is_trajectory(run) and run.get("origin", {}).get("id") in self.person.sessions:
            return True
        return self.person.is_named_in(line.decode(errors="replace"))

    def _label_without_text(self, line: bytes) -> bytes:
        record = _parse(line)
        if not record.get("correction"):
            return line  # It holds only hashes.
        keys = {record.get("subject"), *record.get("replies", ())}
        if keys.isdisjoint(self.found.label_keys) and not self.person.is_named_in(line.decode()):
            return line
        empty = Label(kind=record["kind"], at=record.get("at", 0))
        return empty.model_dump_json(include={"version", "kind", "at"}).encode() + b"\n"

    def _rewrite(self, path: Path, change: Callable[[bytes], bytes]) -> None:
        with path.open("rb") as file:
            count = sum(change(line) != line for line in file)
        if not count:
            return
        self.removed[str(path)] = count
        self.changed_hashes.add(file_hash(path))
        if not self.dry_run:
            with (
                exclusive(path),
                path.open("rb") as old,
                atomic_path(path, PRIVATE) as partial,
                partial.open("wb") as new,
            ):
                new.writelines(map(change, old))


def _lacks_ids(path: Path) -> bool:
    first = next(_read_records(path), {})
    return bool(first) and "id" not in first and "version" not in first


def _was_made_from(path: Path, hashes: set[str]) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        inputs = orjson.loads(manifest_path(path).read_bytes())["recipe"]["inputs"]
        return any(file["sha256"] in hashes for file in inputs)
    return False
