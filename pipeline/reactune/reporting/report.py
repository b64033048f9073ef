"""Joins the stages' results into the report. Gates and costs follow today's settings."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from reactune.config.rounds import read_rounds
from reactune.config.schema import Config
from reactune.config.thresholds import calibrated, read_calibration
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import STUDENTS
from reactune.evaluation.cost import costs
from reactune.evaluation.gate import compare, decide
from reactune.evaluation.stage import LOG
from reactune.reporting.browser import browser
from reactune.reporting.page import render_html
from reactune.reporting.verdict import verdict
from reactune.store.manifest import read_summary
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import (
    read_versioned_json,
)
from reactune_serve.gateway.contracts import PROMPT_CHANGED
from reactune_serve.model.folder import ModelFolder

Runs = Mapping[str, Sequence[Trajectory]]


def write_report(config: Config, workdir: str | Path | None = None) -> Json:
    """Write `report.json` and `report.html` from the work folder's last evaluation."""
    work = Workdir(config, workdir)
    report: Json = _evaluation(work) | {"name": config.name, "reactune": version("reactune")}
    arms, on_tasks = report["arms"], report["mode"] in ("tasks", "command")
    names = [*arms, *([] if on_tasks else [LOG])]
    runs = {name: list(read_trajectories(work.last(name))) for name in names}
    report |= _student(config, work, arms) | {"data": read_summary(work.curated)}
    students = [name for name in STUDENTS if name in arms]
    report["differences"] = {
        name: {other: compare(runs[name], runs[other]) for other in arms if other not in students}
        for name in students
    }
    report["gates"] = {name: _gate(config, report, runs, name) for name in students}
    report["cost"] = _cost(config, work, report, runs) if on_tasks else None
    report["verdict"] = verdict(report)
    write_text(work.report, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
    write_text(work.report.with_suffix(".html"), render_html(report, browser(runs, config)))
    return report


def _evaluation(work: Workdir) -> Json:
    if not work.evaluation.exists():
        raise InputError(f"{work.path} holds no evaluation. Make one with: reactune eval")
    return read_versioned_json(work.evaluation, "Write it again with: reactune eval", ["arms"])


def _student(config: Config, work: Workdir, arms: Json) -> Json:
    """`training` counts every round, kept or not. Its loss is that of the rounds that were."""
    if not work.model.exists():
        return {"training": None, "rounds": [], "calibration": None}
    folder, rounds = ModelFolder.open(work.model), read_rounds(work)
    if any(arms[name]["model"] != folder.tuned().name for name in STUDENTS if name in arms):
        raise InputError(f"{work.model} has changed since its evaluation. Run: reactune eval")
    first = (ModelFolder.open(work.round(0).model) if rounds else folder).manifest.training
    training = {"base_model": folder.manifest.base_model, **first.model_dump(mode="json")}
    training["first"] = {"examples": first.examples, "seconds": first.seconds}
    for record in rounds:
        phases = record.pop("training")
        if record["kept"]:
            start = training["loss"][-1][0]
            training["loss"] = training["loss"] + [[start + s, v] for s, v in phases[0]["loss"]]
        for key in ("examples", "seconds", "steps", "tokens", "tokens_computed"):
            training[key] = round(training[key] + sum(phase[key] for phase in phases), 1)
    calibration = read_calibration(folder)
    threshold = calibrated(config.gateway, folder).min_logprob
    if calibration and "cascade" in arms and arms["cascade"]["min_logprob"] != threshold:
        raise InputError("The cascade was evaluated at another threshold. Run: reactune eval")
    return {
        "training": training,
        "rounds": rounds,
        "calibration": calibration and calibration.model_dump(),
    }


def _gate(config: Config, report: Json, runs: Runs, name: str) -> Json:
    against, idle, objection = config.gate.against, report["idle"], None
    arm = report["arms"][name]
    unserved = (
        arm["escalated_steps"] if name == "tuned" else arm["escalations"].get(PROMPT_CHANGED, 0)
    )
    if idle is None:
        objection = (
            "Following a log shows imitation, not success. Set eval.command to your agent and "
            f"tasks.{report['split']} to questions with answers."
        )
    elif against not in runs:
        objection = f"There is no {against} arm to compare with. Set one up, or set gate.against."
    elif idle["successes"] > config.gate.max_idle * idle["tasks"]:
        objection = (
            f"An agent that does nothing passes {idle['successes']} of {idle['tasks']} tasks. "
            "Mend the checker, or raise gate.max_idle."
        )
    elif (report["arms"][against]["success_rate"] or 0) <= config.gate.margin:
        objection = f"Even {against} gets next to nothing right. Check the tools and the checker."
    elif unserved > config.gate.max_errors * arm["steps"]:
        objection = (
            f"The gateway gave {unserved} of {arm['steps']} steps to the teacher, as "
            f"{next(iter(arm['escalations']))}. Train the student on this agent's recording."
        )
    elif name == "cascade" and report["split"] == "dev" and report["calibration"]:
        objection = "The cascade was calibrated on these tasks. Set eval.split=test."
    return decide(runs[name], runs.get(against, ()), config.gate, against, objection)


def _cost(config: Config, work: Workdir, report: Json, runs: Runs) -> Json:
    files = [work.runs, *(work.round(each["round"]).collected for each in report["rounds"])]
    if report["mode"] == "command":
        files += [work.round(each["round"]).attempts for each in report["rounds"]]
    stored = (run for path in files if path.exists() for run in read_trajectories(path))
    taught = (run for run in stored if run.origin.kind not in ("import", "recording"))
    seconds = (report["training"] or {}).get("seconds", 0)
    return costs(config, report["arms"], runs, seconds, taught)
