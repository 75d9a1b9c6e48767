"""Training crops with the paper's masks: the box's hull, less the labelled objects in front. One Arrow file a scene."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from boxplace.arrays import Ints, Pixels
from boxplace.conditioning.crops import crop_corners, crop_window
from boxplace.conditioning.example import Crop
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.files import digest
from boxplace.geometry.boxes import Box
from boxplace.models.card import depth_source
from boxplace.preparing.depth import nearness
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.scene_cache import ScenePart, SceneStep, cached_rows, read_rows

CROP_FORMAT = 3
TRAINED_CLASSES = ("car", "truck", "bus")
MAX_SIDE_PX = 512
MIN_SIDE_PX = 64
MIN_IN_PICTURE_SHARE = 0.6
MIN_UNMASKED_SHARE = 0.4
_SCHEMA = pa.schema(
    dict.fromkeys(("vehicle_class", "token", "instance"), pa.string())
    | {"time_s": pa.float64(), "corners": pa.list_(pa.float32())}
    | dict.fromkeys(("jpeg", "mask_png", "nearness_png"), pa.binary())
)


def prepare_crops(
    dataset: Dataset, scene: SceneEntry, advance: Callable[[int], None] = lambda _: None, with_depth: bool = False
) -> ScenePart:
    def rows(frames: list[Frame]) -> Iterator[list[dict[str, Any]]]:
        return ([row for picture in frame.pictures for row in _crops(frame, picture, with_depth)] for frame in frames)

    folder = f"crops-{CROP_FORMAT}" + f"-depth-{digest(depth_source())[:8]}" * with_depth
    return cached_rows(folder, _SCHEMA, dataset, scene, rows, advance)


def crops_for(conditioning: str) -> SceneStep:
    return partial(prepare_crops, with_depth=conditioning == "depth")


class Crops:
    def __init__(self, files: Sequence[Path]) -> None:
        self.files, self.table = files, read_rows(files)
        self.vehicle_class, self.token, self.instance, self.time_s = (
            np.array(self.table[name].to_pylist()) for name in ("vehicle_class", "token", "instance", "time_s")
        )
        self._views: dict[str, list[int]] = defaultdict(list)  # By instance.
        for number, instance in enumerate(self.instance.tolist()):
            self._views[instance].append(number)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Path]]]:
        return Crops, (self.files,)  # A loader's process maps the files itself, instead of getting a copy.

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, number: int) -> Crop:
        row = self.table.slice(number, 1).to_pylist()[0]
        picture, mask = (_decoded(row[name]) for name in ("jpeg", "mask_png"))
        near = _decoded(row["nearness_png"]) if row["nearness_png"] else None
        return Crop(picture, mask, np.reshape(row["corners"], (8, 3)), row["vehicle_class"], near)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for name in TRAINED_CLASSES if name in self.vehicle_class)

    def neighbours(self, number: int) -> Ints:
        """The same vehicle in the nearest other frames; where it has none, its own crop."""
        views = np.array(self._views[self.instance[number]])
        gaps_s = np.abs(self.time_s[views] - self.time_s[number])
        gaps_s[self.token[views] == self.token[number]] = np.inf
        return np.asarray(views[gaps_s <= 1.5 * gaps_s.min()])


def _crops(frame: Frame, picture: Picture, with_depth: bool) -> Iterator[dict[str, Any]]:
    masks = PictureMasks(frame, picture)
    for annotation in frame.annotations:
        if (
            annotation.vehicle_class not in TRAINED_CLASSES
            or annotation.visibility in (1, 2)
            or annotation.is_synthetic
        ):
            continue
        if not (crop := crop_around(masks, annotation.box, annotation.vehicle_class, with_depth)):
            continue
        crop = crop.resized(min(len(crop.picture), MAX_SIDE_PX))
        yield {
            "vehicle_class": annotation.vehicle_class,
            "token": annotation.token,
            "instance": annotation.instance,
            "time_s": frame.time_s,
            "nearness_png": None if crop.nearness is None else _encoded(crop.nearness, "PNG"),
            "corners": crop.corners.ravel(),
            "jpeg": _encoded(crop.picture, "JPEG", quality=95, subsampling=0),
            "mask_png": _encoded(crop.mask, "PNG"),
        }


def crop_around(masks: PictureMasks, box: Box, vehicle_class: str, with_depth: bool = False) -> Crop | None:
    """None where too little of the box shows."""
    camera = masks.picture.camera
    view, window = masks.sightlines.view(box), crop_window(camera, box)
    if not view or not window or window.width < MIN_SIDE_PX:
        return None
    if view.outline.area < MIN_IN_PICTURE_SHARE * camera.hull(box).area:
        return None
    hull = window.fill(view.outline)
    mask = hull & ~masks.in_front(view, window)
    if mask.sum() < MIN_UNMASKED_SHARE * hull.sum():
        return None
    near = nearness(masks.picture, window) if with_depth else None
    return Crop(window.cut(masks.pixels), mask, crop_corners(camera, box, window), vehicle_class, near)


def _decoded(content: bytes) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(content)))


def _encoded(pixels: Pixels, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()
