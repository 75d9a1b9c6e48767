"""Runs a flow from the command line: on the configured Prefect server, or else on a temporary one."""

import os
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
    url = PREFECT_API_URL.value()
    if not url:
        # Started here and named in the settings, or each Dask worker would start a server of its own.
        server = SubprocessASGIServer()
        server.start()
        url = server.api_url
    with temporary_settings({PREFECT_API_URL: url}):
        with get_client(sync_client=True) as client:
            if client.api_healthcheck():
                raise BoxplaceError("no Prefect server answers at PREFECT_API_URL; start it, or unset that setting")
        flow = getattr(import_module(f"{__package__}.{module}"), name)
        return result_of(flow(**values, return_state=True))
