"""Child processes that cannot outlive their parent, even one that is killed outright.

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


@contextmanager
def supervised(
    command: Sequence[str], output: IO[bytes] | int, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` until the block ends. The process ends, with its status, when it does."""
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
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 127

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    def end_with_parent() -> None:
        os.read(0, 1)
        signal_group(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_S)
        signal_group(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda number, _: signal_group(number))
    threading.Thread(target=end_with_parent, daemon=True).start()
    status = child.wait()
    signal_group(signal.SIGKILL)  # Workers that the child left.
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
