"""A nuScenes source with a store's edits, as a whole dataroot."""

import os
from collections.abc import Iterator
from pathlib import Path

from boxplace.datasets.nuscenes import tables as t
from boxplace.export.files import carry, write_edited
from boxplace.export.nuscenes_tables import TableChanges
from boxplace.export.point_labels import PointLabels
from boxplace.export.source import Edited
from boxplace.progress import Progress, log

# Whole folders that no edit outdates. All else that no table names stays behind: it may hold the old labels.
_CARRIED_FOLDERS = ("maps", "can_bus")
_DERIVED_TABLES = ("image_annotations.json",)  # The devkit's 2D boxes.
_FILE_TABLES = ("sample_data", "map", "lidarseg", "panoptic")
_TRAINERS_VERSIONS = {"v1.0-trainval": "v1.0", "v1.0-mini": "v1.0-mini"}  # As mmdetection3d names them.


def update_nuscenes(edited: Edited, draft: Path, copy: bool, excerpt: Path | None = None) -> None:
    """Given an excerpt of the source that has all the edited frames, it holds only what that does."""
    source, version = edited.source.dataroot, edited.source.catalogue.version
    base = excerpt or source
    changes, labels = TableChanges(base / version, edited.store.provenance.generator), PointLabels(base / version)
    progress, files = Progress("Export", len(edited.keys), "scenes"), set[str]()
    for number in edited.keys:
        shard, samples = edited.shard(number), edited.source.catalogue.scenes[number].samples
        files |= write_edited(shard, source, draft)
        labels.write(shard, samples, draft)
        changes.add(shard, samples)
        progress.advance()
    changes.write(draft / version)
    versions = []
    for table in base.glob("*/sample_data.json"):
        if table.parent.name != version and any(row.filename in files for row in t.read_json(table, list[t.File])):
            log.warning(f"{table.parent.name} is left out: it shares edited files, but not their new labels.")
        else:
            versions.append(table.parent)
    carry_rest(source, base, versions, draft, copy)


def carry_rest(source: Path, base: Path, versions: list[Path], draft: Path, copy: bool) -> None:
    """What the draft lacks of the tables in `versions`, which lie in `base`, and of the files that its own name."""
    tables = (path for folder in versions for path in folder.glob("*.json") if path.name not in _DERIVED_TABLES)
    carry(tables, base, draft, copy=True)
    others = list(_other_files(source, [draft / folder.name for folder in versions]))
    carry(Progress("Export", len(others), "files").over(others), source, draft, copy)


def _other_files(source: Path, versions: list[Path]) -> Iterator[Path]:
    yield from source.glob("LICENSE*")
    for folder in _CARRIED_FOLDERS:
        yield from (
            Path(parent, name) for parent, _, names in os.walk(source / folder, followlinks=True) for name in names
        )
    for table in (folder / f"{name}.json" for folder in versions for name in _FILE_TABLES):
        if table.exists():
            yield from (source / t.checked_file(row.filename, table) for row in t.read_json(table, list[t.File]))


def next_steps(destination: Path, version: str) -> str:
    """How to make again what trainers derive from the labels."""
    if version not in _TRAINERS_VERSIONS:
        return ""
    return (
        "Info files and ground-truth databases are left out, since they hold the old labels.\n"
        f"Link {destination} as your trainer's data/nuscenes (OpenPCDet: data/nuscenes/{version}), then run:\n"
        "  mmdetection3d: python tools/create_data.py nuscenes --root-path data/nuscenes --out-dir data/nuscenes"
        f" --extra-tag nuscenes --version {_TRAINERS_VERSIONS[version]}\n"
        "  OpenPCDet: python -m pcdet.datasets.nuscenes.nuscenes_dataset --func create_nuscenes_infos"
        f" --cfg_file tools/cfgs/dataset_configs/nuscenes_dataset.yaml --version {version}"
    )
