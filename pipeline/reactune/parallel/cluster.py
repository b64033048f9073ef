"""Ray Data. Batches travel as rows, so the cluster needs no access to the user's files."""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from itertools import islice
from typing import Any, TypeVar
from unittest.mock import patch

import cloudpickle

from reactune.config.data import DataSettings
from reactune_serve.base.errors import InputError, ReactuneError

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_BATCHES_A_CPU = 16


def map_in_order(
    work: Callable[[Batch], Result], batches: Iterator[Batch], settings: DataSettings
) -> Iterator[Result]:
    ray = _connect(settings)

    def on_row(row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            result: object = work(cloudpickle.loads(row["data"]))
        except ReactuneError as error:  # Ray would print it with a traceback.
            result = error
        return {"data": cloudpickle.dumps(result)}

    size = _BATCHES_A_CPU * max(int(ray.cluster_resources().get("CPU", 0)), 1)
    while rows := [{"data": cloudpickle.dumps(batch)} for batch in islice(batches, size)]:
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.execution_options.preserve_order = True
        try:
            for row in dataset.map(on_row).iter_rows():
                result = cloudpickle.loads(row["data"])
                if isinstance(result, ReactuneError):
                    raise result
                yield result
        except ray.exceptions.RayError as error:
            raise ReactuneError(
                f"Ray failed: {str(error).strip().splitlines()[-1]}. "
                "Check that every node has this version of Reactune."
            ) from None


def _connect(settings: DataSettings) -> Any:
    address = settings.ray_address or os.environ.get("RAY_ADDRESS")
    if not address:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Bind to loopback.
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    if ray.is_initialized():
        return ray
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        with redirect_stdout(sys.stderr):
            if address:
                ray.init(address, **quiet)
            else:
                _start_private(ray, settings.workers, quiet)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach Ray ({error}). Check data.ray_address.") from None
    return ray


def _start_private(ray: Any, workers: int | None, options: dict[str, Any]) -> None:
    # Even with usage reports off, Ray asks the clouds' metadata services where it runs. A proxy
    # at which nothing listens keeps those plain HTTP requests on this machine.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "no_proxy": "127.0.0.1,localhost",
        }
        with patch.dict(os.environ, offline):
            ray.init("local", num_cpus=workers, num_gpus=0, include_dashboard=False, **options)
