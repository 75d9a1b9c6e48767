"""Runs a flow from the command line: on the configured Prefect server, or else on a temporary one.

Three processes have seconds of imports before them: this one, the server and the workers' nursery. All start at once.
"""

import logging
import os
import signal
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from boxplace.errors import BoxplaceError
from boxplace.imports import quick_imports
from boxplace.progress import log
from boxplace_flows.temporary_server import TemporaryServer
from boxplace_tasks.nursery import start_nursery

_SERVER_START_S = 120
_STOPPED_STATUS = 130


@cache
def start_server() -> TemporaryServer | None:
    # The command prints its own progress and errors.
    os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # On a busy machine it would have the last word.
    return None if os.environ.get("PREFECT_API_URL") else TemporaryServer()


def run_flow(entry: str, values: dict[str, Any], worker_imports: Sequence[str] = ()) -> Any:
    """`entry` is `module.flow`, within this package. `worker_imports` only spare the workers a wait."""
    module, name = f"{__package__}.{entry}".rsplit(".", 1)
    server = start_server()
    if not values.get("scheduler"):
        start_nursery(module, *worker_imports)
    with quick_imports():
        from prefect import get_client
        from prefect.exceptions import TerminationSignal
        from prefect.settings import PREFECT_API_URL, temporary_settings

        if server and PREFECT_API_URL.value():  # From a profile.
            server.stop()
            server = None
        elif server:
            server.serve()
        from boxplace_tasks.failures import result_of

        flow = getattr(import_module(module), name)
    # Without a URL in the settings, each Dask worker would start a temporary server of its own.
    with temporary_settings({PREFECT_API_URL: server.api_url} if server else {}):
        with get_client({"timeout": _SERVER_START_S} if server else None, sync_client=True) as client:
            if fault := client.api_healthcheck():
                raise BoxplaceError(
                    f"Prefect's temporary server did not start ({fault!r})"
                    if server
                    else "no Prefect server answers at PREFECT_API_URL; start it, or unset that setting"
                )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # As a machine's notice of pre-emption comes.
        try:
            return result_of(flow(**values, return_state=True))
        except KeyboardInterrupt, TerminationSignal:
            log.warning("Stopped. What is done is kept, and the same command goes on from there.")
            if server:
                server.stop()
            # Dask cannot close a cluster that was stopped while it started. Its workers end with this process.
            os._exit(_STOPPED_STATUS)
