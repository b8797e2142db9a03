"""Connect to a Dask cluster."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from vendor_kit.common.errors import InsituError

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


@contextmanager
def cluster_client(address: str) -> Iterator[Any]:
    """Yield a `distributed.Client` whose cluster has at least one worker."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
    except ImportError as error:
        raise InsituError(
            "--scheduler needs Dask, which is not installed.",
            "Install insitu with its `dask` extra, here and on every worker.",
        ) from error
    # It logs tracebacks for the failures that it also raises.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    connect: Any = Client
    try:
        client = connect(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise InsituError(
            f"No Dask scheduler answers at {address}: {error}.",
            "Start one with `dask scheduler`, and give its address as tcp://HOST:PORT.",
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise InsituError(
                f"The Dask cluster at {address} has had no worker for {_WORKER_SECONDS} s.",
                f"Start some with `dask worker {address}`.",
            ) from error
        versions = client.run(version, "insitu", on_error="return")
        if odd := [worker for worker, found in versions.items() if found != version("insitu")]:
            raise InsituError(
                f"The Dask worker {odd[0]} does not have insitu {version('insitu')}.",
                "Install the same insitu on the scheduler and on every worker.",
            )
        try:
            yield client
        except (KilledWorker, CancelledError, ClosedClientError, OSError) as error:
            if getattr(error, "errno", None):  # about a local file; Dask's own have no number
                raise
            raise InsituError(
                f"The Dask cluster at {address} lost its work: {str(error).rstrip('.')}.",
                "Check the scheduler's log and the workers' memory, then run this again.",
            ) from error
