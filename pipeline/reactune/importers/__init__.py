"""Logs in, trajectories out.

A form is a module with `NAME`, `matches(record)` and `messages(record)`, listed in `logs.FORMS`.
"""

from reactune.importers.logs import import_logs, read_log

__all__ = ["import_logs", "read_log"]
