"""Commands that judge a student, improve it, and put it on duty."""

import sys
from typing import Annotated, Any

import typer

import reactune
from reactune.cli.gateway import GatewayUrl, Replicas, Share, print_route
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, print_json, print_table
from reactune.config.workdir import Workdir


def eval_(
    command: Annotated[str | None, typer.Option(help="Your own agent, to run each task.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Discard the stored runs.")] = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run the teacher, the base model and the student on held-out work, and write the report."""
    overrides = [*(overrides or ()), *([f"eval.command={command}"] if command else [])]
    reactune.evaluate(reactune.load_config(config, overrides), workdir, fresh=fresh)
    report(config, overrides, workdir, as_json)


def report(
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Write report.json and report.html from the last evaluation."""
    settings = reactune.load_config(config, overrides or ())
    print_report(reactune.write_report(settings, workdir), Workdir(settings, workdir), as_json)


def gate(
    arm: Annotated[str | None, typer.Option(help="tuned or cascade. Default: the best.")] = None,
    against: Annotated[str | None, typer.Option(help="teacher, current, large or base.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Test that the student is no worse than the teacher. Exits 0 only on a pass."""
    overrides = [*(overrides or ()), *([f"gate.against={against}"] if against else [])]
    result = reactune.gate(reactune.load_config(config, overrides), workdir, arm)
    if as_json:
        print_json(result)
    else:
        print(f"{result['arm']}: {result['verdict'].replace('_', ' ')}. {result['why']}")
    raise typer.Exit(0 if result["verdict"] == "pass" else 1)


def calibrate(
    target: Annotated[float | None, typer.Option(help="The success rate, from 0 to 1.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Set the cascade's confidence threshold on dev. Exits 1 if the target is out of reach."""
    overrides = [*(overrides or ()), *([] if target is None else [f"calibrate.target={target}"])]
    result = reactune.calibrate(reactune.load_config(config, overrides), workdir)
    keys = ("success_rate", "escalated_steps", "escalated_runs")
    rows = [[str(p["min_logprob"]), *(f"{p[key]:.1%}" for key in keys)] for p in result["curve"]]
    print_table(["min_logprob", "right", "steps escalated", "runs escalated"], rows, stderr=as_json)
    if as_json:
        print_json(result)
    else:
        reach = "reaches" if result["reached"] else "comes closest to"
        print(f"Stored {result['chosen']['min_logprob']}, which {reach} {result['target']:.1%}.")
    raise typer.Exit(0 if result["reached"] else 1)


def improve(
    rounds: Annotated[int, typer.Option(min=1, help="How many more rounds.")] = 1,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Train on the teacher's corrections of the student. Exits 1 if no new student is kept."""
    from reactune.reporting import table

    result = reactune.improve(reactune.load_config(config, overrides or ()), workdir, rounds)
    print_table(table.ROUND_HEADINGS, table.rounds(result["rounds"]), stderr=as_json)
    if as_json:
        print_json(result)
    else:
        print(f"The student is {result['model']}. Next: reactune calibrate, then reactune gate")
    raise typer.Exit(0 if result["kept"] else 1)


def promote(
    mode: Annotated[
        str | None, typer.Option(help="shadow, canary, cascade or student. Default: what passes.")
    ] = None,
    share: Share = None,
    replicas: Replicas = None,
    force: Annotated[bool, typer.Option("--force", help="Skip the gate.")] = False,
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Have the running gateway serve the work folder's student, if it passes the gate."""
    settings = reactune.load_config(config, overrides or ())
    route = reactune.promote(
        settings, workdir, mode=mode, share=share, replicas=replicas or (), url=url, force=force
    )
    print_route(route, as_json)


def rollback(
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: Annotated[
        str | None, typer.Option(hidden=True)  # So that it takes the flags of `promote`.
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Have the running gateway serve what it did before the last promotion or switch."""
    print_route(reactune.rollback(reactune.load_config(config, overrides or ()), url), as_json)


def print_report(result: dict[str, Any], work: Workdir, as_json: bool) -> None:
    from reactune.reporting import table

    rows = [*table.quality(result), *table.speed(result), *table.money(result)]
    print_table(["", *result["arms"]], rows, stderr=as_json)
    verdict = ["", f"{result['verdict']['headline']}.", *result["verdict"]["reasons"]]
    for line in (*table.footnotes(result), *verdict, f"Report: {work.report.with_suffix('.html')}"):
        print(line, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(result)
