"""Converts a model, starts `llama-server` on it, and serves Reactune's API in front of that.

llama-server has an OpenAI API of its own, but it renders templates and splits text with other code
than training did. It also lacks the fields for grammars and `verify` that the other engines take.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from transformers import AutoConfig

from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.secrets import STUDENT_KEY_ENV, read_key
from reactune_serve.engines.api import program
from reactune_serve.engines.api.app import create_app
from reactune_serve.engines.api.keys import RequireKey
from reactune_serve.engines.llamacpp.backend import LlamaBackend
from reactune_serve.model.gguf.writing import write_gguf
from reactune_serve.model.loading import load, silence_transformers

_SLOTS = 4
"""So many replies are written at once, and others wait. On a CPU, more would gain little."""
_MAX_CACHED_TOKENS = 65_536
"""There are fewer slots if they would hold more tokens than this."""
_SPARE_TOKENS = 8
"""llama-server stops a reply a little before its slot is full."""
_PROMPT_CACHE_MB = 1024
_WARNINGS_AND_ERRORS = "2"
"""By default, llama-server logs ten lines for each request."""
_POLL_INTERVAL_S = 0.05
_HUGE_PAGES = {"LLAMA_ARG_LOAD_MODE": "none", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""Each token reads all the weights, which is faster from huge pages than from a mapped file."""


def _parse_arguments() -> argparse.Namespace:
    parser = program.make_parser("reactune_serve.engines.llamacpp")
    parser.add_argument("--llama-server", type=json.loads, required=True, help="a JSON list")
    parser.add_argument("--llama-args", type=json.loads, default=[], help="a JSON list")
    parser.add_argument("--gguf-type", default="q8_0")
    parser.add_argument("--no-prefix-caching", action="store_true")
    return parser.parse_args()


def _start_llama_server(
    args: argparse.Namespace, file: Path, address: str, length: int
) -> subprocess.Popen[bytes]:
    """Start llama-server in this process group, so that the supervisor ends both."""
    slots = max(1, min(_SLOTS, _MAX_CACHED_TOKENS // length))
    command = [*args.llama_server, "--model", str(file), "--host", address, "--no-webui"]
    command += ["--parallel", str(slots), "--ctx-size", str(slots * (length + _SPARE_TOKENS))]
    command += ["--cache-ram", str(_PROMPT_CACHE_MB), "--verbosity", _WARNINGS_AND_ERRORS]
    # Its own template is never used, but it would refuse to start on one that it cannot read.
    command += ["--no-jinja", "--chat-template", "chatml", *args.llama_args]
    environment = {name: value for name, value in os.environ.items() if name != "LLAMA_API_KEY"}
    return subprocess.Popen(command, env=_HUGE_PAGES | environment)


def _wait_until_ready(server: subprocess.Popen[bytes], address: str) -> None:
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=address), trust_env=False) as http:
        while server.poll() is None:
            try:
                if http.get("http://llama-server/health").is_success:
                    return
            except httpx2.TransportError:
                pass
            time.sleep(_POLL_INTERVAL_S)
    sys.exit(f"llama-server ended with status {server.returncode}.")


def _exit_with(server: subprocess.Popen[bytes], folder: TemporaryDirectory[str]) -> None:
    """End this process when llama-server ends, so that nobody takes it for a working server."""
    status = server.wait()
    folder.cleanup()
    print(f"llama-server ended with status {status}.", file=sys.stderr, flush=True)
    os._exit(1)


def main() -> None:
    """Serve the model that the command line names, until a signal arrives."""
    args = _parse_arguments()
    silence_transformers()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # The folder is then removed.
    folder = TemporaryDirectory(prefix="reactune-")
    with folder:
        # Only this user can reach a socket in this folder. A port would be open to any web page.
        file, address = Path(folder.name, "model.gguf"), str(Path(folder.name, "llama.sock"))
        try:
            tokenizer = program.load_tokenizer(args)
            length = program.length_within_limit(args, load(AutoConfig, args.weights))
            write_gguf(
                file, args.weights, tokenizer, args.gguf_type, adapter=args.adapter, bytewise=True
            )
        except ReactuneError as error:
            sys.exit(f"{type(error).__name__}: {error}")
        server = _start_llama_server(args, file, address, length)
        _wait_until_ready(server, address)
        file.unlink()  # llama-server has read it or has it open, so no crash leaves it behind.
        threading.Thread(target=_exit_with, args=(server, folder), daemon=True).start()
        backend = LlamaBackend(address, tokenizer, prefix_caching=not args.no_prefix_caching)
        app = create_app(backend, args.name, length)
        program.serve_forever(RequireKey(app, read_key(STUDENT_KEY_ENV)), args)


if __name__ == "__main__":
    main()
