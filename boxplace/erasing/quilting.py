"""Grows the surroundings into what no other frame shows, tile by tile, from the same height in the picture."""

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.geometry.windows import Window, dilated

MAX_SEAM_ERROR = 10.0  # In pixel values, over the known part of a tile.
_TILE_SHARE, _MIN_HALF_PX = 0.2, 5  # Half a tile's side, from the hole's height.
_MAX_LIFT = 8  # Of a tile's brightness. More would add up from tile to tile.
_PLAIN = 4.0  # The contrast that a tile without edges counts as.


def quilted(picture: Pixels, hole: Mask, known: Mask, free: Mask) -> tuple[Pixels, Mask]:
    """The picture, and where the tiles did not fit. They are matched on `known` pixels and taken from `free` ones."""
    half_px = max(round(_TILE_SHARE * int(hole.any(1).sum())), _MIN_HALF_PX)
    whole, side_px = Window(0, 0, *hole.shape[::-1]), 2 * half_px + 1
    result, left, known, unsure = picture.astype(np.float32), hole.copy(), known & ~hole, np.zeros_like(hole)
    while left.any():
        tile = Window(*_next(result, left, known, side_px), 1, 1).grown(half_px) & whole
        here = tile.slices()
        band = Window(0, tile.top - half_px // 2, whole.width, tile.height + half_px) & whole
        found = _best(result[here], known[here], picture[band.slices()], free[band.slices()])
        if found is None:
            unsure[here] |= left[here]
        else:
            pixels, error = found
            weight = np.maximum(left[here], cv2.blur(left[here].astype(np.float32), (5, 5)) * known[here])
            change = weight[..., None] * (pixels - result[here])
            result[here] += change
            unsure[here] |= left[here] & (error > MAX_SEAM_ERROR)
            known[here] |= left[here]
        left[here] = False
    result = result.round().clip(0, 255).astype(np.uint8)
    if unsure.any():  # Where it is thin, a smear shows less than a wrong tile.
        result[unsure] = cv2.inpaint(
            result, (unsure | (~known & dilated(unsure, 4))).astype(np.uint8), 3, cv2.INPAINT_TELEA
        )[unsure]
    return result, unsure


def _next(picture: Floats, left: Mask, known: Mask, side_px: int) -> tuple[int, int]:
    """Where most is known and level edges run into the hole, so that kerbs and walls are continued first."""
    x, y, width, height = cv2.boundingRect(left.astype(np.uint8))
    window = Window(x, y, width, height).grown(side_px // 2) & Window(0, 0, *left.shape[::-1])
    there, size = window.slices(), (side_px, side_px)
    inner = cv2.erode(known[there].astype(np.uint8), np.ones((3, 3), np.uint8))
    edges = np.abs(cv2.Sobel(picture[there][..., 1], -1, 0, 1)) * inner
    urgency = cv2.blur(edges + _PLAIN * inner.astype(np.float32), size)
    row, column = np.unravel_index(np.where(left[there], urgency, -1).argmax(), urgency.shape)
    return window.left + int(column), window.top + int(row)


def _best(tile: Floats, known: Mask, band: Pixels, free: Mask) -> tuple[Floats, float] | None:
    height, width = known.shape
    taken = cv2.integral((~free).astype(np.uint8))
    is_open = taken[height:, width:] - taken[:-height, width:] - taken[height:, :-width] + taken[:-height, :-width] == 0
    if not (known.any() and is_open.any()):
        return None
    errors = cv2.matchTemplate(band.astype(np.float32), tile, cv2.TM_SQDIFF, mask=known.astype(np.float32))
    top, left = np.unravel_index(np.where(is_open, errors, np.inf).argmin(), errors.shape)
    pixels = band[top : top + height, left : left + width].astype(np.float32)
    pixels += np.clip(np.median((tile - pixels)[known]), -_MAX_LIFT, _MAX_LIFT)
    return pixels, float(np.abs(tile - pixels)[known].mean())
