"""A Dask worker for any cluster."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn
from urllib.parse import urlsplit

from boxplace.errors import BoxplaceError
from boxplace_tasks.nursery import WORKER_ENVIRONMENT

# A model is no data that Dask could spill. A worker's HTTP port has no TLS, and opens even without a dashboard.
_FLAGS = ("--nthreads", "1", "--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
TLS_PRELOAD = "boxplace_tasks.tls_preload"


def _host(arguments: Sequence[str]) -> list[str]:
    """The address that faces the scheduler. Dask would listen on all, even with a scheduler on loopback."""
    scheduler = urlsplit(arguments[0]).hostname if arguments else None
    if not scheduler:
        raise BoxplaceError("give the scheduler's address first, such as tcp://127.0.0.1:8786")
    if any(word.startswith(("--host", "--interface", "--listen-address")) for word in arguments):
        return []
    from distributed.utils import get_ip

    return ["--host", get_ip(scheduler)]


def become_worker(arguments: Sequence[str]) -> NoReturn:
    """Replaces this process, since its variables count only at a start. The arguments override the flags above."""
    preloads = ("--preload", TLS_PRELOAD, "--preload-nanny", TLS_PRELOAD)
    flags = (*_FLAGS, *preloads, *_host(arguments))
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", *flags, *arguments]
    os.execve(sys.executable, command, WORKER_ENVIRONMENT | dict(os.environ))
