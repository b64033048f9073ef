"""Renders an evaluation as `report.json`, `report.html` and terminal tables.

It decides nothing: the figures and verdicts come from `reactune.evaluation`.
"""

from reactune.reporting.report import write_report

__all__ = ["write_report"]
