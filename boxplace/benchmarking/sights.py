"""What a heading model sees: a vehicle as a level camera would show it that is turned straight at it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from boxplace.arrays import Floats, Pixels
from boxplace.conditioning.crops import CONTEXT, crop_window, resize
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose, wrap_rad
from boxplace.geometry.windows import Window
from boxplace.preparing.crops import MIN_IN_PICTURE_SHARE, TRAINED_CLASSES
from boxplace.preparing.scene_cache import ScenePart, cached_rows, read_rows

SIGHT_FORMAT = 1
SIDE_PX = 96
# The paper asks for 96 px of nuScenes' 1,600. A narrower picture has to give the same share of its width.
PAPER_SIDE_SHARE, PAPER_RANGE_M = 96 / 1600, (4, 40)
_MIN_HEIGHT_PX = 20
_SCHEMA = pa.schema(
    dict.fromkeys(("sample", "channel", "token", "instance", "vehicle_class"), pa.string())
    | dict.fromkeys(("heading_rad", "side_m", "range_m"), pa.float64())
    | {"scene": pa.int32(), "meets_paper": pa.bool_(), "pixels": pa.binary(3 * SIDE_PX**2)}
)


@dataclass(frozen=True, eq=False)
class Sight:
    pixels: Pixels  # The box's centre is in the middle.
    heading_rad: float  # Against the line of sight: 0 drives straight away, and a quarter turn to the left.
    side_m: float  # What the picture spans at the box's centre.
    range_m: float

    @classmethod
    def of(cls, picture: Pixels, camera: Camera, box: Box) -> Sight:
        way_m = box.centre_m - camera.position_m
        ahead = way_m / (range_m := float(np.linalg.norm(way_m)))
        right = np.cross(ahead, [0, 0, 1]) / math.hypot(*ahead[:2])
        pose = Pose(np.column_stack([right, np.cross(ahead, right), ahead]), camera.position_m)
        side = CONTEXT * float(np.ptp(Camera(pose, np.eye(3), 1, 1).project(box.corners_m), axis=0).max())
        # Warped at about the picture's own scale and then shrunk, since a warp does not average.
        side_px = int(np.clip(side * camera.intrinsic[0, 0], SIDE_PX, 4 * SIDE_PX))
        middle_px, focal_px = (side_px - 1) / 2, side_px / side
        intrinsic = np.array([[focal_px, 0, middle_px], [0, focal_px, middle_px], [0, 0, 1]])
        new_from_old = intrinsic @ pose.rotation.T @ camera.world_from_camera.rotation @ np.linalg.inv(camera.intrinsic)
        pixels = resize(cv2.warpPerspective(picture, new_from_old, (side_px, side_px)), SIDE_PX)
        return cls(pixels, heading_seen_rad(camera, box), side * range_m, range_m)


def heading_seen_rad(camera: Camera, box: Box) -> float:
    way_m = box.centre_m - camera.position_m
    return wrap_rad(box.yaw_rad - math.atan2(way_m[1], way_m[0]))


def prepare_sights(dataset: Dataset, scene: SceneEntry, advance: Callable[[int], None]) -> ScenePart:
    def rows(frames: list[Frame]) -> Iterator[list[dict[str, Any]]]:
        for frame in frames:
            found = (row for picture in frame.pictures for row in _real(frame, picture))
            yield [row | {"scene": scene.number} for row in found]

    return cached_rows(f"sights-{SIGHT_FORMAT}", _SCHEMA, dataset, scene, rows, advance)


def _real(frame: Frame, picture: Picture) -> Iterator[dict[str, Any]]:
    camera, pixels = picture.camera, None
    for annotation in frame.annotations:
        box = annotation.box
        if annotation.vehicle_class not in TRAINED_CLASSES or annotation.visibility == 1 or annotation.is_synthetic:
            continue
        if not crop_window(camera, box) or (outline := camera.outline(box)).area == 0:
            continue
        window = Window.around(outline)
        if outline.area < MIN_IN_PICTURE_SHARE * camera.hull(box).area or window.height < _MIN_HEIGHT_PX:
            continue
        sight = Sight.of(pixels := picture.read() if pixels is None else pixels, camera, box)
        place = {"sample": frame.token, "channel": picture.channel, "pixels": sight.pixels.tobytes()}
        yield vars(annotation) | vars(sight) | place | {"meets_paper": _meets_paper(annotation, sight, window, camera)}


def _meets_paper(annotation: Annotation, sight: Sight, window: Window, camera: Camera) -> bool:
    is_large = min(window.width, window.height) >= PAPER_SIDE_SHARE * camera.width_px
    return is_large and annotation.visibility != 2 and PAPER_RANGE_M[0] <= sight.range_m <= PAPER_RANGE_M[1]


def read_sights(files: Sequence[Path]) -> pd.DataFrame:
    """One row per view, with its `sight`."""
    table = read_rows(files)
    rows = table.drop_columns("pixels").to_pandas()
    pixels: list[Floats] = [
        np.frombuffer(cell.as_buffer(), np.uint8).reshape(SIDE_PX, -1, 3) for cell in table["pixels"]
    ]
    return rows.assign(
        sight=list(map(Sight, pixels, rows["heading_rad"], rows["side_m"], rows["range_m"], strict=True))
    )
