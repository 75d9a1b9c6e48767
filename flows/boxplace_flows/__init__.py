"""Prefect flows, and the command line that starts them."""

import os

import boxplace  # noqa: F401 (switches telemetry off before Prefect is imported)

# torch's threads spin while they wait. On a machine that is doing anything else, that makes a step 50 times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
