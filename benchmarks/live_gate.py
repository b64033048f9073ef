"""Takes the shop agent from a recording to a promotion, and then makes its student worse.

The steps and settings are those of docs/start/live.md, with a student that is really trained. The
teacher is a script. The worse student is the same one, trained on further to brush customers off.
It takes the place of the first behind the same URL and name, and the gateway is not told.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import reactune
from reactune.config.workdir import Workdir
from reactune.examples.shop.teacher import TeacherServer
from reactune_serve.base.progress import note
from reactune_serve.engines.server import claim_port, start_server
from reactune_serve.gateway.state import read_state
from reactune_serve.model.folder import ModelFolder

Figures = dict[str, Any]

SETTINGS = [
    "gateway.record=traffic",
    "gateway.risky_tools=start_return",
    "logs.files=traffic",
    "format.results=used",
    "format.terse=true",
    "train.batch_runs=1",
    "eval.arms=tuned",
    "gate.margin=0.1",
    "live.wait_s=10",
]
BATCH = 20
"""The mode is read after so many conversations."""
PAUSE_S = 3
MOST_CONVERSATIONS = 1000
WORSE_EXAMPLES = 30
MESSAGE = re.compile(r'(?<="message": ")(?:[^"\\]|\\.)*')
BRUSH_OFF = "Please see our help pages."


def chat(url: str, start: int, stop: int, pause_s: int = 0) -> Figures:
    """Play these conversations through the gateway, and return their summary."""
    command = [sys.executable, "-m", "reactune.examples.shop", "chat", str(start), str(stop)]
    environment = os.environ | {"OPENAI_BASE_URL": url}
    return json.loads(
        subprocess.check_output([*command, f"--pause={pause_s}", "--json"], env=environment)
    )


def chat_through(url: str, mode: str, start: int, most: int = MOST_CONVERSATIONS) -> Figures:
    """Play conversations while the gateway is in `mode`. Return their counts and the next mode."""
    counts: Counter[str] = Counter()
    started = time.monotonic()
    while (now := reactune.switch(url=url)["mode"]) == mode and counts["conversations"] < most:
        first = start + counts["conversations"]
        summary = chat(url, first, first + BATCH, PAUSE_S)
        counts.update({key: summary[key] for key in ("conversations", "right", "votes")})
        for call in summary["calls"]:
            if call["kind"] == "agent":
                counts[f"{call['served_by']} {call['reason']}".strip()] += call["requests"]
        note(f"{mode}: {dict(counts)}")
    return {**counts, "minutes": round((time.monotonic() - started) / 60, 1), "then": now}


def train_worse(work: Workdir, settings: list[str], epochs: int = 1) -> Path:
    """Train the student further, with one stock phrase as every message to a customer."""
    examples, output = Path("worse.jsonl"), Path("worse")
    with examples.open("w", encoding="utf-8") as file:
        for _, row in islice(reactune.read_records(work.examples), WORSE_EXAMPLES):
            for message in row["messages"]:
                if message["role"] == "assistant":
                    message["content"] = MESSAGE.sub(BRUSH_OFF, message["content"])
            file.write(json.dumps(row) + "\n")
    further = [f"train.start_from={work.model}", f"train.epochs={epochs}", "train.dev_share=0"]
    reactune.train(examples, output, reactune.load_config(None, [*settings, *further]))
    return output


def measure(settings: list[str], recorded: int) -> Figures:
    """Walk through every mode in the working directory, and return the counts of each."""
    config = reactune.load_config(None, settings)
    work, figures = Workdir(config, None), {}
    with reactune.gateway(config) as gateway:
        url = gateway.base_url
        if not work.model.exists():
            chat(url, 0, recorded)
            reactune.run(config)
        worse = train_worse(work, settings)
        student = ModelFolder.open(work.model)
        figures["trained_on"] = student.manifest.training.examples

        reactune.switch("teacher", config=config)  # An earlier walk may have left another mode.
        with reactune.serve(work.model, config) as replica:
            reactune.promote(config, share=0.5, replicas=[replica.base_url], auto=True)
            figures["shadow"] = chat_through(url, "shadow", 1000)
            figures["canary"] = chat_through(url, "canary", 2000)
            figures["cascade"] = chat_through(url, "cascade", 3000, most=2 * BATCH)

        impostor = replace(student.tuned(), weights=str(worse / "merged"))
        with start_server(impostor, config.serve, work.log_path("worse")):
            figures["worse"] = chat_through(url, "cascade", 4000)
    events = read_state(Path("traffic")).trial.events
    return figures | {"events": [event.text for event in events]}


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the recording and the models")
    parser.add_argument("--recorded", type=int, default=500, help="conversations to train on")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    with TeacherServer(0) as teacher:
        threading.Thread(target=teacher.serve_forever, daemon=True).start()
        ports = [f"{name}.port={claim_port('127.0.0.1', 0)}" for name in ("gateway", "serve")]
        settings = [*SETTINGS, f"teacher.base_url={teacher.base_url}", *ports, *args.set]
        print(json.dumps(measure(settings, args.recorded), indent=2))


if __name__ == "__main__":
    main()
