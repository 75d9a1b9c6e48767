"""A frame from above: the map, the lidar and the boxes, with the ego vehicle facing up."""

from collections.abc import Sequence

import cv2
import numpy as np

from boxplace.arrays import Floats, Pixels
from boxplace.datasets.frames import Frame
from boxplace.datasets.road import Road
from boxplace.geometry.boxes import FACES, Box
from boxplace.geometry.windows import Window
from boxplace.planning.site import ego_box

SIDE_PX = 560
NEW, GONE = (0, 200, 90), (235, 60, 60)
_OFF_ROAD, _ROAD, _RETURN, _NEW_RETURN, _SOURCE, _EGO = (
    (24, 27, 33),
    (58, 63, 73),
    (150, 158, 170),
    (255, 215, 0),
    (90, 160, 255),
    (255, 255, 255),
)
_MIN_REACH_M = 12.0


def birds_eye(frame: Frame, road: Road, focus: Box, gone: Sequence[Box]) -> Pixels:
    """It holds both the ego vehicle and the box in focus."""
    ego_from_world = frame.world_from_ego.inverse()
    middle_m = ego_from_world.apply(focus.centre_m) / 2
    px_per_m = SIDE_PX / 2 / max(np.abs(middle_m[:2]).max() + focus.size_lwh_m[0] + 3, _MIN_REACH_M)

    def pixels(world_m: Floats) -> Floats:
        return np.asarray(
            (SIDE_PX / 2 - (ego_from_world.apply(world_m) - middle_m)[..., 1::-1] * px_per_m).round(), np.int32
        )

    flat_m = (SIDE_PX / 2 - Window(0, 0, SIDE_PX, SIDE_PX).pixels().reshape(-1, 2)[:, ::-1]) / px_per_m
    drivable = road.contains(frame.world_from_ego.apply(np.pad(flat_m, [(0, 0), (0, 1)]) + middle_m))
    canvas = np.array([_OFF_ROAD, _ROAD], np.uint8)[drivable.reshape(SIDE_PX, SIDE_PX).astype(int)]
    spots = pixels(frame.points_m)
    columns, rows = spots[((spots >= 0) & (spots < SIDE_PX)).all(1)].T
    canvas[rows, columns] = _RETURN
    boxes = [(a.box, NEW if a.is_synthetic else _SOURCE) for a in frame.annotations]
    for box, colour in [(ego_box(frame), _EGO), *((box, GONE) for box in gone), *boxes]:
        nose = pixels(np.array([box.centre_m, box.corners_m[4:].mean(0)]))
        cv2.polylines(canvas, [pixels(box.corners_m[FACES[4]]), nose], True, colour, 1, cv2.LINE_AA)
    if frame.sweep and len(frame.sweep.change.added):
        for spot in pixels(frame.sweep.world_m(frame.sweep.change.added)).tolist():
            cv2.circle(canvas, spot, 1, _NEW_RETURN, cv2.FILLED)
    return np.asarray(canvas)
