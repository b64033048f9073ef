"""The drafter, called as vLLM calls it. test_contract runs it in vLLM."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from reactune_serve.engines import vllm
from reactune_serve.engines.plugins import reactune_drafter
from reactune_serve.engines.settings import ServeSettings


@pytest.fixture
def drafter():
    ahead, model = SimpleNamespace(num_speculative_tokens=4), SimpleNamespace(max_model_len=200)
    return reactune_drafter.Drafter(SimpleNamespace(speculative_config=ahead, model_config=model))


def steps_to_write(drafter, prompt, reply):
    """Each character is a token. A step takes the guesses that are right, and one token more."""
    row, at, draft, steps = np.array([*map(ord, prompt + reply)]), len(prompt), [], 0
    while at < len(row):
        right = next(
            (n for n, (a, b) in enumerate(zip(draft, row[at:], strict=False)) if a != b), len(draft)
        )
        new = row[at : at + right + 1].tolist()
        at, steps = at + len(new), steps + 1
        (draft,) = drafter.propose([new], [at], [row], slot_mappings=None)
        assert len(draft) <= min(4, max(0, 199 - at))
    return steps


def test_it_learns_stock_phrases_and_copies_the_rest(drafter):
    names = [
        "青岛啤酒股份有限公司",
        "ABCDEFGHIJ",
        "0123456789",
        "KLMNOPQRST",
        "абвгдежзик",
        "αβγδεζηθικ",
    ]
    steps = [steps_to_write(drafter, f"{name}?>", f"lookup: {name}.") for name in names]
    assert steps[0] > 10 and steps[-1] <= 8  # Of 19 tokens.


def test_it_stays_within_the_context_and_skips_rows_without_a_new_token(drafter):
    assert steps_to_write(drafter, "ab" * 90, "ab" * 10) < 10
    assert drafter.propose([[], [7]], np.array([3, 3]), np.full((4, 9), 7))[0] == []


def test_its_memory_is_bounded(drafter, monkeypatch):
    monkeypatch.setattr(reactune_drafter, "_MAX_PHRASES", 50)
    steps_to_write(drafter, ">", "".join(map(chr, range(1000, 1150))))
    assert len(drafter._phrases) <= 55


def test_it_loads_in_an_environment_without_reactune(tmp_path):
    env = vllm.Vllm(["vllm"], ServeSettings(drafter="phrases")).environment()
    command = [sys.executable, "-S", "-c", "from reactune_drafter import Drafter"]
    assert subprocess.run(command, env=env, cwd=tmp_path).returncode == 0
