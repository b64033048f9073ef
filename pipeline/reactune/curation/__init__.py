"""Selects the runs worth training on. It changes no run, and gives a reason for each it drops."""

from reactune.curation.select import curate

__all__ = ["curate"]
