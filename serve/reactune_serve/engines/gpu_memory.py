"""Chooses how much of a GPU's memory a server takes, so that others fit beside it."""

import os
import shutil
import subprocess

USUAL_SHARE = 0.45
"""This leaves room for a second student during a switch, or for training beside a live one."""
MOST = 0.92

_SPARE_SHARE = 0.04
"""The server's own CUDA context takes memory before it counts what is free."""
_LEAST = 0.01
_QUERY_TIMEOUT_S = 30


def has_gpu() -> bool:
    """Say whether this machine has a GPU driver. It loads no torch."""
    return bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi"))


def share_within_free_memory(wanted: float) -> float:
    """Return `wanted`, or less if less of the GPU's memory is free."""
    return round(max(min(wanted, _free_share() - _SPARE_SHARE), _LEAST), 2)


def _free_share() -> float:
    """Return the free share of the first visible GPU's memory, or 1 if that is not known."""
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    command = ["nvidia-smi", f"--id={device}", "--query-gpu=memory.free,memory.total"]
    command.append("--format=csv,noheader,nounits")
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_S)
        free, total = map(float, result.stdout.split(","))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return 1
    return free / total
