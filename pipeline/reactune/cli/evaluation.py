"""Commands that evaluate a student, calibrate its cascade and improve it."""

from typing import Annotated, Any

import typer

import reactune
from reactune.cli.gateway import GatewayUrl
from reactune.cli.options import AsJson, ConfigFile, Overrides, WorkFolder, with_flags
from reactune.cli.printing import print_json, print_report, print_table
from reactune_serve.base.errors import InputError


def eval_(
    command: Annotated[
        str | None, typer.Option(help="The command that runs your own agent on one task.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Discard the stored runs, and run everything again.")
    ] = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run the teacher, the base model and the student on held-out tasks, and write the report."""
    overrides = with_flags(overrides, {"eval.command": command or None})
    reactune.evaluate(reactune.load_config(config, overrides), workdir, fresh=fresh)
    report(config, overrides, workdir, as_json)


def report(
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Write report.json and report.html from the last evaluation."""
    from reactune.config.workdir import Workdir

    settings = reactune.load_config(config, overrides or ())
    result = reactune.write_report(settings, workdir)
    print_report(result, Workdir(settings, workdir).report, as_json)


def gate(
    arm: Annotated[
        str | None, typer.Option(help="The arm to test: tuned or cascade. Default: the best.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(help="The arm to compare with: teacher, current, large or base.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Compare the two sides of the gateway's canary instead.")
    ] = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Test that the student is no worse than the teacher. Exits 0 only if it passes."""
    overrides = with_flags(overrides, {"gate.against": against or None})
    settings = reactune.load_config(config, overrides)
    if not live:
        result = reactune.gate(settings, workdir, arm)
    elif arm or against:
        raise InputError("--live compares the canary with the teacher. Leave out the arms.")
    else:
        result = {"arm": "canary"} | reactune.gate_live(settings, workdir)
    if as_json:
        print_json(result)
    else:
        verdict = result["verdict"].replace("_", " ")
        if live:
            verdict = verdict.replace("tasks", "outcomes")
        print(f"{result['arm']}: {verdict}. {result['why']}")
    if result["verdict"] != "pass":
        raise typer.Exit(1)


def calibrate(
    target: Annotated[
        float | None, typer.Option(help="The success rate to reach, from 0 to 1.")
    ] = None,
    shadow: Annotated[
        bool,
        typer.Option("--shadow", help="Use the running gateway's shadow traffic, and no tasks."),
    ] = False,
    url: GatewayUrl = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Choose the cascade's confidence threshold on dev. Exits 1 if none reaches the target."""
    if shadow:
        if target is not None:
            raise InputError("Shadow traffic has no success rate. Set calibrate.max_disagreement.")
        settings = reactune.load_config(config, overrides or ())
        _print_shadow_calibration(reactune.calibrate_shadow(settings, workdir, url=url), as_json)
        return
    overrides = with_flags(overrides, {"calibrate.target": target})
    result = reactune.calibrate(reactune.load_config(config, overrides), workdir)
    rows = [_calibration_row(point) for point in result["curve"]]
    print_table(["min_logprob", "right", "steps escalated", "runs escalated"], rows, stderr=as_json)
    if as_json:
        print_json(result)
    else:
        verb = "reaches" if result["reached"] else "comes closest to"
        print(f"Stored {result['chosen']['min_logprob']}, which {verb} {result['target']:.1%}.")
    if not result["reached"]:
        raise typer.Exit(1)


def improve(
    rounds: Annotated[int, typer.Option(min=1, help="How many more rounds to do.")] = 1,
    config: ConfigFile = None,
    overrides: Overrides = None,
    workdir: WorkFolder = None,
    as_json: AsJson = False,
) -> None:
    """Train the student on the teacher's corrections. Exits 1 if no new student is kept."""
    from reactune.reporting import table

    result = reactune.improve(reactune.load_config(config, overrides or ()), workdir, rounds)
    print_table(table.ROUND_HEADINGS, table.rounds_rows(result["rounds"]), stderr=as_json)
    if as_json:
        print_json(result)
    else:
        print(f"The student is {result['model']}. Next: reactune calibrate, then reactune gate")
    if not result["kept"]:
        raise typer.Exit(1)


def _print_shadow_calibration(result: dict[str, Any], as_json: bool) -> None:
    from reactune.reporting import shadow

    print_table(shadow.HEADINGS, shadow.rows(result), stderr=as_json)
    if as_json:
        print_json(result)
    else:
        print(*shadow.sentences(result), sep="\n")
    if not result["reached"]:
        raise typer.Exit(1)


def _calibration_row(point: dict[str, Any]) -> list[str]:
    shares = [point["success_rate"], point["escalated_steps"], point["escalated_runs"]]
    return [str(point["min_logprob"]), *(f"{share:.1%}" for share in shares)]
