import gc
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

# Before anything imports the Hugging Face libraries: tests talk to loopback only.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ.pop("OPENAI_API_KEY", None)
os.environ.pop("SSL_CERT_FILE", None)  # Each HTTP client would take 50 ms to load it.

import pytest
from hypothesis import settings

import support
from provider import Provider
from reactune_serve.base.supervise import supervised
from startup.warm_start import COMMAND_SOCKET, MODEL_SOCKET
from support import EMBEDDINGS, ROOT, STUDENT, TOOLS, wait_for, write_lines

_paths = (str(ROOT / "tests" / "startup"), os.environ.get("PYTHONPATH"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))

gc.set_threshold(100_000)  # As in startup/sitecustomize.py.

settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")

SLOWEST = [
    "contract",
    "evidence",
    "training",
    "walks",
    "workflow",
    "bases",
    "faults",
    "sdk_agents",
    "surface",
    "llamacpp",
    "frameworks",
    "verify",
    "engines",
    "modes",
    "tools",
    "public_logs",
    "collect",
    "cascade",
]
# Every fixture that gives a model to train or serve depends on `warm_start`.
MODEL_FIXTURES = {"warm_start", "embeddings"}
# These test the trainer or an engine, and import torch even to be collected.
MODEL_PATHS = [
    "tests/train",
    "tests/serve/engines/test_contract.py",
    "tests/serve/engines/test_embedded.py",
    "tests/serve/engines/test_gbnf.py",
    "tests/serve/engines/test_gguf.py",
    "tests/serve/engines/test_grammars.py",
    "tests/serve/engines/test_streaming.py",
    "tests/serve/gateway/test_frameworks.py",
    "tests/serve/gateway/test_sdk_agents.py",
]


def pytest_addoption(parser):
    parser.addoption("--no-model", action="store_true", help="run only tests that need no model")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--no-model") and collection_path in [ROOT / p for p in MODEL_PATHS]:
        return True
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    rank = {f"test_{name}.py": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))
    if config.getoption("--no-model"):
        with_model = [item for item in items if MODEL_FIXTURES.intersection(item.fixturenames)]
        config.hook.pytest_deselected(items=with_model)
        items[:] = [item for item in items if item not in with_model]


@contextmanager
def warm_server(variable):
    """Run a server of startup/warm_start.py, and yield the path of its socket."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "socket")
        with supervised([sys.executable, "-m", "warm_start", variable, str(path)], 2) as server:
            wait_for(lambda: path.exists() or server.poll() is not None)
            assert server.poll() is None
            yield str(path)


@pytest.fixture(scope="session", autouse=True)
def _warm_commands():
    """Spares the commands that `support.cli` runs most of their imports."""
    with warm_server(COMMAND_SOCKET) as path:
        support.CLI_VARIABLES[COMMAND_SOCKET] = path
        yield


@pytest.fixture(scope="session")
def warm_start():
    """Spares the trainer and the embedded engine their imports."""
    import torch

    if torch.cuda.is_available():  # A fork cannot use CUDA once its parent has looked for it.
        yield
        return
    with warm_server(MODEL_SOCKET) as path, pytest.MonkeyPatch.context() as patch:
        patch.setenv(MODEL_SOCKET, path)
        yield


@pytest.fixture
def teacher():
    """Stands in for a paid API."""
    with Provider(100, 10) as server:
        yield server


@pytest.fixture
def project(tmp_path, teacher, monkeypatch):
    """A user's folder, which is also the working directory. Returns its config file."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.py").write_text(TOOLS, encoding="utf-8")
    prices = {"fig": 3, "plum": 7, "桃": 9}
    write_lines(
        "train.jsonl", [{"question": f"Price of {k}", "answer": v} for k, v in prices.items()]
    )
    write_lines("test.jsonl", [{"question": "Price of kiwi", "answer": 5}])
    config = tmp_path / "fruit.yaml"
    config.write_text(
        "environment:\n  tools: tools.py:price\n"
        "tasks:\n  train: train.jsonl\n  test: test.jsonl\n"
        f"teacher:\n  base_url: {teacher.url}\n  model: paid\n  max_wait_s: 0.2\n"
    )
    return config


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data in ../shared/data is not here")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, warm_start):
    from tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def smollm(warm_start):
    return downloaded(STUDENT)


@pytest.fixture(scope="session")
def embeddings():
    return downloaded(EMBEDDINGS)


def downloaded(model):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(model, "model.safetensors"), str):
        give_up = pytest.fail if "REACTUNE_TEST_VLLM" in os.environ else pytest.skip
        give_up(f"{model} is not downloaded; `make test` does that")
    return model
