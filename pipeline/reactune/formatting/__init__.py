"""Trajectories in, chat examples out."""

from reactune.formatting.examples import format_runs

__all__ = ["format_runs"]
