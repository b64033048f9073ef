"""Writes the report's two files. Their figures and verdicts come from `reactune.evaluation`."""

import json
from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.evaluation.figures import compute_report
from reactune.reporting.browser import build_run_browser
from reactune.reporting.page import render_html
from reactune.reporting.verdict import explain_verdict
from reactune_serve.base.atomic import PRIVATE, write_text
from reactune_serve.base.json_values import Json


def write_report(config: Config, workdir: str | Path | None = None) -> Json:
    """Write `report.json` and `report.html` from the last evaluation, and return the report.

    No model is run. Gates and costs follow the current settings.
    """
    work = Workdir(config, workdir)
    report, runs = compute_report(config, work)
    report["verdict"] |= explain_verdict(report)
    write_text(work.report, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
    page = render_html(report, build_run_browser(runs, config.redact))
    write_text(work.report.with_suffix(".html"), page, PRIVATE)
    return report
