"""Draws positions in a frame's ego coordinates. It only spares draws; `Site` has the rules."""

from collections.abc import Sequence

import numpy as np
import shapely

from boxplace.arrays import Floats, Mask
from boxplace.datasets.frames import Frame
from boxplace.datasets.road import Road
from boxplace.edits.types import Declined
from boxplace.geometry.boxes import Box

GRID_M = 0.5
_ELBOW_M = 0.7  # No vehicle's centre comes nearer to a box or to the road's edge.
_UNWISHED = 1e-6  # The weight of a cell that misses a wish: it is drawn only when none meets it.
_HALF_VEHICLE_M = 1.5


class FreeRoad:
    def __init__(self, frame: Frame, road: Road, footprints: Sequence[shapely.Polygon] | Floats) -> None:
        self._frame, self._road, self._footprints = frame, road, footprints
        self._cells: dict[tuple[float, float], tuple[Floats, Floats]] = {}
        self._covered: dict[tuple[object, ...], Mask] = {}

    def cells_m(self, range_m: tuple[float, float]) -> Floats:
        """Grid points that are drivable, in no box and in view."""
        return self._grid(range_m)[0]

    def draw_m(
        self, range_m: tuple[float, float], rng: np.random.Generator, cover: Sequence[Box], seam: bool
    ) -> tuple[float, float]:
        """Each range is about equally likely. It prefers points behind `cover`, and with `seam` in two views."""
        cells_m, cameras = self._grid(range_m)
        if not len(cells_m):
            raise Declined("no free road")
        weights = 1 / np.maximum(np.hypot(*cells_m.T), 1)
        if cover:
            if (key := (range_m, *cover)) not in self._covered:
                self._covered[key] = self._behind(cells_m, cover)
            weights *= self._covered[key] + _UNWISHED
        if seam:
            weights *= (cameras > 1) + _UNWISHED
        position_m = rng.choice(cells_m, p=weights / weights.sum()) + rng.uniform(-0.5, 0.5, 2) * GRID_M
        distance_m = float(np.hypot(*position_m))
        x_m, y_m = position_m * np.clip(distance_m, *range_m) / distance_m
        return float(x_m), float(y_m)

    def _grid(self, range_m: tuple[float, float]) -> tuple[Floats, Floats]:
        """The cells, and how many cameras would see a vehicle on each."""
        if range_m not in self._cells:
            steps_m = np.arange(-range_m[1], range_m[1] + GRID_M, GRID_M)
            cells_m = np.stack(np.meshgrid(steps_m, steps_m, [0.0]), -1).reshape(-1, 3)
            distance_m = np.hypot(cells_m[:, 0], cells_m[:, 1])
            cells_m = cells_m[(distance_m > range_m[0] - GRID_M / 2) & (distance_m < range_m[1] + GRID_M / 2)]
            for step_m in _ELBOW_M * np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)]):
                cells_m = cells_m[self._road.contains(self._frame.world_from_ego.apply(cells_m + step_m))]
            world_m = self._frame.world_from_ego.apply(cells_m)
            taken = shapely.union_all(shapely.buffer(self._footprints, _ELBOW_M, quad_segs=1))
            shapely.prepare(taken)
            cameras = np.zeros(len(cells_m))
            for camera in (picture.camera for picture in self._frame.pictures):
                across_m, _, depth_m = camera.camera_from_world.apply(world_m).T
                cameras += np.abs(across_m) < depth_m * camera.width_px / 2 / camera.intrinsic[0, 0] + _HALF_VEHICLE_M
            free = ~shapely.contains_xy(taken, world_m[:, :2]) & (cameras > 0)
            self._cells[range_m] = cells_m[free, :2], cameras[free]
        return self._cells[range_m]

    def _behind(self, cells_m: Floats, cover: Sequence[Box]) -> Mask:
        blockers = self._frame.world_from_ego.inverse().apply(np.array([box.centre_m for box in cover])) @ [1, 1j, 0]
        ranges_m, halves_m = np.abs(blockers), np.array([box.size_lwh_m[:2].mean() / 2 for box in cover])
        # Each cell as seen along the line to each box: how far along, and how far to its side.
        along_m, aside_m = (cells_m @ [way.real, way.imag] for way in (blockers / ranges_m, 1j * blockers / ranges_m))
        behind = (along_m > ranges_m + 2) & (np.abs(aside_m) < _HALF_VEHICLE_M + halves_m * along_m / ranges_m)
        return np.asarray(behind.any(1))
