"""Trajectories in, chat examples out."""

from reactune.formatting.rows import format_runs

__all__ = ["format_runs"]
