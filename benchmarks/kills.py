"""Kills and restarts `reactune run`, and compares its result with that of an unbroken run.

The project is that of `reactune init`, with a toy model, a round of corrections and a cascade.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from random_model import save_random_model

import reactune

SETTINGS = ["serve.engine=embedded", "agent.max_tokens=24", "collect.limit=100", "eval.limit=10"]
SETTINGS += ["train.checkpoint_steps=10", "train.learning_rate=0.01", "improve.rounds=1"]
SETTINGS += ["improve.tasks=20", "improve.keep_unproven=true", "eval.arms=[teacher,tuned,cascade]"]
# The first that is missing tells the stage that a run was in.
OUTPUTS = {
    "collect": "runs.jsonl",
    "curate": "curated.jsonl.manifest.json",
    "format": "examples.jsonl.manifest.json",
    "train": "model",
    "attempts": "rounds/1/examples.jsonl",
    "second training": "rounds/1/model",
    "its gate": "rounds/1/round.json",
    "calibrate": "model/calibration.json",
    "eval": "eval/arms.json",
    "report": "report.html",
}


def stage(work: Path) -> str | None:
    """Return the first stage whose output is missing, or None if all are done."""
    return next((name for name, file in OUTPUTS.items() if not (work / file).exists()), None)


def result(work: Path) -> object:
    """Return the outputs of a work folder that do not depend on the clock."""
    models = sorted(work.glob("**/reactune.json"))
    arms = sorted(work.glob("eval/last/*.jsonl"))
    return [
        [
            (work / name).read_text("utf-8")
            for name in ("examples.jsonl", "rounds/1/examples.jsonl")
        ],
        [json.loads(path.read_bytes())["weights_hash"] for path in models],
        [[(r.id, r.outcome, r.answer) for r in reactune.read_trajectories(arm)] for arm in arms],
        json.loads((work / "report.json").read_bytes())["gates"],
        [path.name for path in work.glob("**/.*.partial")],
    ]


def timed_stages(command: list[str], work: Path) -> Counter[str]:
    """Run the command to its end, and return about how many seconds each stage took."""
    spent = Counter[str]()
    with subprocess.Popen([*command, str(work)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            spent[stage(work) or "report"] += 0.002
            time.sleep(0.002)
    if process.returncode:
        sys.exit("The unbroken run failed.")
    return spent


def broken_run(command: list[str], work: Path, spent: Counter[str], random: Random) -> list[str]:
    """Try to kill the command at a random time in each stage, and return the stages hit."""
    hit, names = [], list(OUTPUTS)
    for aim in names:
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen([*command, str(work)], stdout=log, stderr=log) as process,
        ):
            first = stage(work)
            while process.poll() is None and stage(work) in names[: names.index(aim)]:
                time.sleep(0.002)
            start_up = spent["collect"] if first == aim != "collect" else 0
            time.sleep(random.uniform(0, start_up + spent[aim]))
            if process.poll() is None:
                hit.append(stage(work) or "report")
            process.send_signal(random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            process.wait()
            log.seek(0)
            if b"Traceback" in (said := log.read()) or process.returncode in (1, 2):
                sys.exit(said.decode()[-3000:])
    subprocess.run([*command, str(work)], stdout=subprocess.DEVNULL, check=True)
    return hit


def main() -> int:
    """Compare each killed run with the unbroken one, and return 1 if any differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random, same = Random(args.seed), []
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "我的 project")
        texts = [path.read_text("utf-8") for path in reactune.init(project)]
        model = save_random_model("toy", texts, project / "toy")
        command = [sys.executable, "-m", "reactune", "run", "-c", str(project / "reactune.yaml")]
        command += [*(f"--set={s}" for s in [*SETTINGS, f"train.model={model}"]), "--workdir"]
        spent = timed_stages(command, project / "whole")
        for number in range(args.runs):
            hit = broken_run(command, work := project / f"broken {number}", spent, random)
            same.append(result(work) == result(project / "whole"))
            print(json.dumps({"killed_in": hit, "same_result": same[-1]}), flush=True)
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main())
