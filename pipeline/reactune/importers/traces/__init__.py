"""Tracing tools' exports. Each model call becomes an exchange, in a session named by its trace.

A tool is a module with `matches(record)` and `exchanges(record, traces)`.
"""

from reactune.importers.traces import langfuse, spans

TRACERS = (spans, langfuse)
