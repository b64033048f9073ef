"""The newest vLLM's own parser reads the arguments that Reactune would start it with.

REACTUNE_TEST_NEWEST_VLLM names a Python that has that vLLM. It needs no GPU.
"""

import json
import os
import subprocess

import pytest

from reactune_serve.engines import vllm
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable

PYTHON = os.environ.get("REACTUNE_TEST_NEWEST_VLLM")
pytestmark = pytest.mark.skipif(not PYTHON, reason="REACTUNE_TEST_NEWEST_VLLM is not set")

PARSE = """
import json, sys
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
vllm.platforms.current_platform = CpuPlatform()
from vllm.config import SpeculativeConfig
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

for arguments in json.load(sys.stdin):
    try:
        parsed = make_arg_parser(FlexibleArgumentParser()).parse_args(arguments)
        validate_parsed_serve_args(parsed)
        SpeculativeConfig(**parsed.speculative_config)
        print("RESULT ok")
    except (SystemExit, ValueError) as error:
        print("RESULT", repr(error))
"""


def test_the_newest_vllm_takes_every_argument(tmp_path, monkeypatch):
    ask = "from importlib.metadata import version; print(version('vllm'))"
    version = subprocess.check_output([PYTHON, "-c", ask], text=True)
    monkeypatch.setattr(vllm.Vllm, "version", lambda _: f"vLLM {version}")
    template = tmp_path / "template.jinja"
    template.write_text("{{ messages }}<tool_call>")
    merged = Servable("student", str(tmp_path), template)
    adapter = Servable("student", str(tmp_path), template, tmp_path, rank=12)

    def arguments(model, has_gpu, **settings):
        monkeypatch.setattr(vllm, "has_gpu", lambda: has_gpu)
        return vllm.Vllm(["vllm"], ServeSettings(**settings)).command(model, 4096)[2:]

    ours = [
        arguments(merged, True, drafter="phrases"),
        arguments(adapter, True, prefix_caching=False, max_model_len=4096),
        arguments(merged, False),
    ]
    wrong = [[*ours[0], "--no-such-flag"], [part.replace('"suffix"', '"gone"') for part in ours[0]]]
    done = subprocess.run(
        [PYTHON, "-c", PARSE],
        input=json.dumps(ours + wrong),
        env=os.environ | {"VLLM_NO_USAGE_STATS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    results = [line for line in done.stdout.splitlines() if line.startswith("RESULT")]
    accepted = [result == "RESULT ok" for result in results]
    assert accepted == [True] * len(ours) + [False] * len(wrong), (results, done.stderr[-2000:])
