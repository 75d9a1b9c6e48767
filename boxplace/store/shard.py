"""What one shard holds: its tables, and its patches and returns packed into a few arrays."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from boxplace.arrays import Floats, Ints, Pixels
from boxplace.datasets.clouds import BACKGROUND, LIDAR_FIELDS, RADAR_FIELDS, Cloud, CloudChange
from boxplace.datasets.frames import Frame
from boxplace.edits.types import Patch, pasted
from boxplace.files import digest_files
from boxplace.geometry.windows import Window
from boxplace.store.tables import Row, annotations_of, make_table, pose_row

SHARD_TABLES = ("edits", "annotations", "removals", "patches", "clouds", "rejects")
# `edit` is a row of the table `edits`, or -1 for a return from what a removed vehicle hid.
SHARD_ARRAYS = {
    "pixels": (np.uint8, ("red", "green", "blue", "silhouette")),
    "removed": (np.int32, ("row",)),
    "lidar": (np.float32, (*LIDAR_FIELDS, "edit")),
    "radar": (np.float32, (*RADAR_FIELDS, "edit")),
}
_HIDDEN, _VISIBLE = 1, 2


class ShardSummary(BaseModel):
    bad_frames: list[str] = []  # Why each was skipped.
    scene_digest: str = ""  # Of the sensor files that it was made from.
    working_s: float = 0
    segmenting_s: float = 0  # Part of the working time.
    scanning_s: float = 0  # Likewise: all work on the lidar, for so many edited sweeps.
    lidar_sweeps: int = 0
    peak_memory_bytes: int = 0
    parts_s: dict[str, float] = {}  # All of the working time, by what it went to.


def lidar_ms_per_sweep(summaries: Sequence[ShardSummary]) -> float:
    return 1000 * sum(one.scanning_s for one in summaries) / max(sum(one.lidar_sweeps for one in summaries), 1)


@dataclass(frozen=True, eq=False)
class ShardData:
    edits: pd.DataFrame
    annotations: pd.DataFrame
    removals: pd.DataFrame
    patches: pd.DataFrame
    clouds: pd.DataFrame
    rejects: pd.DataFrame
    pixels: Pixels  # A patch starts at its `offset`.
    removed: Ints
    lidar: Floats
    radar: Floats
    summary: ShardSummary = field(default_factory=ShardSummary)

    def patches_of(self, rows: pd.DataFrame) -> Iterator[Patch]:
        for row in rows.itertuples():
            window = Window(row.left, row.top, row.width, row.height)
            block = self.pixels[row.offset : row.offset + window.area_px].reshape(row.height, row.width, 4)
            yield Patch(row.channel, window, block[..., :3], block[..., 3] > 0, block[..., 3] == _VISIBLE)

    def edited(self, file: str, source: Pixels) -> Pixels:
        return pasted(source, self.patches_of(self._of_file("patches", file)))

    def change(self, file: str) -> CloudChange:
        for row in self._of_file("clouds", file).itertuples():
            packed = self.radar if row.fields == len(RADAR_FIELDS) else self.lidar
            added = packed[row.added_offset : row.added_offset + row.added]
            owners = np.append(self.edits["edit_id"].to_numpy(), BACKGROUND)[added[:, -1].astype(int)]
            removed = self.removed[row.removed_offset : row.removed_offset + row.removed][:, 0]
            return CloudChange(removed, added[:, : row.fields], tuple(owners))
        return CloudChange()

    @cached_property
    def samples(self) -> set[str]:
        """The key frames that were edited."""
        return {*self.annotations["sample"], *self.removals["sample"]}

    def applied(self, frame: Frame) -> Frame:
        """The source's key frame as an export holds it."""
        if frame.token not in self.samples:
            return frame
        overlays = [
            [(patch.window, patch.pixels) for patch in self.patches_of(self._of_file("patches", p.file))]
            for p in frame.pictures
        ]
        return replace(
            frame,
            pictures=tuple(replace(p, overlays=tuple(own)) for p, own in zip(frame.pictures, overlays, strict=True)),
            sweep=frame.sweep and frame.sweep.changed(self.change(frame.sweep.file)),
            radars=tuple(radar.changed(self.change(radar.file)) for radar in frame.radars),
            annotations=annotations_of(self.annotations[self.annotations["sample"] == frame.token], frame.annotations),
        )

    @cached_property
    def _by_file(self) -> dict[str, dict[str, Ints]]:
        return {name: getattr(self, name).groupby("file").indices for name in ("patches", "clouds")}

    def _of_file(self, table: str, file: str) -> pd.DataFrame:
        return getattr(self, table).iloc[self._by_file[table].get(file, [])]


class ShardBuilder:
    def __init__(self) -> None:
        self.rows: dict[str, list[Row]] = defaultdict(list)  # By table.
        self._blocks: dict[str, list[Floats]] = defaultdict(list)  # By array.
        self._lengths: dict[str, int] = defaultdict(int)
        self._owners: dict[str, list[str]] = defaultdict(list)

    def add_patches(self, frame: Frame, edit_id: str, token: str, patches: Sequence[Patch]) -> None:
        for patch in patches:
            picture = frame.picture(patch.channel)
            silhouette = np.where(patch.visible, _VISIBLE, patch.silhouette * _HIDDEN).astype(np.uint8)
            offset = self._append("pixels", np.dstack([patch.pixels, silhouette]).reshape(-1, 4))
            source = {"channel": patch.channel, "file": picture.file, "source_digest": digest_files([picture.path])}
            place = vars(patch.window) | {"offset": offset, "visible_px": patch.visible.sum()}
            self.rows["patches"].append({"edit_id": edit_id, "sample": frame.sample, "token": token} | source | place)

    def add_clouds(self, frame: Frame, clouds: Sequence[Cloud]) -> None:
        for cloud in (cloud for cloud in clouds if cloud.change):
            name, change = "radar" if cloud.is_radar else "lidar", cloud.change
            added = np.zeros((len(change.added), len(SHARD_ARRAYS[name][1])), np.float32)
            added[:, : cloud.fields] = change.added.reshape(-1, cloud.fields)
            self._owners[name] += change.owners
            self.rows["clouds"].append(
                {
                    "sample": frame.sample,
                    "channel": cloud.channel,
                    "file": cloud.file,
                    "source_digest": digest_files([cloud.path]),
                }
                | {"is_key": not frame.next_key, "fields": cloud.fields}
                | {"removed_offset": self._append("removed", change.removed[:, None]), "removed": len(change.removed)}
                | {"added_offset": self._append(name, added), "added": len(added)}
                | pose_row(cloud.world_from_sensor)
            )

    def build(self) -> ShardData:
        arrays: dict[str, Any] = {
            name: np.vstack([np.zeros((0, len(columns)), kind), *self._blocks[name]]).astype(kind, copy=False)
            for name, (kind, columns) in SHARD_ARRAYS.items()
        }
        numbers = {BACKGROUND: -1} | {row["edit_id"]: number for number, row in enumerate(self.rows["edits"])}
        for name, owners in self._owners.items():
            arrays[name][:, -1] = [numbers[owner] for owner in owners]
        return ShardData(**{name: make_table(name, self.rows[name]) for name in SHARD_TABLES}, **arrays)

    def _append(self, name: str, block: Floats) -> int:
        """Gives the block's offset."""
        self._blocks[name].append(block)
        self._lengths[name] += len(block)
        return self._lengths[name] - len(block)
