"""Computes the figures of the report from what the stages have stored in a work folder.

Gates and costs follow the current settings, so a new margin or price needs no new evaluation.
"""

from collections.abc import Iterator
from importlib.metadata import version

from reactune.config.rounds import read_rounds
from reactune.config.schema import Config
from reactune.config.thresholds import read_calibration, with_calibrated_threshold
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import STUDENTS
from reactune.evaluation.cost import compute_costs
from reactune.evaluation.gate import RunsByArm, compare, gate_student, overall_verdict
from reactune.evaluation.shares import saved_cost_share
from reactune.evaluation.stage import LOG
from reactune.llm.prices import PriceList
from reactune.store.manifest import read_summary
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import read_versioned_json
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import ModelFolder

_SUMMED_OVER_ROUNDS = ("examples", "seconds", "steps", "tokens", "tokens_computed")


def compute_report(config: Config, work: Workdir) -> tuple[Json, RunsByArm]:
    """Return the figures of the last evaluation, and the runs that they come from.

    The figures are all of `report.json` except the sentences that explain the verdict.
    """
    report: Json = _read_evaluation(work) | {"name": config.name, "reactune": version("reactune")}
    arms = report["arms"]
    ran_tasks = report["mode"] in ("tasks", "command")
    names = list(arms)
    if not ran_tasks:
        names.append(LOG)
    runs = {name: list(read_trajectories(work.last_runs_path(name))) for name in names}
    report |= _describe_student(work, arms, config.gateway)
    report["candidates"] = _read_choice(work, report["training"])
    report["data"] = read_summary(work.curated)

    students = [name for name in STUDENTS if name in arms]
    others = [name for name in arms if name not in students]
    report["differences"] = {
        name: {other: compare(runs[name], runs[other]) for other in others} for name in students
    }
    prices = PriceList.from_config(config)
    teacher_model = arms.get("teacher", {}).get("model")
    report["gates"] = {}
    for name in students:
        cost_share = saved_cost_share(prices, runs[name], runs.get("teacher", ()), teacher_model)
        report["gates"][name] = gate_student(name, report, runs, config.gate, cost_share)
    report["cost"] = None
    if ran_tasks:
        training_seconds = (report["training"] or {}).get("seconds", 0)
        collected = _read_collected_runs(work, report)
        report["cost"] = compute_costs(config, arms, runs, training_seconds, collected)
    report["verdict"] = overall_verdict(report["gates"])
    return report, runs


def _read_evaluation(work: Workdir) -> Json:
    if not work.evaluation.exists():
        raise InputError(f"{work.path} holds no evaluation. Make one with: reactune eval")
    return read_versioned_json(work.evaluation, "Write it again with: reactune eval", ["arms"])


def _read_choice(work: Workdir, training: Json | None) -> Json | None:
    """Return how the student's base was chosen, or None if it was not chosen among candidates."""
    if not (training and work.choice.exists()):
        return None
    choice = read_versioned_json(work.choice, "Write it again with: reactune run", ["chosen"])
    return choice if choice["chosen"] == training["base_model"] else None


def _describe_student(work: Workdir, arms: Json, gateway: GatewaySettings) -> Json:
    """Return the report's `training`, `rounds` and `calibration`.

    Raises `InputError` if the student or its threshold has changed since the evaluation.
    """
    if not work.model.exists():
        return {"training": None, "rounds": [], "calibration": None}
    folder = ModelFolder.open(work.model)
    rounds = read_rounds(work)
    if any(arms[name]["model"] != folder.tuned().name for name in STUDENTS if name in arms):
        raise InputError(f"{work.model} has changed since its evaluation. Run: reactune eval")
    training = _sum_training(work, folder, rounds)
    for record in rounds:
        del record["training"]  # The report shows only the sums.
    result: Json = {"training": training, "rounds": rounds, "calibration": None}

    if calibration := read_calibration(folder):
        threshold = with_calibrated_threshold(gateway, folder).min_logprob
        if "cascade" in arms and arms["cascade"]["min_logprob"] != threshold:
            raise InputError("The cascade was evaluated at another threshold. Run: reactune eval")
        result["calibration"] = calibration.model_dump()
    return result


def _sum_training(work: Workdir, student: ModelFolder, rounds: list[Json]) -> Json:
    """Add up the first training and every round. The loss curve has only the rounds kept."""
    first = student.manifest.training
    if rounds:
        first = ModelFolder.open(work.round(0).model).manifest.training
    training = {"base_model": student.manifest.base_model, **first.model_dump(mode="json")}
    training["first"] = {"examples": first.examples, "seconds": first.seconds}
    for record in rounds:
        phases = record["training"]
        if record["kept"]:
            last_step = training["loss"][-1][0]
            training["loss"] += [[last_step + step, loss] for step, loss in phases[0]["loss"]]
        for key in _SUMMED_OVER_ROUNDS:
            training[key] = round(training[key] + sum(phase[key] for phase in phases), 1)
    return training


def _read_collected_runs(work: Workdir, report: Json) -> Iterator[Trajectory]:
    """Yield the runs that were made in order to train. Logs existed anyway, so they are free."""
    round_folders = [work.round(record["round"]) for record in report["rounds"]]
    paths = [work.runs, *(folder.collected for folder in round_folders)]
    if report["mode"] == "command":  # These attempts ran in a cascade, which asks the teacher.
        paths += [folder.attempts for folder in round_folders]
    for path in paths:
        if not path.exists():
            continue
        for run in read_trajectories(path):
            if run.origin.kind not in ("import", "recording"):
                yield run
