"""The report as one HTML file that loads nothing and runs no script but its own."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from reactune.curation.funnel import HEADINGS, funnel
from reactune.reporting import charts, table
from reactune.reporting.numbers import usd
from reactune_serve.base.json_values import Json


def render_html(report: Json, runs: Json) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    style, script = (
        (files(__package__) / f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("css", "js")
    )
    cost, training, calibration = report["cost"], report["training"], report["calibration"]
    return pages.get_template("report.html.jinja").render(
        report=report,
        runs=runs,
        table=table,
        usd=usd,
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        funnel=report["data"] and (HEADINGS, funnel(report["data"])),
        cost_charts=[charts.cost_chart(cost, name) for name in cost["switch"]] if cost else [],
        cascade_chart=calibration and charts.cascade_chart(calibration),
        loss_chart=training and training["loss"] and charts.loss_chart(training),
    )
