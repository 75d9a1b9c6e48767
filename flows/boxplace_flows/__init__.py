"""Prefect flows, and the command line that starts them."""

import boxplace  # noqa: F401 (switches telemetry off before Prefect is imported)
