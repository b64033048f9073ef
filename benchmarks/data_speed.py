"""Times the import, curate and format commands on copies of FireAct's runs.

A number in the question makes each copy distinct. Each stage runs as the real command, so the time
includes its start. Memory is the peak of the sum over the command and its workers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import psutil

LOG = Path(__file__).parents[2] / "shared" / "data" / "logs" / "fireact" / "hotpotqa.jsonl"


def write_log(source: Path, path: Path, runs: int) -> None:
    """Write a log of `runs` distinct records, by repeating and numbering those in `source`."""
    records = [json.loads(line) for line in source.read_bytes().splitlines()]
    with path.open("w", encoding="utf-8") as file:
        for number, record in zip(range(runs), cycle(records)):
            first, *rest = record["messages"]
            asked = first | {"content": f"{first['content']} (case {number})"}
            file.write(json.dumps({"messages": [asked, *rest]}) + "\n")


def stage(*arguments: object) -> dict[str, Any]:
    """Run one `reactune` command, and return its time, peak memory and counts."""
    command = [sys.executable, "-m", "reactune", *map(str, arguments), "--json"]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds, said = time.perf_counter() - started, json.loads(process.stdout.read() or "{}")
    counts = {key: said[key] for key in ("trajectories", "kept", "examples") if key in said}
    return {"seconds": round(seconds, 2), "peak_mb": round(peak / 2**20), **counts}


def measure(source: Path, runs: int, engine: str) -> dict[str, Any]:
    """Send a log of `runs` records through the three stages, and return their figures."""
    with tempfile.TemporaryDirectory() as name:
        log, imported, kept, examples = (Path(name, f"{n}.jsonl") for n in "abcd")
        write_log(source, log, runs)
        stages = {
            "import": stage("import", log, "-o", imported, "--engine", engine),
            "curate": stage("curate", imported, "-o", kept, "--engine", engine),
            "format": stage("format", kept, "-o", examples, "--engine", engine),
        }
    assert stages["import"]["trajectories"] == runs and stages["format"]["examples"] > 0.9 * runs
    seconds = sum(result["seconds"] for result in stages.values())
    peak = max(result["peak_mb"] for result in stages.values())
    totals = {"seconds": round(seconds, 1), "runs_per_s": round(runs / seconds), "peak_mb": peak}
    return {"runs": runs, **totals, **stages}


def refusals() -> dict[str, float]:
    """Return the seconds that an import takes when one of its two records is over a limit."""
    good = json.dumps({"messages": [{"role": r, "content": "Hi"} for r in ("user", "assistant")]})
    bad = {"none": "{}", "100_mb": json.dumps({"messages": "x" * 100 * 2**20})}
    bad["nested_million"] = '{"messages": ' + "[" * 10**6 + "]" * 10**6 + "}"
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, record in bad.items():
            Path(folder, name).write_text(f"{good}\n{record}\n", encoding="utf-8")
            result = stage("import", Path(folder, name), "-o", Path(folder, "out"))
            assert result["trajectories"] == 1
            seconds[name] = result["seconds"]
    return seconds


def main() -> None:
    """Measure each size of log, and print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--log", type=Path, default=LOG)
    parser.add_argument("--engine", default="local")
    parser.add_argument("--json", action="store_true", help="Print on one line.")
    args = parser.parse_args()
    sizes = [measure(args.log, runs, args.engine) for runs in args.runs]
    result = {"sizes": sizes, "growth": round(sizes[-1]["seconds"] / sizes[0]["seconds"], 1)}
    result |= {"refusal_seconds": refusals(), "cores": os.cpu_count()}
    print(json.dumps(result, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
