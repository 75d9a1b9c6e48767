"""The square that the model sees: 1.5 times the projected box's longer side, centred on it."""

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window

CONTEXT = 1.5
# Nearer corners project so far out that the crop would be mostly padding.
MIN_DEPTH_M = 2.0


def crop_window(camera: Camera, box: Box) -> Window | None:
    if camera.depth_m(box.corners_m).min() < MIN_DEPTH_M:
        return None
    corners_px = camera.project(box.corners_m)
    side_px = max(round(CONTEXT * np.ptp(corners_px, axis=0).max()), 1)
    left, top = np.round((corners_px.min(0) + corners_px.max(0) + 1 - side_px) / 2).astype(int).tolist()
    return Window(left, top, side_px, side_px)


def crop_corners(camera: Camera, box: Box, window: Window) -> Floats:
    """The 8 corners as x and y in shares of the crop's side, and depth in metres."""
    shares = (camera.project(box.corners_m) - [window.left, window.top] + 0.5) / window.width
    return np.column_stack([shares, camera.depth_m(box.corners_m)])


def resize(square: Pixels, side_px: int) -> Pixels:
    method = cv2.INTER_AREA if side_px < len(square) else cv2.INTER_CUBIC
    return cv2.resize(square, (side_px, side_px), interpolation=method)


def resize_mask(square: Mask, side_px: int) -> Mask:
    """Errs on the large side, so that nothing of what was there leaks in at the edge."""
    return resize(square.astype(np.uint8) * 255, side_px) > 32
