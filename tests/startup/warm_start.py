"""Starts programs as forks of a process that has already done their slow imports.

Importing torch and transformers takes about eight seconds, and the tests start the trainer and the
embedded engine about fifty times. They also run over a hundred short commands. So a server does the
imports once, and forks for each start. The process that was started hands its arguments,
environment and streams to that fork. It then passes signals on, and exits with the fork's status.
The fork runs the real program, unchanged.

Commands start warm only through `support.cli`. A test that watches the trainer's or the engine's
process, or limits it, starts it in `cold_environment()`.
"""

import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading

MODEL_SOCKET = "REACTUNE_TEST_WARM_MODEL"
COMMAND_SOCKET = "REACTUNE_TEST_WARM_COMMAND"
# For each program, the variable that holds the path of its server's socket.
PROGRAMS = {
    "reactune_serve.engines.embedded": MODEL_SOCKET,
    "reactune_train.worker": MODEL_SOCKET,
    "reactune": COMMAND_SOCKET,
}
IMPORTS = {
    MODEL_SOCKET: [
        "reactune_serve.engines.api.app",
        "reactune_serve.engines.embedded.model",
        "reactune_train.fit",
        "transformers.models.llama.modeling_llama",
        "uvicorn",
    ],
    # Only the lower layers, so that a command's own late imports are still tested.
    COMMAND_SOCKET: [
        "chardet",
        "httpx2",
        "reactune.config.load",
        "reactune.dialects.messages",
        "reactune.redaction",
        "typer",
    ],
}


def cold_environment():
    """Return this process's environment, changed so that the programs start by themselves."""
    return {name: value for name, value in os.environ.items() if name not in IMPORTS}


def hand_over():
    """If this process is one of `PROGRAMS`, let a fork do its work, and exit with its status."""
    match sys.orig_argv:
        case [_, "-m", program, *arguments] if PROGRAMS.get(program, "") in os.environ:
            server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        case _:
            return
    server.connect(os.environ[PROGRAMS[program]])
    folder = os.getcwd()  # noqa: PTH109 (importing pathlib would slow every process)
    request = {"argv": [program, *arguments], "env": dict(os.environ), "cwd": folder}
    socket.send_fds(server, [json.dumps(request).encode()], [0, 1, 2])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    os._exit(server.recv(1)[0])


def fork_for_each_client(variable, path):
    """Listen at `path`. This returns only in a fork, with the connection to that fork's client."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen()
    for name in IMPORTS[variable]:
        importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Nobody waits for these forks.
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return client
        client.close()


def run_program(client):
    """Run the program that `client` asks for, with the client's streams, folder and variables."""
    message, streams, _, _ = socket.recv_fds(client, 2**20, 3)
    if program_pid := os.fork():
        watch_program(program_pid, client)
    client.close()
    request = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The server's stream objects remember what kind of file they had, so they are made again.
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.chdir(request["cwd"])
    sys.path[0] = request["cwd"]  # As `python -m` sets it.
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def watch_program(pid, client):
    """Pass the client's signals to the program, and the program's exit status to the client."""

    def pass_signals():
        while number := client.recv(1):
            os.kill(pid, number[0])
        os.kill(pid, signal.SIGKILL)  # The client itself was killed.

    threading.Thread(target=pass_signals, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        client.send(bytes([status if status >= 0 else 128 - status]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    run_program(fork_for_each_client(*sys.argv[1:]))
