"""Runs batches on a cluster with Ray Data.

Each batch travels as one pickled row, so the cluster needs no access to the user's files.
"""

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

_BATCHES_PER_CPU = 16
"""How many batches are read into memory and sent at a time, for each CPU of the cluster."""


def map_in_order(
    work: Callable[[Batch], Result], batches: Iterator[Batch], settings: DataSettings
) -> Iterator[Result]:
    """Yield the result of `work` for each batch, in order.

    A `ReactuneError` that `work` raises on the cluster is raised here as it is.
    """
    ray = _connect(settings)

    def process_row(row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            result: object = work(cloudpickle.loads(row["data"]))
        except ReactuneError as error:  # Ray would print it with a traceback.
            result = error
        return {"data": cloudpickle.dumps(result)}

    cpus = max(int(ray.cluster_resources().get("CPU", 0)), 1)
    while rows := _take_rows(batches, _BATCHES_PER_CPU * cpus):
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.execution_options.preserve_order = True
        try:
            for row in dataset.map(process_row).iter_rows():
                result = cloudpickle.loads(row["data"])
                if isinstance(result, ReactuneError):
                    raise result
                yield result
        except ray.exceptions.RayError as error:
            last_line = str(error).strip().splitlines()[-1]
            raise ReactuneError(
                f"Ray failed: {last_line}. Check that every node has this version of Reactune."
            ) from None


def _take_rows(batches: Iterator[Batch], count: int) -> list[dict[str, bytes]]:
    """Return the next `count` batches as rows, or as many as are left."""
    return [{"data": cloudpickle.dumps(batch)} for batch in islice(batches, count)]


def _connect(settings: DataSettings) -> Any:
    """Return the `ray` module, connected to the user's cluster or else to a private one."""
    address = settings.ray_address or os.environ.get("RAY_ADDRESS")
    if not address:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Bind to loopback.
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    if ray.is_initialized():
        return ray
    quiet_options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        with redirect_stdout(sys.stderr):
            if address:
                ray.init(address, **quiet_options)
            else:
                _start_private_cluster(ray, settings.workers, quiet_options)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach Ray ({error}). Check data.ray_address.") from None
    return ray


def _start_private_cluster(ray: Any, workers: int | None, options: dict[str, Any]) -> None:
    # Even with usage reports off, Ray asks the clouds' metadata services where it runs. A proxy
    # at which nothing listens keeps those plain HTTP requests on this machine.
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        offline_environment = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "http_proxy": f"http://127.0.0.1:{closed_port.getsockname()[1]}",
            "no_proxy": "127.0.0.1,localhost",
        }
        with patch.dict(os.environ, offline_environment):
            ray.init("local", num_cpus=workers, num_gpus=0, include_dashboard=False, **options)
