"""Tracing tools' exports. Each model call becomes an exchange, in a session named by its trace.

A tool is a module with these functions:

matches(record)
loose_spans(record)   each span with its trace's id, or None if the record is one whole trace
joined(spans)         one trace's spans as a record
exchanges(record)     each model call of one trace, or the error for a span that cannot be read
"""

from reactune.importers.traces import langfuse, spans

TRACERS = (spans, langfuse)
