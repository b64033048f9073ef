from contextlib import ExitStack

import httpx2
import pytest

import reactune
from provider import Provider


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("REACTUNE_GATEWAY_KEYS", "REACTUNE_ADMIN_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def paid():
    with Provider() as server:
        yield server


@pytest.fixture
def start(paid):
    """Starts a gateway before `paid`, and returns a client for it. `start.stop()` ends it."""
    with ExitStack() as stack:

        def start(*settings):
            given = [f"upstream={paid.url}", "port=0", "record=traffic", "shutdown_s=1", *settings]
            config = reactune.load_config(
                None, [s if s.startswith(("serve.", "cost.")) else f"gateway.{s}" for s in given]
            )
            url = stack.enter_context(reactune.gateway(config)).base_url
            http = httpx2.Client(base_url=url.removesuffix("/v1"), trust_env=False, timeout=60)
            http.v1 = url
            return stack.enter_context(http)

        start.stop = stack.close
        yield start
