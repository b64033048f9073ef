"""Has the gateway serve a student if the gate allows it, and undoes such a promotion."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.evaluation.gate import unproven_call_types
from reactune.evaluation.stage import evaluate
from reactune.prompts.student_view import StudentView
from reactune.reporting import write_report
from reactune.serving.switch import change_route, switch
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.gateway.settings import Mode
from reactune_serve.model.folder import ModelFolder

_ARM_BY_MODE = {"student": "tuned", "cascade": "cascade", "canary": "cascade", "shadow": None}
"""The arm that must pass the gate for each mode. A shadow's replies reach no client."""


def gate(config: Config, workdir: str | Path | None = None, arm: str | None = None) -> Json:
    """Return the gate's verdict on `arm`, or on the best student arm.

    It first evaluates whatever is not stored yet, and writes the report.
    """
    evaluate(config, workdir)
    report = write_report(config, workdir)
    name = arm or report["verdict"]["arm"]
    if name not in report["gates"]:
        raise InputError(
            f"There is no {name or 'student'} arm to judge. Put tuned or cascade in eval.arms; "
            "a cascade also needs teacher.base_url."
        )
    result: Json = report["gates"][name]
    return {"arm": name} | result


def promote(
    config: Config,
    workdir: str | Path | None = None,
    *,
    mode: str | None = None,
    share: float | None = None,
    replicas: Sequence[str] = (),
    url: str | None = None,
    force: bool = False,
    auto: bool = False,
) -> Json:
    """Have the running gateway serve a copy of the work folder's model, and return the new route.

    Without `mode`, the student serves alone if that passes the gate, and otherwise in a cascade.
    Raises `ReactuneError` if the gate does not pass. `force` and the shadow mode skip the gate.
    With `auto`, the student starts in the shadow, and the gateway promotes it on live evidence.
    """
    if auto:
        _check_automatic(mode, force, config.gateway.share if share is None else share)
        mode = "shadow"
    if mode and mode not in _ARM_BY_MODE:
        modes = ", ".join(_ARM_BY_MODE)
        raise InputError(f"There is no mode {mode!r} to promote to. Choose: {modes}.")
    work = Workdir(config, workdir)
    folder = ModelFolder.open(work.model)
    switch(url=url, config=config)  # This fails early if no gateway runs. It changes nothing.

    verdict = None
    if not force and mode != "shadow":
        verdict = _require_pass(config, workdir, mode)
    if not mode:
        passed_alone = verdict is not None and verdict["arm"] == "tuned"
        mode = "student" if passed_alone else "cascade"
    if ModelFolder.open(work.model).manifest.weights_hash != folder.manifest.weights_hash:
        raise ReactuneError(f"{work.model} changed while it was judged. Promote it again.")
    # The next training replaces the work folder's model, but a rollback must still find this one.
    release = folder.copy_to(work.releases / folder.tuned().name)
    changes: Json = {
        "mode": mode,
        "models": [str(release.path.absolute())],
        "replicas": list(replicas),
        "call_types": _modes_of_call_types(folder, verdict, config.gateway.call_types),
    }
    if auto:
        changes |= {"auto": True, "share": config.gateway.share}
    if share is not None:
        changes["share"] = share
    return change_route(config.gateway, url, changes) | {"gate": verdict}


def _check_automatic(mode: str | None, force: bool, share: float) -> None:
    if force or mode not in (None, "shadow"):
        raise InputError("--auto chooses each mode on evidence. Leave out --mode and --force.")
    if not 0 < share < 1:
        raise InputError("A canary needs conversations on both sides. Give a --share such as 0.2.")


def _modes_of_call_types(
    folder: ModelFolder, verdict: Json | None, configured: Mapping[str, Mode]
) -> dict[str, Mode]:
    """Return the configured modes, and `teacher` for each call type that the pass leaves out."""
    modes = dict(configured)
    if verdict:
        prompts = StudentView.of_student(folder.manifest.agent).call_types.prompts
        for name in unproven_call_types(verdict, (p.name for p in prompts if p.learnt)):
            note(f"promote: {name} stays with the teacher. The student took no such step in eval.")
            modes[name] = "teacher"
    return modes


def _require_pass(config: Config, workdir: str | Path | None, mode: str | None) -> Json:
    arm = _ARM_BY_MODE[mode] if mode else None
    verdict = gate(config, workdir, arm)
    if verdict["verdict"] != "pass":
        raise ReactuneError(
            f"Not promoted. {verdict['why']} Try reactune improve, or --mode shadow; "
            "--force overrides the gate."
        )
    return verdict


def rollback(config: Config | None = None, url: str | None = None) -> Json:
    """Undo the gateway's last promotion or switch, and return the route that is then in force."""
    return switch(back=True, url=url, config=config)
