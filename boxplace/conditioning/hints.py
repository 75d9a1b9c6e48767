"""The pictures that a ControlNet can be steered by. Token conditionings, and `none`, have a picture of no channels."""

from collections.abc import Callable

import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.conditioning.box_map import TRIANGLE_COLOURS, draw_box_map, facing_camera, fill_polygon
from boxplace.geometry.boxes import FACES

HINT_CHANNELS = {"box-map": 3, "visible-faces": 3, "six-channels": 6, "box-depth": 1, "depth": 1}
_FARTHEST_LEVEL = 64  # Of a box, so that it stands out from the black around it.


def draw_hint(conditioning: str, corners: Floats, nearness: Pixels | None, side_px: int) -> Pixels:
    """`corners` is as `crop_corners` gives it. `nearness` is the crop's at this size, for the conditioning `depth`."""
    if conditioning in _DRAWN:
        return _DRAWN[conditioning](corners, side_px)
    if conditioning == "depth" and nearness is not None:
        return nearness[..., None]
    return np.zeros((side_px, side_px, 0), np.uint8)


def as_nearness(inverse_depth: Floats, known: Mask, span: Floats, lowest: int = 0) -> Pixels:
    """The range of `span` is stretched over the levels, since a depth model knows neither scale nor offset."""
    levels = np.interp(inverse_depth, [span.min(), span.max()], [lowest, 255])
    return np.asarray(np.where(known, levels, 0).round().astype(np.uint8))


def _visible_faces(corners: Floats, side_px: int) -> Pixels:
    canvas = np.zeros((side_px, side_px, 3), np.uint8)
    for number in np.flatnonzero(facing_camera(corners)):
        fill_polygon(canvas, corners[FACES[number]], TRIANGLE_COLOURS[number][0])
    return canvas


def _six_channels(corners: Floats, side_px: int) -> Pixels:
    planes = np.zeros((len(FACES), side_px, side_px), np.uint8)
    for plane, face in zip(planes, FACES, strict=True):
        fill_polygon(plane, corners[face], (255,))
    return np.moveaxis(planes, 0, -1)


def _box_depth(corners: Floats, side_px: int) -> Pixels:
    covered, steps = _six_channels(corners, side_px) > 127, (np.arange(side_px) + 0.5) / side_px
    pixels, inverse = np.dstack([*np.meshgrid(steps, steps), np.ones((side_px, side_px))]), np.zeros(covered.shape[:2])
    for number in np.flatnonzero(facing_camera(corners)):
        # On a plane, inverse depth is linear in the picture.
        ring = corners[FACES[number]]
        plane = np.linalg.lstsq(np.column_stack([ring[:, :2], np.ones(4)]), 1 / ring[:, 2], rcond=None)[0]
        own = (pixels @ plane).clip(1 / ring[:, 2].max(), 1 / ring[:, 2].min())
        inverse = np.maximum(inverse, own * covered[..., number])
    return as_nearness(inverse, inverse > 0, 1 / corners[:, 2], _FARTHEST_LEVEL)[..., None]


_DRAWN: dict[str, Callable[[Floats, int], Pixels]] = {
    "box-map": draw_box_map,
    "visible-faces": _visible_faces,
    "six-channels": _six_channels,
    "box-depth": _box_depth,
}
