"""Training crops with the paper's masks: the box's hull, less the labelled objects in front. One Arrow file a scene."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from PIL import Image

from boxplace.arrays import Pixels
from boxplace.conditioning.crops import crop_corners, crop_window, resize, resize_mask
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.scene_cache import ScenePart, cached_rows

CROP_FORMAT = 2
TRAINED_CLASSES = ("car", "truck", "bus")
MAX_SIDE_PX = 512
MIN_SIDE_PX = 64
MIN_IN_PICTURE_SHARE = 0.6
MIN_UNMASKED_SHARE = 0.4
_SCHEMA = pa.schema(
    {"vehicle_class": pa.string(), "corners": pa.list_(pa.float32()), "jpeg": pa.binary(), "mask_png": pa.binary()}
)


def prepare_crops(dataset: Dataset, scene: SceneEntry, advance: Callable[[int], None] = lambda _: None) -> ScenePart:
    def rows(frames: list[Frame]) -> Iterator[list[dict[str, Any]]]:
        return ([row for picture in frame.pictures for row in _crops(frame, picture)] for frame in frames)

    return cached_rows(f"crops-{CROP_FORMAT}", _SCHEMA, dataset, scene, rows, advance)


def _crops(frame: Frame, picture: Picture) -> Iterator[dict[str, Any]]:
    masks, camera = PictureMasks(frame, picture), picture.camera
    for annotation in frame.annotations:
        if annotation.vehicle_class not in TRAINED_CLASSES or annotation.visibility in (1, 2):
            continue
        box = annotation.box
        view, window = masks.sightlines.view(box), crop_window(camera, box)
        if not view or not window or window.width < MIN_SIDE_PX:
            continue
        if view.outline.area < MIN_IN_PICTURE_SHARE * camera.hull(box).area:
            continue
        hull = window.fill(view.outline)
        mask = hull & ~masks.in_front(view, window)
        if mask.sum() < MIN_UNMASKED_SHARE * hull.sum():
            continue
        side_px = min(window.width, MAX_SIDE_PX)
        yield {
            "vehicle_class": annotation.vehicle_class,
            "corners": crop_corners(camera, box, window).ravel(),
            "jpeg": _encoded(resize(window.cut(masks.pixels), side_px), "JPEG", quality=95, subsampling=0),
            "mask_png": _encoded(resize_mask(mask, side_px), "PNG"),
        }


def _encoded(pixels: Pixels, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()
