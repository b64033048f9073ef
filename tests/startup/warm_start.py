"""Starts the trainer and the embedded engine from a process that has already imported torch.

Importing torch and transformers takes about eight seconds, and the tests start these two programs
about fifty times. So one server imports them once, and forks for each start. The process that the
product started hands its arguments, environment and streams to that fork. It then passes signals
on, and exits with the fork's status. The fork runs the real program, unchanged.

A test that watches these processes, or limits them, starts them in `cold_environment()` instead.
"""

import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback

VARIABLE = "REACTUNE_TEST_WARM_START"
PROGRAMS = ("reactune_serve.engines.embedded", "reactune_train.worker")
IMPORTS = (
    "reactune_serve.engines.embedded.api",
    "reactune_serve.engines.embedded.model",
    "reactune_train.fit",
    "transformers.models.llama.modeling_llama",
    "uvicorn",
)


def cold_environment():
    """Return this process's environment, changed so that the programs start by themselves."""
    return {name: value for name, value in os.environ.items() if name != VARIABLE}


def hand_over():
    """If this process is one of `PROGRAMS`, let a fork do its work, and exit with its status."""
    arguments = sys.orig_argv[1:]
    if len(arguments) < 2 or arguments[0] != "-m" or arguments[1] not in PROGRAMS:
        return
    fork = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    fork.connect(os.environ[VARIABLE])
    start = {"argv": arguments[1:], "env": dict(os.environ), "cwd": os.getcwd()}  # noqa: PTH109
    socket.send_fds(fork, [json.dumps(start).encode()], [0, 1, 2])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: fork.send(bytes([number])))
    status = fork.recv(1) or b"\1"
    os._exit(status[0])


def serve(path):
    """Fork once for each connection to the socket at `path`."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Nobody waits for the forks.
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen()
    for name in IMPORTS:
        importlib.import_module(name)
    while True:
        with listener.accept()[0] as starter:
            if os.fork() == 0:
                try:
                    starter.send(bytes([run_program(starter)]))
                finally:
                    os._exit(0)


def run_program(starter):
    """Run what `starter` asks for, in its surroundings, and return the exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    message, streams, _, _ = socket.recv_fds(starter, 2**20, 3)
    start = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(start["cwd"])
    os.environ.clear()
    os.environ.update(start["env"])
    sys.argv = start["argv"]
    threading.Thread(target=follow_signals, args=[starter], daemon=True).start()
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def follow_signals(starter):
    """Take each signal that `starter` gets, and die when it does."""
    while number := starter.recv(1):
        os.kill(os.getpid(), number[0])
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    serve(sys.argv[1])
