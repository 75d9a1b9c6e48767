"""Which way traffic runs at a point: by the map's lanes, else by who drove there, else by the road's edge."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.ndimage import distance_transform_edt

from boxplace.arrays import Floats
from boxplace.datasets.frames import Frame
from boxplace.datasets.road import METRES_PER_PIXEL, Road
from boxplace.geometry.poses import wrap_rad

LANE_REACH_M = 2.5
_MAX_SWERVE_RAD = math.radians(35)
_COARSE = 4  # Map pixels per pixel of the distance map.
_EDGE_WINDOW_M = 4.0


class Traffic:
    def __init__(self, road: Road, frames: Sequence[Frame], location: str) -> None:
        self._road, self._keeps_left = road, location.startswith("singapore")
        poses = [frame.world_from_ego for frame in frames]
        poses += [
            a.box.world_from_box for frame in frames for a in frame.annotations if a.attribute == "vehicle.moving"
        ]
        driven = np.array([(*pose.translation_m[:2], pose.yaw_rad) for pose in poses])
        self._lanes = road.lanes if len(road.lanes) else driven

    def yaw_rad(self, xy_m: Floats) -> float:
        lane_yaw_rad = self._lane_yaw_rad(xy_m)
        return self._edge_yaw_rad(xy_m) if lane_yaw_rad is None else lane_yaw_rad

    def onward_rad(self, xy_m: Floats, yaw_rad: float) -> float:
        """Where a vehicle with this heading steers: with a lane that runs its way, else along the edge, else on."""
        distance_m = np.hypot(*(self._lanes[:, :2] - xy_m).T)
        distance_m[np.abs(wrap_rad(self._lanes[:, 2] - yaw_rad)) > _MAX_SWERVE_RAD] = np.inf
        if distance_m.min() < LANE_REACH_M:
            return float(self._lanes[distance_m.argmin(), 2])
        if not self._road.contains(xy_m[None])[0]:
            return yaw_rad
        swerve_rad = wrap_rad(2 * (self._edge_yaw_rad(xy_m) - yaw_rad)) / 2
        return yaw_rad + swerve_rad if abs(swerve_rad) < _MAX_SWERVE_RAD else yaw_rad

    def flows(self, xy_m: Floats, yaw_rad: float) -> bool:
        """Whether a vehicle there is in a lane and faces its way."""
        lane_yaw_rad = self._lane_yaw_rad(xy_m)
        return lane_yaw_rad is not None and abs(wrap_rad(yaw_rad - lane_yaw_rad)) < math.radians(30)

    def _lane_yaw_rad(self, xy_m: Floats) -> float | None:
        distance_m = np.hypot(*(self._lanes[:, :2] - xy_m).T)
        return float(self._lanes[distance_m.argmin(), 2]) if distance_m.min() < LANE_REACH_M else None

    @cached_property
    def _inward(self) -> Floats:
        """Per pixel, as a complex number: the direction away from the nearest edge."""
        # In float64: with OpenCV's float32 transform a heading's last digits differed from one process to the next.
        from_edge = distance_transform_edt(self._road.drivable[::_COARSE, ::_COARSE])
        along_y, along_x = np.gradient(from_edge)
        return np.asarray(along_x + 1j * along_y)

    def _edge_yaw_rad(self, xy_m: Floats) -> float:
        window = self._road.window
        column, row = ((xy_m / METRES_PER_PIXEL - [window.left, window.top]) / _COARSE).astype(int)
        reach = round(_EDGE_WINDOW_M / METRES_PER_PIXEL / _COARSE)
        near = self._inward[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1]
        # Squaring makes the two edges of a road agree instead of cancel.
        inward = np.sqrt((near**2).sum())
        inward *= 1 if (inward * self._inward[row, column].conjugate()).real >= 0 else -1
        return round(float(np.angle(inward * (1j if self._keeps_left else -1j))), 4)
