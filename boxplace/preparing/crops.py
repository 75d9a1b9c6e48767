"""Training crops with the paper's masks: the box's hull, less the labelled objects in front. One Arrow file a scene."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from boxplace.arrays import Pixels
from boxplace.conditioning.crops import crop_corners, crop_window, resize, resize_mask
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.files import digest, digest_files, home, staged
from boxplace.models.prompts import sam_source
from boxplace.preparing.masks import MASK_FORMAT, PictureMasks

CROP_FORMAT = 1
TRAINED_CLASSES = ("car", "truck", "bus")
MAX_SIDE_PX = 512
MIN_SIDE_PX = 64
MIN_IN_PICTURE_SHARE = 0.6
MIN_UNMASKED_SHARE = 0.4
_SCHEMA = pa.schema(
    {"vehicle_class": pa.string(), "corners": pa.list_(pa.float32()), "jpeg": pa.binary(), "mask_png": pa.binary()}
)


@dataclass(frozen=True)
class SceneCrops:
    path: Path
    count: int
    bad_frames: tuple[str, ...]  # Why each was skipped.


def prepare_crops(dataset: Dataset, scene: SceneEntry, advance: Callable[[int], None] = lambda _: None) -> SceneCrops:
    frames = dataset.frames(scene)
    good = [frame for frame in frames if not frame.fault]
    faults = [frame.fault for frame in frames if frame.fault]
    sensors = digest_files(sensor.path for frame in good for sensor in (*frame.pictures, frame.sweep) if sensor)
    key = digest(dataset.fingerprint, scene.number, sensors, MASK_FORMAT, sam_source())
    path = home() / f"crops-{CROP_FORMAT}" / f"{key}.arrow"
    advance(len(frames) if path.exists() else len(faults))
    if not path.exists():
        rows = []
        for frame in good:
            rows += [row for picture in frame.pictures for row in _crops(frame, picture)]
            advance(1)
        with staged(path) as draft, pa.ipc.new_file(str(draft), _SCHEMA) as writer:
            writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
    return SceneCrops(path, len(read_crops(path)), tuple(faults))


def read_crops(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _crops(frame: Frame, picture: Picture) -> Iterator[dict[str, Any]]:
    masks, camera, pixels = PictureMasks(frame, picture), picture.camera, None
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
        pixels = picture.read() if pixels is None else pixels
        side_px = min(window.width, MAX_SIDE_PX)
        yield {
            "vehicle_class": annotation.vehicle_class,
            "corners": crop_corners(camera, box, window).ravel(),
            "jpeg": _encoded(resize(window.cut(pixels), side_px), "JPEG", quality=95, subsampling=0),
            "mask_png": _encoded(resize_mask(mask, side_px), "PNG"),
        }


def _encoded(pixels: Pixels, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()
