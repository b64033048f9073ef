"""One process, several, and Ray on a local cluster all write the same files."""

import subprocess
import sys

import pytest

from support import write_lines

STAGES = """
import sys, reactune
log, folder, *settings = sys.argv[1:]
config = reactune.load_config(None, ["curate.test_share=0.1", *settings])
reactune.import_logs([log], f"{folder}/runs.jsonl", config)
odd = lambda run: "odd" if run.question.endswith("7?") else None
counts = reactune.curate(f"{folder}/runs.jsonl", f"{folder}/kept.jsonl", config, filters=[odd])
print(counts["dropped"])
reactune.format_runs(f"{folder}/kept.jsonl", f"{folder}/chat.jsonl", config)
"""


def record(number):
    name, polite = f"user{number % 700}@corp.com", "Please tell me: " * (number % 3 == 0)
    texts = [
        f"{polite}What is the current balance of the account of {name} at branch {number % 700}?"
    ]
    texts += [f"Action: tool{number % 700 // 600}[{name}]", "Observation: 12", "Action: Finish[12]"]
    roles = ["user", "assistant"] * 2
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    return {"messages": messages, "reward": 1} if number % 100 else {"broken": number}


def written_files(log, name, *settings):
    command = [sys.executable, "-c", STAGES, log, log.with_name(name), *settings]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert all(f"'{why}'" in result.stdout for why in ("odd", "duplicate", "near_duplicate"))
    assert len(result.stdout.splitlines()) == 1
    return {path.name: path.read_bytes() for path in log.with_name(name).iterdir()}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("engines") / "log.jsonl", map(record, range(1500)))


@pytest.fixture(scope="module")
def alone(log):
    return written_files(log, "alone", "data.workers=1")


def test_several_processes_write_the_same_files_as_one(log, alone):
    assert written_files(log, "pool", "data.workers=2") == alone


@pytest.mark.cluster
def test_ray_writes_the_same_files_as_one_process(log, alone):
    assert written_files(log, "ray", "data.engine=ray") == alone
