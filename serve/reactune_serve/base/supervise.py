"""Runs child processes that cannot outlive their parent, even if the parent gets SIGKILL.

The child runs in a process group of its own, under a small supervisor. The supervisor holds one
end of a pipe; when the parent closes the other, or dies, it ends the whole group.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

_GRACE_S = 10
"""How long the child has to exit after SIGTERM, before it gets SIGKILL."""
# A shell uses the same exit statuses.
_CANNOT_START_STATUS = 127
_SIGNAL_STATUS_BASE = 128
KILLED_STATUS = _SIGNAL_STATUS_BASE + signal.SIGKILL
"""The exit status after SIGKILL, which is how Linux ends a process when memory runs out."""


@contextmanager
def supervised(
    command: Sequence[str], output: IO[bytes] | int, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` until the block ends, and yield its supervisor.

    If the command exits first, the supervisor exits too, with the same status.
    """
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env={**os.environ, **(env or {})},
        start_new_session=True,
    )
    try:
        yield process
    finally:
        assert process.stdin
        process.stdin.close()
        process.wait()


def _supervise(command: Sequence[str]) -> int:
    """Run `command` in the supervisor's process, and return the status to exit with."""
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return _CANNOT_START_STATUS

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # This returns when the parent's end of the pipe closes.
        signal_group(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_S)
        signal_group(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda number, _: signal_group(number))
    threading.Thread(target=end_with_parent, daemon=True).start()
    status = child.wait()
    signal_group(signal.SIGKILL)  # End any workers that the child left behind.
    if status < 0:  # A signal ended the child, and the status is minus its number.
        return _SIGNAL_STATUS_BASE - status
    return status


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
