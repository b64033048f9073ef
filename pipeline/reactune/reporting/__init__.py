"""The evaluation as `report.json`, `report.html` and a terminal table."""

from reactune.reporting.report import write_report

__all__ = ["write_report"]
