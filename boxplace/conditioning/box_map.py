"""The paper's pose signal: the box with a colour for each triangle, edge and corner. It says nothing of shape."""

from collections.abc import Sequence

import cv2
import numpy as np

from boxplace.arrays import Floats, Ints, Mask, Pixels
from boxplace.geometry.boxes import CORNER_SIGNS, EDGES, FACES

# Two per face, in the order of FACES. Opposite faces have opposite hues.
TRIANGLE_COLOURS = (
    ((0, 220, 220), (0, 130, 230)),
    ((230, 0, 0), (240, 130, 0)),
    ((220, 0, 220), (120, 0, 200)),
    ((0, 200, 0), (140, 220, 0)),
    ((70, 50, 30), (30, 50, 90)),
    ((235, 235, 200), (170, 170, 190)),
)
CORNER_COLOURS = 150 + 105 * CORNER_SIGNS
EDGE_COLOURS = CORNER_COLOURS[EDGES].mean(1)
_SUBPIXEL_BITS = 4


def facing_camera(corners: Floats) -> Mask:
    """Which of FACES are turned towards it."""
    (ax, ay), (bx, by) = ((corners[FACES[:, n + 2], :2] - corners[FACES[:, n], :2]).T for n in (0, 1))
    return np.asarray(ax * by - ay * bx < 0)


def fill_polygon(canvas: Pixels, corners: Floats, colour: Sequence[int]) -> None:
    cv2.fillConvexPoly(canvas, _subpixels(corners, len(canvas)), colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def _subpixels(corners: Floats, side_px: int) -> Ints:
    return np.asarray(((corners[:, :2] * side_px - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32))


def draw_box_map(corners: Floats, side_px: int) -> Pixels:
    """`corners` is as `crop_corners` gives it."""
    canvas, points = np.zeros((side_px, side_px, 3), np.uint8), _subpixels(corners, side_px)
    for number in np.flatnonzero(facing_camera(corners)):
        for triangle, colour in zip(([0, 1, 2], [0, 2, 3]), TRIANGLE_COLOURS[number], strict=True):
            fill_polygon(canvas, corners[FACES[number, triangle]], colour)
    width_px = max(side_px // 128, 1)
    for edge in np.argsort(-corners[EDGES, 2].sum(1)):
        start, end = points[EDGES[edge]].tolist()
        cv2.line(canvas, start, end, EDGE_COLOURS[edge].tolist(), width_px, cv2.LINE_AA, _SUBPIXEL_BITS)
    for corner in np.argsort(-corners[:, 2]):
        centre, colour = points[corner].tolist(), CORNER_COLOURS[corner].tolist()
        cv2.circle(canvas, centre, 3 * width_px << _SUBPIXEL_BITS, colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas


def mirrored(corners: Floats) -> Floats:
    """The corners in a mirrored crop, where the vehicle's left side has become its right."""
    return np.asarray(corners[np.arange(8) ^ 2] * [-1, 1, 1] + [1, 0, 0])
