"""Real agents' logs import with their known counts, and convert to every dialect."""

import pytest

from reactune import curate, format_runs, import_logs, load_config, read_trajectories
from reactune.dialects import DIALECTS

COUNTS = {  # runs, calls, successes, skipped
    "logs/fireact/hotpotqa.jsonl": (500, 885, 500, 0),
    "logs/fireact/hotpotqa-alpaca.json": (500, 885, 500, 0),
    "logs/fireact/multitask.jsonl": (1344, 1756, 1344, 0),
    "logs/tau-bench": (200, 1164, 84, 0),
    "logs/glaive": (300, 216, 0, 0),
    "logs/reflexion": (103, 288, 34, 0),
    "logs/langchain": (26, 24, 0, 0),
    "logs/api/anthropic_messages.jsonl": (16, 35, 0, 0),
    "logs/api/openai_responses.jsonl": (13, 14, 0, 1),
    "logs/langfuse": (5, 4, 0, 0),
    "logs/otel": (3, 6, 0, 0),
    "../cases/traffic/openinference.json": (2, 4, 0, 0),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_and_dialects(shared, tmp_path, name):
    runs, settings = tmp_path / "runs.jsonl", []
    if name.endswith("langchain"):  # It prints no questions.
        rows = "".join(f"{line},Question {line}\n" for line in range(1, 27))
        (tmp_path / "questions.csv").write_text(f"line,question\n{rows}")
        settings = [f"logs.outcomes={tmp_path / 'questions.csv'}"]
    counts = import_logs([shared / name], runs, load_config(None, settings))
    assert (
        tuple(counts[key] for key in ("trajectories", "calls", "successful", "skipped"))
        == COUNTS[name]
    )
    for dialect in DIALECTS:
        # Redaction is half of the time, and is the same in every dialect.
        redaction = [] if dialect == "tools" else ["redact.kinds=[]"]
        config = load_config(None, [f"format.dialect={dialect}", *redaction])
        assert format_runs(runs, tmp_path / "chat.jsonl", config)["examples"] == COUNTS[name][0]
        text = (tmp_path / "chat.jsonl").read_text(encoding="utf-8")
        leaks = ("Episode finished", "Answer is CORRECT", "Correct answer:", "\\u001b", "###STOP")
        assert not [leak for leak in leaks if leak in text]


def test_tau_benchs_successes_keep_all_but_their_failed_calls(shared, tmp_path):
    import_logs([shared / "logs" / "tau-bench"], tmp_path / "runs.jsonl")
    counts = curate(tmp_path / "runs.jsonl", tmp_path / "kept.jsonl")
    assert (counts["kept"], list(counts["masked"])) == (84, ["tool_error"])
    runs = read_trajectories(tmp_path / "kept.jsonl")
    assert sum(any(step.masked for step in run.steps) for run in runs) == 9


def test_few_of_fireacts_runs_are_flagged(shared, tmp_path):
    import_logs([shared / "logs" / "fireact" / "hotpotqa.jsonl"], tmp_path / "runs.jsonl")
    counts = curate(tmp_path / "runs.jsonl", tmp_path / "kept.jsonl")
    assert sum(counts["dropped"].values()) + sum(counts["masked"].values()) < 0.03 * 500
