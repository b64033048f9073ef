"""Serves a scripted student that knows the prompt of whatever the gateway has recorded."""

from contextlib import contextmanager
from pathlib import Path

from provider import Provider
from reactune_serve.model.folder import MANIFEST
from reactune_serve.model.manifest import Manifest
from support import cli_json


@contextmanager
def student_of_recording(start):
    """Restarts the gateway as a cascade. Yields its client and the student's server."""
    start.stop()
    cli_json("import", "traffic", "-o", "runs.jsonl")
    agent = cli_json("format", "runs.jsonl", "--prompt", "drop", "-o", "rows.jsonl")["agent"]
    Path("model").mkdir()
    manifest = Manifest(base_model="base", weights_hash="a" * 12, rank=8, agent=agent)
    (Path("model") / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    with Provider() as student:
        settings = ["mode=cascade", "models=model", f"replicas={student.url}", "verify=false"]
        yield start(*settings), student
