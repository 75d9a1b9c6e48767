"""One key frame, whatever format it came from. All poses and boxes are in the world frame, with z up."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from boxplace.arrays import Floats, Ints, Pixels
from boxplace.errors import BadFrameError
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose

VISIBILITY_NAMES = ("v0-40", "v40-60", "v60-80", "v80-100")
VISIBILITY_BOUNDS = (0.0, 0.4, 0.6, 0.8, 1.0)
_LIDAR_FIELDS = 5
_EGO_RETURNS_M = 2.5


def visibility_level(visible_share: float) -> int:
    """From 1 to 4, as nuScenes counts."""
    return bisect_right(VISIBILITY_BOUNDS[:-1], visible_share)


def exact_masks_file(picture_file: str) -> str:
    """Where a synthetic source keeps a picture's instance masks: pixel value n is the frame's nth annotation."""
    return f"instance_masks/{picture_file}.png"


@dataclass(frozen=True, eq=False)
class Annotation:
    token: str
    instance: str
    category: str  # The source's own name.
    vehicle_class: str  # Empty for other objects.
    box: Box
    visibility: int  # 0 where unknown.
    attribute: str
    lidar_points: int
    radar_points: int


@dataclass(frozen=True, eq=False)
class Picture:
    channel: str
    dataroot: Path
    file: str
    camera: Camera

    @property
    def path(self) -> Path:
        return self.dataroot / self.file

    def read(self) -> Pixels:
        with self._opened() as image:
            return np.array(image.convert("RGB"))

    def check(self) -> None:
        """Reads all of the file at a fraction of the cost of its pixels."""
        with self._opened() as image:
            image.draft("L", (1, 1))
            image.load()
        self.exact_masks()

    def exact_masks(self) -> Ints | None:
        path = self.dataroot / exact_masks_file(self.file)
        try:
            return np.asarray(Image.open(path)) if path.exists() else None
        except OSError as error:
            raise BadFrameError(f"{path}: unreadable instance masks ({error})") from None

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        try:
            with Image.open(self.path) as image:
                if image.size != (size := (self.camera.width_px, self.camera.height_px)):
                    raise BadFrameError(f"{self.path}: its size is {image.size}, but the tables say {size}")
                yield image
        except UnidentifiedImageError:
            raise BadFrameError(f"{self.path}: unreadable image (not a known picture format)") from None
        except OSError as error:
            raise BadFrameError(f"{self.path}: unreadable image ({error.strerror or error})") from None


@dataclass(frozen=True, eq=False)
class Sweep:
    path: Path
    world_from_lidar: Pose

    @property
    def size_bytes(self) -> int:
        return self.path.stat().st_size if self.path.is_file() else 0

    def read_world_m(self) -> Floats:
        """The returns, less those from the ego vehicle's own body."""
        try:
            raw = self.path.read_bytes()
        except OSError as error:
            raise BadFrameError(f"{self.path}: unreadable lidar sweep ({error.strerror})") from None
        if not raw or len(raw) % (4 * _LIDAR_FIELDS):
            raise BadFrameError(f"{self.path}: lidar sweep is cut off, or not rows of {_LIDAR_FIELDS} float32")
        points_m = np.frombuffer(raw, "<f4").reshape(-1, _LIDAR_FIELDS)[:, :3].astype(float)
        range_m = np.linalg.norm(points_m, axis=1)
        return self.world_from_lidar.apply(points_m[np.isfinite(range_m) & (range_m > _EGO_RETURNS_M)])


@dataclass(frozen=True, eq=False)
class Frame:
    token: str
    world_from_ego: Pose
    pictures: tuple[Picture, ...]
    sweep: Sweep | None
    annotations: tuple[Annotation, ...]

    def picture(self, channel: str) -> Picture:
        return next(picture for picture in self.pictures if picture.channel == channel)

    @cached_property
    def points_m(self) -> Floats:
        return self.sweep.read_world_m() if self.sweep else np.zeros((0, 3))

    @cached_property
    def fault(self) -> str | None:
        """Why the frame cannot be used. One bad camera spoils it, since a vehicle must show in all that see it."""
        try:
            for picture in self.pictures:
                picture.check()
            _ = self.points_m
        except BadFrameError as error:
            return str(error)
        return None
