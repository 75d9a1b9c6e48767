"""Opening tables of trainval's size, against the devkit."""

import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from boxplace.benchmarking.speed.made_up import VERSION, write_made_up
from boxplace.benchmarking.speed.openings import cost_of
from boxplace.benchmarking.speed.rows import Row
from boxplace.errors import BoxplaceError
from boxplace.files import SETTLED_NS, digest_files
from boxplace.progress import log


def table_rows(work: Path, share: float = 1.0) -> list[Row]:
    """`share` scales the tables, which are kept in `work`. At full size the devkit needs about 9 GB of memory."""
    if not find_spec("nuscenes"):
        raise BoxplaceError("the part `tables` times nuscenes-devkit, which is not installed; `make install` adds it")
    tables = work / f"trainval-{share:g}" / VERSION
    if not tables.exists():
        log.info(f"Writing made-up tables to {tables}")
        write_made_up(tables.parent, share)
        time.sleep(SETTLED_NS / 1e9)  # No file's digest is remembered while it is new.
    digest_files(tables.iterdir())  # So that neither side pays for the disk.
    with TemporaryDirectory(dir=work) as home:
        devkit, first, later, roads = (cost_of(way, tables, Path(home)) for way in ("devkit", "ours", "ours", "roads"))
    size = f"{sum(path.stat().st_size for path in tables.iterdir()) / 1e9:.2f} GB of tables"
    return [
        Row(
            "tables/first_speed",
            "Opening trainval-sized tables the first time, against the devkit's speed",
            devkit.wall_s / first.wall_s,
            "{:.1f}x",
            at_least=2,
            detail=f"{size}: {first}; the devkit {devkit}",
        ),
        Row(
            "tables/later_speed",
            "Opening them again and reading one scene, against the devkit's speed",
            devkit.wall_s / later.wall_s,
            "{:.0f}x",
            at_least=10,
            detail=str(later),
        ),
        Row(
            "tables/later_memory",
            "Its memory, as a share of the devkit's",
            later.peak_bytes / devkit.peak_bytes,
            "{:.0%}",
            at_most=0.2,
        ),
        Row(
            "tables/roads_s",
            "Cutting every scene's road from four maps, once, when a run first needs them",
            roads.wall_s,
            "{:.1f} s",
            detail=f"{roads}; the devkit too reads a map only on its first use",
        ),
    ]
