"""Reads the logs of other programs and writes them as trajectories.

Start at `logs.import_logs`. A record takes one of two paths:

    sources ─┬─ it holds whole runs ──▶ conversion ──▶ forms ─────────────┬─▶ Trajectory
             └─ it holds model calls ─▶ recordings ─▶ traces, rebuilding ─┘

Each of these words has one meaning in this package:

log source    A file, a dataset or a gateway's folder that is imported (`sources`).
record        One unit of a log: a JSON value, a row of a table, or the text of one run.
form          The layout of a record that holds whole runs, such as ShareGPT (`forms`).
shape         The layout of one message, such as Anthropic's content blocks (`shapes`).
chat message  A message in OpenAI's chat shape, to which all the other shapes are converted.
exchange      One request to a model, and its reply (`recordings`).
trace format  The layout of a tracing tool's export, such as Langfuse's (`traces`).
reject        A record that became no part of a run, with the reason (`rejects`).

To support a new kind of log, add one module to `forms`, `shapes` or `traces`. The `__init__.py` of
each says how.
"""
