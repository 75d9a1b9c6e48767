"""Runs a flow from the command line: on the configured Prefect server, or else on a temporary one."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from boxplace.errors import BoxplaceError


def run_flow(entry: str, values: dict[str, Any]) -> Any:
    """`entry` is `module.flow`, within this package."""
    # The command prints its own progress and errors.
    os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")
    from prefect import get_client
    from prefect.server.api.server import SubprocessASGIServer
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from boxplace_tasks.failures import result_of

    module, name = entry.split(".")
    # Without a URL in the settings, each Dask worker would start a temporary server of its own.
    server = None if PREFECT_API_URL.value() else SubprocessASGIServer()
    with ThreadPoolExecutor() as pool:  # The server and the imports each take seconds.
        starting = pool.submit(server.start) if server else None
        flow = getattr(import_module(f"{__package__}.{module}"), name)
        if starting:
            starting.result()
    with temporary_settings({PREFECT_API_URL: server.api_url} if server else {}):
        with get_client(sync_client=True) as client:
            if client.api_healthcheck():
                raise BoxplaceError("no Prefect server answers at PREFECT_API_URL; start it, or unset that setting")
        return result_of(flow(**values, return_state=True))
