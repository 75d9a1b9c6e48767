"""One frame, whatever format it came from. All poses and boxes are in the world frame, with z up."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from boxplace.arrays import Floats, Ints, Pixels
from boxplace.datasets.clouds import Cloud
from boxplace.datasets.pictures import opened_picture
from boxplace.errors import BadFrameError
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.progress import timed

ATTRIBUTES = ("vehicle.moving", "vehicle.stopped", "vehicle.parked", "cycle.with_rider", "cycle.without_rider")
VISIBILITY_NAMES = ("v0-40", "v40-60", "v60-80", "v80-100")
VISIBILITY_BOUNDS = (0.0, 0.4, 0.6, 0.8, 1.0)
_PREVIEW_FOCAL_PX = 310
_MODES = ("RGB", "RGBA", "L")  # Any other would change all over on its way through RGB.
_MOST_DIFFUSE = 100  # On Velodyne's scale of intensities, which goes up to 255.


def visibility_level(visible_share: float) -> int:
    """From 1 to 4, as nuScenes counts."""
    return bisect_right(VISIBILITY_BOUNDS[:-1], visible_share)


def exact_masks_file(picture_file: str) -> str:
    """Where a synthetic source keeps a picture's instance masks: pixel value n is the frame's nth annotation.

    Higher values stand for things that have no label.
    """
    return f"instance_masks/{picture_file}.png"


def exact_depth_file(picture_file: str) -> str:
    """Where a synthetic source keeps a picture's depth, in centimetres."""
    return f"depth/{picture_file}.png"


def _in_colour(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")  # Which would copy it.


def pixels_of(image: Image.Image) -> Pixels:
    return np.array(_in_colour(image))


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
    number: int = 0  # Its place in the source's frame, from 1; for KITTI, its line.
    is_synthetic: bool = False  # An earlier run put it in, so nothing is learnt or cut from it.


@dataclass(frozen=True, eq=False)
class Picture:
    channel: str
    dataroot: Path
    file: str
    camera: Camera
    overlays: tuple[tuple[Window, Pixels], ...] = ()  # Where vehicles were taken out.

    @property
    def path(self) -> Path:
        return self.dataroot / self.file

    def read(self) -> Pixels:
        with self._opened() as image:
            pixels = pixels_of(image)
        for window, overlay in self.overlays:
            pixels[window.slices()] = overlay
        return pixels

    def preview(self) -> tuple[Pixels, Camera]:
        """A small copy for measuring light, and the camera that takes it."""
        camera = self.camera.cropped(self.camera.window, _PREVIEW_FOCAL_PX / self.camera.intrinsic[0, 0])
        size_px = camera.width_px, camera.height_px
        with self._opened() as image:
            image.draft("RGB", size_px)
            whole = Image.fromarray(self.read()) if self.overlays else _in_colour(image)
            return np.asarray(whole.resize(size_px, Image.Resampling.BOX)), camera

    def check(self) -> None:
        """Reads all of the file at a fraction of the cost of its pixels."""
        with self._opened() as image:
            image.draft("L", (1, 1))
            image.load()
        self.exact_masks()

    def exact_masks(self) -> Ints | None:
        return self._truth(exact_masks_file(self.file), "instance masks")

    def exact_depth_m(self) -> Floats | None:
        depth_cm = self._truth(exact_depth_file(self.file), "depth")
        return None if depth_cm is None else depth_cm / np.float32(100)

    @timed("reading")
    def _truth(self, file: str, what: str) -> Ints | None:
        if not (path := self.dataroot / file).exists():
            return None
        with opened_picture(path, what, (self.camera.width_px, self.camera.height_px)) as image:
            return np.asarray(image)

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        size_px = self.camera.width_px, self.camera.height_px
        with timed("reading"), opened_picture(self.path, size_px=size_px) as image:
            if image.mode not in _MODES:
                raise BadFrameError(f"{self.path}: its pixels are of the kind {image.mode}, not 8-bit RGB or grey")
            yield image


@dataclass(frozen=True, eq=False)
class Frame:
    """A key frame, or one sensor's sweep between two."""

    token: str
    world_from_ego: Pose
    pictures: tuple[Picture, ...]
    sweep: Cloud | None  # The lidar's.
    annotations: tuple[Annotation, ...]
    time_s: float = 0  # Since 1970, in UTC; 0 where unknown.
    plane: Floats | None = None  # The road's height as the source gives it: z = plane @ (1, x, y).
    unlabelled: tuple[Window, ...] = ()  # Parts of the picture where the source says that objects have no label.
    unreadable: str | None = None  # What was wrong with its own text files.
    radars: tuple[Cloud, ...] = ()
    next_key: str = ""  # Between key frames: the sample that follows.
    depth_from: Frame | None = None  # For a picture between key frames: the nearest lidar sweep's frame.

    @property
    def sample(self) -> str:
        return self.next_key or self.token

    @property
    def clouds(self) -> tuple[Cloud, ...]:
        return (self.sweep, *self.radars) if self.sweep else self.radars

    def picture(self, channel: str) -> Picture:
        return next(picture for picture in self.pictures if picture.channel == channel)

    @cached_property
    def points_m(self) -> Floats:
        if self.depth_from:
            return self.depth_from.points_m
        return self.sweep.read_world_m() if self.sweep else np.zeros((0, 3))

    @cached_property
    def loose_points_m(self) -> Floats:
        """Returns from the ground and from things that have no label."""
        if self.depth_from:
            return self.depth_from.loose_points_m
        loose = np.ones(len(self.points_m), bool)
        for annotation in self.annotations:
            loose[annotation.box.grown(0.2, above_m=0.2).rows_inside(self.points_m)] = False
        return np.asarray(self.points_m.T.compress(loose, 1).T)  # Still column by column in memory.

    @cached_property
    def shiny_points_m(self) -> Floats:
        """Returns from retroreflectors, such as signs."""
        if self.depth_from:
            return self.depth_from.shiny_points_m
        return self.points_m[self.sweep.read_returns()[:, 3] > _MOST_DIFFUSE] if self.sweep else self.points_m

    @cached_property
    def fault(self) -> str | None:
        """Why the frame cannot be used. One bad camera spoils it, since a vehicle must show in all that see it."""
        try:
            for picture in self.pictures:
                picture.check()
            for cloud in self.clouds:
                cloud.check()
        except BadFrameError as error:
            return str(error)
        return self.depth_from.fault if self.depth_from else self.unreadable

    def forget(self) -> None:
        """Frees the returns that were read."""
        for name in ("points_m", "loose_points_m", "shiny_points_m"):
            vars(self).pop(name, None)
