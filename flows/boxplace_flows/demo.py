"""The whole path on the town, offline."""

from pathlib import Path

from boxplace.destinations import refuse_occupied
from boxplace.progress import log
from boxplace.report.page import write_report
from boxplace.town.writer import write_town
from boxplace_flows.launching import run_flow

EDITS = 24


def run_demo(out: Path) -> Path:
    """Each run gets a folder of its own, so that none overwrites another."""
    if not (out / "run-1").is_dir():
        refuse_occupied(out, "demo")
    folder = next(path for number in range(1, 10**6) if not (path := out / f"run-{number}").exists())
    town, store = folder / "town", folder / "store"
    log.info(f"Writing the town to {town}")
    write_town(town)
    run_flow("prepare.prepare_nuscenes", {"dataroot": town})
    values = {"dataroot": town, "store": store, "export": folder / "export"}
    run_flow("augment.augment_nuscenes", values | {"edits": EDITS, "headings": "uniform", "max_range_m": 25})
    return write_report(store, folder / "report.html")
