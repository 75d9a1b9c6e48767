"""The road in a frame that has no map: the lanes that vehicles stand in, and what the lidar shows level with them."""

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask
from boxplace.datasets.frames import Frame
from boxplace.datasets.ground import Ground
from boxplace.datasets.road import METRES_PER_PIXEL, Road, window_around
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window

EGO_LANE_M = (28.0, 3.4)  # Its length from the ego vehicle, and its width.
LANE_BEYOND_M, LANE_BESIDE_M = 8.0, 0.5  # Around a labelled vehicle.
LEVEL_M = 0.05  # Lower than any kerb.
_LEVEL_REACH_M = 4.0


def infer_road(frame: Frame) -> Road:
    ego = frame.world_from_ego
    window = window_around(ego.translation_m[None])
    strips = [Box.standing(ego.apply(np.array([EGO_LANE_M[0] / 2, 0, 0])), (*EGO_LANE_M, 1), ego.yaw_rad)]
    for annotation in frame.annotations:
        if annotation.vehicle_class in ("car", "truck", "bus"):
            box = annotation.box
            strips.append(Box(box.world_from_box, box.size_lwh_m + 2 * np.array([LANE_BEYOND_M, LANE_BESIDE_M, 0])))
    drivable = np.zeros((window.height, window.width), np.uint8)
    lanes = []
    for strip in strips:
        cv2.fillConvexPoly(drivable, _pixels(np.array(strip.footprint.exterior.coords), window), (1,))
        along_m = np.arange(-strip.size_lwh_m[0] / 2, strip.size_lwh_m[0] / 2)[:, None] * [1, 0, 0]
        lanes += [(x_m, y_m, strip.yaw_rad) for x_m, y_m, _ in strip.world_from_box.apply(along_m)]
    road = drivable > 0
    return Road(window, road | _level_with(np.array(lanes), frame, window) if frame.sweep else road, np.array(lanes))


def _pixels(points_m: Floats, window: Window) -> Floats:
    return np.asarray((points_m[:, :2] / METRES_PER_PIXEL - [window.left, window.top]).round(), np.int32)


def _level_with(lanes: Floats, frame: Frame, window: Window) -> Mask:
    ground, level = Ground(frame), np.zeros((window.height, window.width), np.uint8)
    for xy_m in lanes[::2, :2]:
        if patch := ground.at(xy_m):
            offsets_m = ground.support_m[:, :2] - xy_m
            gaps_m = np.abs(ground.support_m[:, 2] - patch.height_m - offsets_m @ patch.slope)
            for centre in _pixels(
                ground.support_m[(np.hypot(*offsets_m.T) < _LEVEL_REACH_M) & (gaps_m < LEVEL_M)], window
            ):
                cv2.circle(level, centre.tolist(), 4, (1,), cv2.FILLED)
    return np.asarray(cv2.morphologyEx(level, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8)) > 0)
