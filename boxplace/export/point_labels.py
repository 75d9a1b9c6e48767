"""The lidarseg and panoptic labels of edited sweeps: the devkit wants one for each point."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from scipy.spatial import cKDTree

from boxplace.arrays import Ints
from boxplace.datasets.clouds import BACKGROUND, read_cloud
from boxplace.datasets.nuscenes import tables as t
from boxplace.errors import BoxplaceError
from boxplace.export.files import write_file
from boxplace.store.shard import ShardData

_INSTANCES = 1000  # A panoptic label is so many times its class, plus its instance's number in the scene.


class _Labels(t.File):
    sample_data_token: str


class _Indexed(t.Named):
    index: int


class PointLabels:
    def __init__(self, tables: Path) -> None:
        self._dataroot, self._files = tables.parent, dict[tuple[str, str], str]()  # By kind and sweep.
        self._panoptic: dict[str, list[str]] = defaultdict(list)  # By sample.
        kinds = [kind for kind in ("lidarseg", "panoptic") if (tables / f"{kind}.json").exists()]
        if kinds:
            sweeps = t.read_table(tables, "sample_data", t.SampleData)
            self._classes = {row.name: row.index for row in t.read_table(tables, "category", _Indexed).values()}
        for kind in kinds:
            rows = t.read_table(tables, kind, _Labels)
            for row in rows.values():
                self._files[kind, sweeps[row.sample_data_token].filename] = t.checked_file(row.filename, rows.path)
                self._panoptic[sweeps[row.sample_data_token].sample_token] += [row.filename] * (kind == "panoptic")

    def write(self, shard: ShardData, samples: Sequence[str], destination: Path) -> None:
        new = shard.annotations[shard.annotations["edit_id"] != ""]
        categories = dict(zip(new["edit_id"], new["category"], strict=True))
        for kind in ("lidarseg", "panoptic"):
            files = {sweep: self._files.get((kind, sweep)) for sweep in shard.clouds["file"]}
            old = {
                sweep: self._read(kind, file)
                for sweep, file in files.items()
                if file and (self._dataroot / file).exists()
            }
            if not old:
                continue
            labels = {name: self._classes[category] for name, category in categories.items()}
            if kind == "panoptic":  # From the top, since the scene's own count from the bottom.
                used = {
                    int(value) % _INSTANCES
                    for file in self._scene_files(samples)
                    for value in np.unique(self._read(kind, file))
                }
                free = (number for number in range(_INSTANCES - 1, 0, -1) if number not in used)
                labels = {name: value * _INSTANCES + next(free, 0) for name, value in labels.items()}
            for sweep, values in old.items():
                values = self._edited(shard, sweep, values, labels, str(files[sweep]))
                if kind == "panoptic":
                    np.savez_compressed(content := io.BytesIO(), data=values)
                write_file(
                    destination / str(files[sweep]), content.getvalue() if kind == "panoptic" else values.tobytes()
                )

    def _scene_files(self, samples: Sequence[str]) -> list[str]:
        return [file for sample in samples for file in self._panoptic[sample] if (self._dataroot / file).exists()]

    def _read(self, kind: str, file: str) -> Ints:
        path = self._dataroot / file
        try:
            return np.asarray(np.load(path)["data"]) if kind == "panoptic" else np.fromfile(path, np.uint8)
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise BoxplaceError(f"{path}: unreadable {kind} labels ({error})") from None

    def _edited(self, shard: ShardData, sweep: str, old: Ints, labels: dict[str, int], file: str) -> Ints:
        change = shard.change(sweep)
        points_m = read_cloud(self._dataroot / sweep, change.added.shape[1])[:, :3]
        if len(points_m) != len(old):
            raise BoxplaceError(f"{self._dataroot / file}: has {len(old):,} labels for {len(points_m):,} points")
        kept, added = (
            np.delete(old, change.removed),
            np.array([labels.get(owner, 0) for owner in change.owners], old.dtype),
        )
        if (revealed := np.array(change.owners, str) == BACKGROUND).any():  # Those take their nearest neighbour's.
            neighbours = cKDTree(np.nan_to_num(np.delete(points_m, change.removed, 0)))
            added[revealed] = kept[neighbours.query(change.added[revealed, :3])[1]]
        return np.concatenate([kept, added])
