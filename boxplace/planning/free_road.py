"""Draws positions in a frame's ego coordinates. It only spares draws; `Site` has the rules."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import shapely

from boxplace.arrays import Floats, Mask
from boxplace.datasets.frames import Frame
from boxplace.datasets.road import Road
from boxplace.edits.types import Declined
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose

GRID_M = 0.5
_ELBOW_M = 0.7  # No vehicle's centre comes nearer to a box or to the road's edge.
_UNWISHED = 1e-6  # The weight of a cell that misses a wish: it is drawn only when none meets it.
_HALF_VEHICLE_M = 1.5


class FreeRoad:
    def __init__(self, frame: Frame, road: Road, footprints: Sequence[shapely.Polygon] | Floats) -> None:
        self._frame, self._road, self._footprints = frame, road, footprints
        self._cells: dict[tuple[float, float], tuple[Floats, Floats]] = {}
        self._odds: dict[tuple[object, ...], Floats] = {}  # Cumulative, over the cells.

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
        if (key := (range_m, seam, *cover)) not in self._odds:
            weights = 1 / np.maximum(np.hypot(*cells_m.T), 1)
            if cover:
                weights *= self._behind(cells_m, cover) + _UNWISHED
            if seam:
                weights *= (cameras > 1) + _UNWISHED
            self._odds[key] = weights.cumsum()
        cell = self._odds[key].searchsorted(rng.random() * self._odds[key][-1])
        position_m = cells_m[cell] + rng.uniform(-0.5, 0.5, 2) * GRID_M
        distance_m = float(np.hypot(*position_m))
        x_m, y_m = position_m * min(max(distance_m, range_m[0]), range_m[1]) / distance_m
        return float(x_m), float(y_m)

    def _grid(self, range_m: tuple[float, float]) -> tuple[Floats, Floats]:
        """The cells, and how many cameras would see a vehicle on each."""
        if range_m not in self._cells:
            cells_m, ego = _ring_m(range_m), self._frame.world_from_ego
            for step_m in _ELBOW_M * np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)]):
                is_road = self._road.contains(Pose(ego.rotation, ego.apply(step_m)).apply(cells_m))
                cells_m = cells_m.T.compress(is_road, 1).T
            world_m = ego.apply(cells_m)
            cameras = np.zeros(len(cells_m))
            for camera in (picture.camera for picture in self._frame.pictures):
                across_m, _, depth_m = camera.camera_from_world.apply(world_m).T
                cameras += np.abs(across_m) < depth_m * camera.width_px / 2 / camera.intrinsic[0, 0] + _HALF_VEHICLE_M
            free = ~self._taken(world_m) & (cameras > 0)
            self._cells[range_m] = cells_m[free, :2], cameras[free]
        return self._cells[range_m]

    def _taken(self, world_m: Floats) -> Mask:
        grown = shapely.buffer(self._footprints, _ELBOW_M, quad_segs=1)
        shapely.prepare(grown)
        (x_m, y_m, _), (west_m, south_m, east_m, north_m) = world_m.T, shapely.bounds(grown).T[..., None]
        near = np.flatnonzero((x_m > west_m) & (x_m < east_m) & (y_m > south_m) & (y_m < north_m))
        boxes, cells = np.divmod(near, max(len(x_m), 1))
        taken = np.zeros(len(x_m), bool)
        taken[cells[shapely.contains_xy(grown[boxes], x_m[cells], y_m[cells])]] = True
        return taken

    def _behind(self, cells_m: Floats, cover: Sequence[Box]) -> Mask:
        blockers = self._frame.world_from_ego.inverse().apply(np.array([box.centre_m for box in cover])) @ [1, 1j, 0]
        (x_m, y_m), behind = np.ascontiguousarray(cells_m.T), np.zeros(len(cells_m), bool)
        for box, range_m, way in zip(cover, np.abs(blockers), blockers / np.abs(blockers), strict=True):
            # Each cell as seen along the line to the box: how far along, and how far to its side.
            along_m = x_m * way.real + y_m * way.imag
            beyond = np.flatnonzero(along_m > range_m + 2)
            aside_m, half_m = y_m[beyond] * way.real - x_m[beyond] * way.imag, box.size_lwh_m[:2].sum() / 4
            behind[beyond[np.abs(aside_m) < _HALF_VEHICLE_M + half_m * along_m[beyond] / range_m]] = True
        return behind


@lru_cache(maxsize=16)
def _ring_m(range_m: tuple[float, float]) -> Floats:
    steps_m = np.arange(-range_m[1], range_m[1] + GRID_M, GRID_M)
    cells_m = np.stack(np.meshgrid(steps_m, steps_m, [0.0]), -1).reshape(-1, 3)
    distance_m = np.hypot(cells_m[:, 0], cells_m[:, 1])
    return np.asfortranarray(cells_m[(distance_m > range_m[0] - GRID_M / 2) & (distance_m < range_m[1] + GRID_M / 2)])
