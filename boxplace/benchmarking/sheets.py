"""Tiles of paintings, and sheets of them."""

from collections.abc import Mapping

import cv2
import numpy as np

from boxplace.arrays import Pixels
from boxplace.conditioning.crops import resize
from boxplace.geometry.boxes import FACES, Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window

TILE_PX = 160
_FRONT, _TEXT, _REJECTED = (255, 215, 0), (255, 255, 255), (255, 90, 90)


def tile(picture: Pixels, camera: Camera, box: Box, square: Window, is_rejected: bool) -> Pixels:
    """The label's front is outlined."""
    pixels = resize(square.cut(picture), TILE_PX)
    front = camera.cropped(square, TILE_PX / square.width).project(box.corners_m[FACES[1]])
    cv2.polylines(pixels, [front.round().astype(np.int32)], True, _FRONT, 1, cv2.LINE_AA)
    return _captioned(pixels, "rejected", TILE_PX - 6, _REJECTED) if is_rejected else pixels


def sheet(tiles: Mapping[tuple[str, str], Pixels]) -> Pixels:
    """`tiles` are by row and column; the first of each row carries the row's name."""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*tiles, strict=True))
    blank = np.zeros((TILE_PX, TILE_PX, 3), np.uint8)
    strips = [np.hstack([resize(tiles.get((row, column), blank), TILE_PX) for column in columns]) for row in rows]
    return np.vstack([_captioned(strip, row, 14, _TEXT) for strip, row in zip(strips, rows, strict=True)])


def _captioned(pixels: Pixels, text: str, base_px: int, colour: tuple[int, int, int]) -> Pixels:
    (width_px, height_px), below_px = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
    pixels[max(base_px - height_px - 3, 0) : base_px + below_px, : width_px + 8] //= 3
    return cv2.putText(pixels, text, (4, base_px), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
