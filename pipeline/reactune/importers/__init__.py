"""Logs in, trajectories out.

A form is a module with `NAME`, `matches(record)` and `messages(record)`, listed in `logs.FORMS`.
Logs of single exchanges go through `recordings` instead.
"""
