"""Calibrates from shadow traffic, and gives the live gate's verdict, when the user asks."""

from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.evaluation.traffic.shadow import route_changes
from reactune.prompts.student_view import StudentView
from reactune.serving.switch import change_route, switch
from reactune.workflows.live.evidence import Evidence, saved_trial
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.state import Route, Trial
from reactune_serve.model.folder import ModelFolder


def calibrate_shadow(
    config: Config, workdir: str | Path | None = None, *, url: str | None = None
) -> Json:
    """Choose each call type's threshold from shadow traffic, and give them to the gateway.

    Returns the figures of each call type. Nothing is changed unless the busiest has a threshold.
    """
    if switch(url=url, config=config).get("auto"):
        raise InputError(
            "The gateway is promoting this student by itself, and chooses its thresholds. Its live "
            "page shows them."
        )
    route, _, evidence = _read_evidence(config, workdir)
    if route.mode != "shadow" or not evidence.traffic.shadow_steps:
        raise InputError(
            f"{evidence.traffic.folder} holds no shadow traffic of a student that is in the shadow "
            "mode now. Run reactune promote --mode shadow, and let the agent work."
        )
    evidence.opinions.ask_all(evidence.cases_for_judge(route))
    result = evidence.calibration()
    if result["reached"]:
        changes = route_changes(result, route, _call_types(route), config.gateway)
        change_route(config.gateway, url, changes)
    return result


def gate_live(config: Config, workdir: str | Path | None = None) -> Json:
    """Compare the two sides of the gateway's canary, and return the `verdict` and `why`."""
    route, trial, evidence = _read_evidence(config, workdir)
    if not route.compares:
        advice = _how_to_get_a_canary(route, trial, evidence)
        raise InputError(f"The gateway is in {route.mode} mode, which compares nothing. {advice}")
    evidence.opinions.ask_all(evidence.cases_for_judge(route))
    return evidence.verdict()


def _how_to_get_a_canary(route: Route, trial: Trial, evidence: Evidence) -> str:
    if route.mode == "shadow" and trial.auto:
        waits_for = evidence.shadow_waits_for(evidence.calibration())
        return f"It will start the canary by itself. {waits_for or 'The student is ready for it.'}"
    last_step = [event.text for event in trial.events[-1:]]
    start = "Start a canary with reactune switch canary, or with reactune promote --auto."
    return " ".join([*last_step, start])


def _read_evidence(config: Config, workdir: str | Path | None) -> tuple[Route, Trial, Evidence]:
    folder = Workdir(config, workdir).recording
    saved = saved_trial(folder)
    if saved is None:
        raise InputError(f"No gateway has recorded to {folder}. Set gateway.record to its folder.")
    route, trial = saved
    evidence = Evidence(config, folder, trial)
    evidence.refresh(trial)
    return route, trial, evidence


def _call_types(route: Route) -> list[str]:
    agents = [ModelFolder.open(model).manifest.agent for model in route.models]
    views = map(StudentView.of_student, agents)
    return [prompt.name for view in views for prompt in view.call_types.prompts]
