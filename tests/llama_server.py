"""Runs the real `llama-server` that REACTUNE_TEST_LLAMACPP names, with nothing in front of it."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import pytest

from support import wait_for

LLAMA_SERVER = os.environ.get("REACTUNE_TEST_LLAMACPP")
needs_llamacpp = pytest.mark.skipif(not LLAMA_SERVER, reason="REACTUNE_TEST_LLAMACPP is not set")


@contextmanager
def running(file):
    """Yields a function that posts to a path of the server, and returns the reply's JSON."""

    def is_ready():
        assert process.poll() is None, log.read_text()[-2000:]
        with suppress(httpx2.TransportError):
            return http.get("/health").is_success

    with TemporaryDirectory() as folder:
        address, log = f"{folder}/llama.sock", Path(folder, "log")
        command = [LLAMA_SERVER, "--model", file, "--host", address, "--log-file", log]
        command += ["--ctx-size", "512", "--parallel", "1", "--threads", "1"]
        http = httpx2.Client(transport=httpx2.HTTPTransport(uds=address), base_url="http://llama")
        with http, subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(is_ready)
                yield lambda path, **body: http.post(path, json=body, timeout=60).json()
            finally:
                process.kill()


@contextmanager
def converted_and_running(model, tokenizer, gguf_type="f32"):
    from reactune_serve.model.gguf.writing import write_gguf

    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        write_gguf(Path(folder, "model.gguf"), folder, tokenizer, gguf_type, bytewise=True)
        with running(Path(folder, "model.gguf")) as post:
            yield post


@contextmanager
def grammar_judge(texts):
    """Yields a function that says whether llama.cpp lets a GBNF grammar end with one of `texts`.

    Each text is one token. The model is pushed to write that token once, and then to stop.
    """
    from tiny import random_model, real_template, tiny_tokenizer

    tokenizer = tiny_tokenizer(real_template("smollm2"))
    tokenizer.add_tokens(list(texts))

    def accepts(grammar, text):
        wanted = [tokenizer.convert_tokens_to_ids(text), tokenizer.eos_token_id]
        reply = post(
            "/completion",
            prompt=[tokenizer.convert_tokens_to_ids("<|im_start|>")],
            grammar=grammar,
            logit_bias=[[wanted[0], 2000], [wanted[1], 1000]],
            presence_penalty=1500,
            samplers=["penalties", "temperature"],
            temperature=0,
            n_predict=2,
            return_tokens=True,
        )
        return reply["tokens"] == wanted

    with converted_and_running(random_model(vocab_size=len(tokenizer)), tokenizer) as post:
        yield accepts
