"""Puts a student on duty at the gateway if the gate allows it, and takes it off again."""

from collections.abc import Sequence
from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.evaluation.stage import evaluate
from reactune.reporting import write_report
from reactune.serving.switch import switch
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.model.folder import ModelFolder

_ARMS = {"student": "tuned", "cascade": "cascade", "canary": "cascade", "shadow": None}


def gate(config: Config, workdir: str | Path | None = None, arm: str | None = None) -> Json:
    """Evaluate what is not stored yet, and give the verdict on `arm`, or on the best student."""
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
) -> Json:
    """Have the running gateway serve a copy of the work folder's model. Returns the new route."""
    if mode and mode not in _ARMS:
        raise InputError(f"There is no mode {mode!r} to promote to. Choose: {', '.join(_ARMS)}.")
    work = Workdir(config, workdir)
    folder, verdict = ModelFolder.open(work.model), None
    switch(url=url, config=config)  # Without a gateway, nothing is worth evaluating.
    if not force and mode != "shadow":
        verdict = gate(config, workdir, mode and _ARMS[mode])
        if verdict["verdict"] != "pass":
            raise ReactuneError(
                f"Not promoted. {verdict['why']} Try reactune improve, or --mode shadow; "
                "--force overrides the gate."
            )
    mode = mode or ("student" if verdict and verdict["arm"] == "tuned" else "cascade")
    if ModelFolder.open(work.model).manifest.weights_hash != folder.manifest.weights_hash:
        raise ReactuneError(f"{work.model} changed while it was judged. Promote it again.")
    # The work folder's model changes with the next training, and the way back must not.
    release = folder.copy_to(work.releases / folder.tuned().name)
    route = switch(
        mode, share=share, models=[release.path], replicas=replicas, url=url, config=config
    )
    return route | {"gate": verdict}


def rollback(config: Config | None = None, url: str | None = None) -> Json:
    """Undo the gateway's last promotion or switch, and return the route that is then in force."""
    return switch(back=True, url=url, config=config)
