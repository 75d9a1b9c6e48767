"""Exports one variant of a store as a whole nuScenes dataroot."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from boxplace.augmenting.validation import require_passed
from boxplace.datasets.kitti.indexer import KITTI
from boxplace.datasets.nuscenes import tables as t
from boxplace.errors import BoxplaceError
from boxplace.export.nuscenes_tables import TableChanges
from boxplace.export.pictures import write_pictures
from boxplace.export.source import source_of, variant_shards
from boxplace.files import refuse_inside, refuse_occupied, staged
from boxplace.progress import Progress, log
from boxplace.store.store import Store

# Whole folders that no edit outdates. All else that no table names stays behind: it may hold the old labels.
_CARRIED_FOLDERS = ("maps", "can_bus")
_OFFICIAL_VERSIONS = ("v1.0-trainval", "v1.0-mini", "v1.0-test")  # The trainers take no others.
_FILE_TABLES = ("sample_data", "map", "lidarseg", "panoptic")


class _File(t.Row):
    filename: str


def check_destination(destination: Path, dataroot: Path) -> None:
    refuse_inside(destination, dataroot)
    refuse_occupied(destination, "export")


def check_exportable(version: str, named: Path) -> None:
    if version == KITTI:
        raise BoxplaceError(f"{named}: edits of KITTI cannot be exported yet; read them from the store")


def export_nuscenes(
    store_path: Path, destination: Path, variant: str | None = None, copy: bool = False, dataroot: Path | None = None
) -> int:
    """Gives the number of new annotations. Unedited sensor files are links to the source's, unless `copy`."""
    store = Store(store_path)
    check_exportable(store.provenance.version, store_path)
    keys = variant_shards(store, variant)
    require_passed(store)
    source = source_of(store, dataroot).dataroot
    check_destination(destination, source)
    changes = TableChanges(source / store.provenance.version, store.provenance.generator)
    with staged(destination.resolve()) as draft:
        progress, edited = Progress("Export", len(keys), "scenes"), set[str]()
        for key in keys:
            shard = store.read(key)
            write_pictures(shard, source, draft)
            changes.add(shard)
            edited.update(shard.patches["file"])
            progress.advance()
        changes.write(draft / store.provenance.version)
        _carry_over(source, draft, store.provenance.version, edited, copy)
    links = "" if copy else " Unedited sensor files are links into the source."
    log.info(f"Exported {len(changes.annotations):,} new annotations to {destination}.{links}")
    if store.provenance.version in _OFFICIAL_VERSIONS:
        log.info(_next_steps(destination, store.provenance.version))
    return len(changes.annotations)


def _carry_over(source: Path, draft: Path, version: str, edited: set[str], copy: bool) -> None:
    """Comes last and never replaces a file, so that nothing is written through a link."""
    versions = []
    for table in source.glob("*/sample_data.json"):
        if table.parent.name != version and any(row.filename in edited for row in t.read_json(table, list[_File])):
            log.warning(f"{table.parent.name} is left out: it shares edited pictures, but not their new labels.")
        else:
            versions.append(table.parent)
    tables = {path for folder in versions for path in folder.glob("*.json")}
    files = [*tables, *_other_files(source, versions)]
    progress = Progress("Export", len(files), "files")
    for path in files:
        target = draft / path.relative_to(source)
        if path.is_file() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            if copy or path in tables:
                shutil.copyfile(path, target)
            else:
                target.symlink_to(path)
        progress.advance()


def _other_files(source: Path, versions: list[Path]) -> Iterator[Path]:
    yield from source.glob("LICENSE*")
    for folder in _CARRIED_FOLDERS:
        yield from (
            Path(parent, name) for parent, _, names in os.walk(source / folder, followlinks=True) for name in names
        )
    for table in (folder / f"{name}.json" for folder in versions for name in _FILE_TABLES):
        if table.exists():
            yield from (source / t.checked_file(row.filename, table) for row in t.read_json(table, list[_File]))


def _next_steps(destination: Path, version: str) -> str:
    """How to make again what trainers derive from the labels."""
    short = version.removesuffix("-trainval")
    return (
        "Info files and ground-truth databases are left out, since they hold the old labels.\n"
        f"Link {destination} as your trainer's data/nuscenes (OpenPCDet: data/nuscenes/{version}), then run:\n"
        "  mmdetection3d: python tools/create_data.py nuscenes --root-path data/nuscenes --out-dir data/nuscenes"
        f" --extra-tag nuscenes --version {short}\n"
        "  OpenPCDet: python -m pcdet.datasets.nuscenes.nuscenes_dataset --func create_nuscenes_infos"
        f" --cfg_file tools/cfgs/dataset_configs/nuscenes_dataset.yaml --version {version}"
    )
