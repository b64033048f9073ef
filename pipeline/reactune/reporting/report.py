"""Joins the stages' summaries into the report."""

import json
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from reactune.config.schema import Config
from reactune.reporting.table import comparison, footnotes
from reactune.store.manifest import read_summary
from reactune.store.text import read_text
from reactune.trajectory import Json
from reactune.workdir import Workdir
from reactune_serve.atomic import write_text
from reactune_serve.errors import InputError
from reactune_serve.folder import ModelFolder

_CHART = (600, 160)


def write_report(config: Config, workdir: str | Path | None = None) -> Json:
    """Write `report.json` and `report.html` from the work folder's last evaluation."""
    work = Workdir(config, workdir)
    if not work.evaluation.exists():
        raise InputError(f"{work.path} holds no evaluation. Make one with: reactune eval")
    try:
        evaluation = json.loads(read_text(work.evaluation))
    except ValueError:
        raise InputError(
            f"{work.evaluation} is damaged. Write it again with: reactune eval"
        ) from None
    report = {**evaluation, "name": config.name, "reactune": version("reactune"), "training": None}
    if work.model.exists():
        folder = ModelFolder.open(work.model)
        if evaluation["arms"].get("tuned", {}).get("model") not in (None, folder.tuned().name):
            raise InputError(f"{work.model} has changed since its evaluation. Run: reactune eval")
        report["training"] = {"base_model": folder.manifest.base_model, **folder.manifest.training}
    report["data"] = read_summary(work.curated)
    write_text(work.report, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
    write_text(work.report.with_suffix(".html"), render_html(report))
    return report


def render_html(report: Json) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    loss = (report["training"] or {}).get("loss", [])
    return pages.get_template("report.html.jinja").render(
        report=report,
        rows=comparison(report),
        notes=footnotes(report),
        loss=loss,
        curve=_curve(loss),
    )


def _curve(loss: list[list[float]]) -> str:
    last, top = max((s for s, _ in loss), default=1), max((v for _, v in loss), default=1) or 1
    width, height = _CHART
    return " ".join(f"{s / last * width:.1f},{height - v / top * height:.1f}" for s, v in loss)
