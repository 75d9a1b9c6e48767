"""Prefect tasks: thin wrappers that add Dask and MLflow to the library."""

import boxplace  # noqa: F401 (switches telemetry off before Prefect is imported)
