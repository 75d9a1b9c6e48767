"""Without lidar, only the picture can say that a spot is free: the way to it must look like the road just ahead."""

import cv2
import numpy as np
import shapely

from boxplace.blending.ground_samples import ground_view
from boxplace.datasets.frames import Frame
from boxplace.geometry.boxes import Box

MAX_ODD_SHARE = 0.04
MAX_HUE_GAP = 0.16  # Green against red and blue, which shade hardly changes, and grass and paint do.
MAX_UPRIGHT_EDGE_SHARE = 0.05
_EDGE_LEVELS = 45


def looks_free(frame: Frame, channel: str, box: Box) -> bool:
    view = ground_view(frame, channel)
    camera, pixels = view.camera, view.pixels.astype(np.float32)
    floor = camera.outline(box.floor(0.3))
    if floor.area == 0:
        return False
    # Whatever hides the vehicle stands lower in the picture.
    left, _, right, bottom = floor.bounds
    way = shapely.box(left, bottom, right, max(camera.height_px, bottom + 1))
    zone = (camera.window.fill(floor) | camera.window.fill(way)) & ~view.covered_mask
    if zone.sum() < 20:
        return False
    red, green, blue = np.moveaxis(np.log(cv2.blur(pixels, (3, 3)) + 12), -1, 0)
    greenness, warmth = green - (red + blue) / 2, red - blue
    ahead = np.s_[-camera.height_px // 8 :, camera.width_px * 2 // 5 : camera.width_px * 3 // 5]
    odd = (np.abs(greenness - np.median(greenness[ahead])) > MAX_HUE_GAP) | (
        warmth - np.median(warmth[ahead]) > 3 * MAX_HUE_GAP
    )
    across, down = (np.abs(cv2.Sobel(pixels.mean(2), -1, *order)) for order in ((1, 0), (0, 1)))
    upright = (across > _EDGE_LEVELS) & (across > 2 * down)
    near = zone & camera.window.fill(floor.buffer(0.3 * (right - left)))
    return (
        bool(
            max(odd[zone].mean(), odd[near].mean()) <= MAX_ODD_SHARE and upright[near].mean() <= MAX_UPRIGHT_EDGE_SHARE
        )
        if near.any()
        else False
    )
