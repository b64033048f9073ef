"""Opens a versioned SQLite file that only its owner can read."""

import sqlite3
from pathlib import Path

from reactune_serve.base.atomic import PRIVATE
from reactune_serve.base.errors import InputError
from reactune_serve.base.versioned import VERSION, check_version

_LOCK_TIMEOUT_S = 30


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """Open or create a database, and run the SQL script `schema` on it.

    If threads share the connection, the caller must guard it with a lock.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(PRIVATE)
    try:
        database = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_S, check_same_thread=False)
        (version,) = database.execute("pragma user_version").fetchone()
        check_version(version or VERSION, path)  # A new file has version 0.
        database.executescript(schema)
        if version < VERSION:  # Setting it is a write, which would make readers wait.
            database.execute(f"pragma user_version = {VERSION}")
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be opened ({error}). Delete it to start anew.") from None
    return database
