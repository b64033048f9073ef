import os
from unittest import mock

# Before anything imports the Hugging Face libraries: tests talk to loopback only.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ.pop("OPENAI_API_KEY", None)

import pytest
from hypothesis import settings

from provider import Provider
from support import EMBEDDINGS, ROOT, STUDENT, TOOLS, write_lines

_paths = (str(ROOT / "tests" / "startup"), os.environ.get("PYTHONPATH"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))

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
    "faults",
    "frameworks",
    "verify",
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    rank = {f"test_{name}.py": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


@pytest.fixture(scope="module")
def training_in_process():
    """Trains for real, but spares each job the seconds in which a new process imports torch."""
    from reactune_train.fit import fit
    from reactune_train.job import Job

    def run(job_file, _):
        with mock.patch.dict(os.environ):  # `fit` sets a variable, which later jobs would inherit.
            fit(Job.model_validate_json(job_file.read_bytes()))

    with mock.patch("reactune_train.launch._run", run):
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
def tiny_model(tmp_path_factory):
    from tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def smollm():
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
