"""A store's edited key frames as a torch dataset, read straight from it."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from boxplace.datasets.frames import Frame
from boxplace.export.source import Edited
from boxplace.geometry.poses import Pose
from boxplace.locations import Location
from boxplace.store.shard import ShardData

_OPEN_SCENES = 32


class EditedFrames(Dataset[dict[str, Any]]):
    """Points and boxes are in the ego frame. Items differ in size, so give a loader `collate_fn=list`."""

    def __init__(self, store: str | Location, variant: str | None = None, dataroot: str | Path | None = None) -> None:
        self._edited = Edited(store, variant, Path(dataroot) if dataroot else None)
        self._items = []
        for number, key in self._edited.keys.items():
            edited = {
                sample
                for name in ("annotations", "removals")
                for sample in self._edited.store.table(key, name)["sample"]
            }
            samples = self._edited.source.catalogue.scenes[number].samples
            self._items += [(number, place) for place, sample in enumerate(samples) if sample in edited]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        number, place = self._items[index]
        shard, frames = _scene(self._edited, number)
        frame = shard.applied(frames[place])
        ego_from_world, labels = frame.world_from_ego.inverse(), frame.annotations
        poses = [ego_from_world @ annotation.box.world_from_box for annotation in labels]
        boxes = [[*pose.translation_m, *a.box.size_lwh_m, pose.yaw_rad] for pose, a in zip(poses, labels, strict=True)]
        points = np.zeros((0, 4))
        if frame.sweep:
            rows = frame.sweep.read_returns()
            points = np.column_stack([ego_from_world.apply(frame.sweep.world_m(rows)), rows[:, 3]])
        return {
            "sample": frame.token,
            "images": {p.channel: torch.from_numpy(p.read()).permute(2, 0, 1) for p in frame.pictures},
            "intrinsics": {p.channel: torch.tensor(p.camera.intrinsic, dtype=torch.float32) for p in frame.pictures},
            "ego_from_camera": {
                p.channel: _matrix(ego_from_world @ p.camera.world_from_camera) for p in frame.pictures
            },
            "points": torch.tensor(points, dtype=torch.float32),
            "boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 7),
            "categories": [annotation.category for annotation in labels],
            "tokens": [annotation.token for annotation in labels],
            "lidar_points": torch.tensor([annotation.lidar_points for annotation in labels], dtype=torch.int64),
            "synthetic": torch.tensor([annotation.is_synthetic for annotation in labels], dtype=torch.bool),
        }


@lru_cache(maxsize=_OPEN_SCENES)
def _scene(edited: Edited, number: int) -> tuple[ShardData, list[Frame]]:
    _check_once(edited, number)
    frames = edited.source.frames(edited.source.catalogue.scenes[number])
    return edited.store.read(edited.keys[number], lazily=True), frames


@cache
def _check_once(edited: Edited, number: int) -> None:
    edited.check_source(number)


def _matrix(pose: Pose) -> torch.Tensor:
    return torch.tensor(np.block([[pose.rotation, pose.translation_m[:, None]], [0, 0, 0, 1]]), dtype=torch.float32)
