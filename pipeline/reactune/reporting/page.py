"""Renders the report as one HTML file that loads nothing and runs no script but its own."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from reactune.core.percent import format_share
from reactune.curation.funnel import HEADINGS, funnel_rows
from reactune.reporting import charts, table
from reactune.reporting.numbers import format_usd
from reactune_serve.base.json_values import Json


def render_html(report: Json, run_browser: Json) -> str:
    """Return the text of `report.html`. `run_browser` comes from `build_run_browser`."""
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    script = _read_asset("report.js")
    funnel_table = None
    if report["data"]:
        funnel_table = (HEADINGS, funnel_rows(report["data"]))
    return templates.get_template("report.html.jinja").render(
        report=report,
        runs=run_browser,
        table=table,
        usd=format_usd,
        share=format_share,
        style=_read_asset("report.css"),
        script=script,
        # The page's content security policy allows only the script with this hash.
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        funnel=funnel_table,
        **_lay_out_charts(report),
    )


def _read_asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _lay_out_charts(report: Json) -> Json:
    """Return the charts for which the report has data, under their names in the template."""
    cost, training, calibration = report["cost"], report["training"], report["calibration"]
    result: Json = {"cost_charts": [], "cascade_chart": None, "loss_chart": None}
    if cost:
        result["cost_charts"] = [charts.cost_chart(cost, name) for name in cost["switch"]]
    if calibration:
        result["cascade_chart"] = charts.cascade_chart(calibration)
    if training and training["loss"]:
        result["loss_chart"] = charts.loss_chart(training)
    return result
