"""What the pose checker is shown: a crop around a box, and where in it the box says that the vehicle's parts are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.bank.donors import angles_rad
from boxplace.datasets.frames import Annotation, Frame
from boxplace.edits.views import Sightlines, shape_of, uncovered
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window
from boxplace.meshes.standins import likely_silhouette

MIN_HEIGHT_PX = 14
MIN_SHOWN_SHARE = 0.3
_REAL_SHOWN_SHARE = 0.5  # Of a real vehicle, by boxes alone.
_SAME_ANGLE_RAD = math.radians(15)
_MARGIN = 0.15
_SAMPLES = 54  # Across and down.
_MIN_DEPTH_M = 1.0


@dataclass(frozen=True, eq=False)
class Glance:
    window: Window
    crop: Pixels
    on: Floats  # A grid over the crop: 1 where the vehicle should show.
    along: Floats  # There, from -1 at its tail to 1 at its nose.


def glance(picture: Pixels, camera: Camera, vehicle_class: str, box: Box, hidden: Mask) -> Glance | None:
    """None where too little of the vehicle shows to judge it."""
    if camera.depth_m(box.corners_m).min() < _MIN_DEPTH_M:
        return None
    expected = likely_silhouette(vehicle_class, box, camera)
    tight = Window.around(expected)
    window = tight.padded(_MARGIN)
    shares = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    columns, rows = ((shares * side).astype(int) for side in (window.width, window.height))
    pixels = np.stack(np.meshgrid(columns + window.left, rows + window.top), -1).astype(float)
    rays = camera.rays(pixels)
    depth_m = box.entry(camera.position_m, rays)
    whole = shapely.contains_xy(expected, pixels[..., 0], pixels[..., 1]) & np.isfinite(depth_m)
    on = whole & window.cut(~hidden)[np.ix_(rows, columns)]
    if tight.height < MIN_HEIGHT_PX or on.sum() <= MIN_SHOWN_SHARE * whole.sum():
        return None
    along = box.local(camera.position_m + rays * np.where(on, depth_m, 0)[..., None])[..., 0] / box.size_lwh_m[0] * 2
    return Glance(window, window.cut(picture), on.astype(np.float32), (along * on).astype(np.float32))


def real_glances(frames: Sequence[Frame], min_height_rad: float) -> Iterator[list[tuple[Annotation, Glance, Glance]]]:
    """Per frame: each vehicle that shows from a new angle, and a like crop that holds no vehicle."""
    seen, rng = set(), np.random.default_rng(0)
    for frame in frames:
        found = []
        for picture in frame.pictures:
            camera, pixels = picture.camera, None
            sightlines = Sightlines(picture.channel, camera, [annotation.box for annotation in frame.annotations])
            for annotation in frame.annotations:
                box, name = annotation.box, annotation.vehicle_class
                camera_m = box.local(camera.position_m)
                key = annotation.instance, angles_rad(camera_m)[0] // _SAME_ANGLE_RAD
                is_large = box.size_lwh_m[2] > min_height_rad * np.linalg.norm(camera_m)
                if not (name and is_large) or annotation.visibility == 1 or annotation.is_synthetic or key in seen:
                    continue
                if not (view := sightlines.view(box)):
                    continue
                nearer = [shape_of(frame.annotations[number], camera) for number in view.occluders]
                expected = likely_silhouette(name, box, camera)
                if uncovered(expected & view.outline, nearer).area < _REAL_SHOWN_SHARE * expected.area:
                    continue
                pixels, hidden = picture.read() if pixels is None else pixels, camera.window.fill(*nearer)
                if own := glance(pixels, camera, name, box, hidden):
                    seen.add(key)
                    found.append((annotation, own, _empty_beside(own, pixels, sightlines, rng) or _smudged(own, rng)))
        yield found


def _smudged(own: Glance, rng: np.random.Generator) -> Glance:
    """With a blot of the vehicle's colours and rough shape in its place, as a weak generator paints."""
    size_px, cells = own.crop.shape[1::-1], rng.integers(5, 20, 2)
    blot = cv2.resize(own.crop, cells.tolist(), interpolation=cv2.INTER_AREA)
    blot = np.take_along_axis(
        blot, np.argsort(np.arange(cells[0]) + rng.normal(0, cells[0] / 4, cells[::-1].tolist()))[..., None], 1
    )
    on = cv2.resize(cv2.dilate(own.on, np.ones((5, 5))), size_px)[..., None]
    return replace(
        own, crop=(on * cv2.resize(blot, size_px, interpolation=cv2.INTER_CUBIC) + (1 - on) * own.crop).astype(np.uint8)
    )


def _empty_beside(own: Glance, pixels: Pixels, sightlines: Sightlines, rng: np.random.Generator) -> Glance | None:
    for left in rng.integers(max(pixels.shape[1] - own.window.width, 1), size=2).tolist():
        window = replace(own.window, left=left)
        if shapely.area(shapely.intersection(window.polygon, sightlines.outlines)).sum() < 0.1 * window.area_px:
            return replace(own, window=window, crop=window.cut(pixels))
    return None
