"""A versioned SQLite file that only its owner can read."""

import sqlite3
from pathlib import Path

from reactune_serve.base.errors import InputError
from reactune_serve.base.versioned import (
    VERSION,
    check_version,
)


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """The caller guards the connection if threads share it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    try:
        database = sqlite3.connect(path, timeout=30, check_same_thread=False)
        (version,) = database.execute("pragma user_version").fetchone()
        check_version(version or VERSION, path)  # A new file has version 0.
        database.executescript(schema)
        if version < VERSION:  # Setting it is a write, for which readers would queue.
            database.execute(f"pragma user_version = {VERSION}")
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be opened ({error}). Delete it to start anew.") from None
    return database
