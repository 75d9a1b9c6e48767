"""What stands behind a vehicle: the ground's plane, and the still things that the lidar hit in any nearby frame."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial import cKDTree

from boxplace.arrays import Floats
from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.ground import Ground
from boxplace.datasets.timeline import rise_m, shifts_m
from boxplace.edits.views import KERB_M
from boxplace.geometry.boxes import Box

NEAR_FRAMES = 12
_CELL_M = 0.5
_NEIGHBOURS = 6


class Surroundings:
    """One vehicle's, over a drive. Pass a single frame where there is none."""

    def __init__(self, keys: Sequence[Frame], instance: str) -> None:
        self.keys, self.instance = [key for key in keys if not key.fault], instance
        rises_m = np.cumsum([0, *(rise_m(*pair) for pair in pairwise(self.keys))])
        self._rises_m, self._times_s = rises_m, [key.time_s for key in self.keys]
        self._labels = [(key, a) for key in self.keys for a in key.annotations if a.instance == instance]
        self._standing: dict[Frame, Floats] = {}
        self._grounds: dict[Frame, Ground] = {}

    def near(self, frame: Frame) -> list[Frame]:
        return sorted(self.keys, key=lambda key: abs(key.time_s - frame.time_s))[:NEAR_FRAMES]

    def lift_m(self, start: Frame, end: Frame) -> Floats:
        """Takes a still point from one frame's world to the other's."""
        start_m, end_m = np.interp([start.time_s, end.time_s], self._times_s, self._rises_m)
        return np.array([0, 0, end_m - start_m])

    def objects(self, key: Frame) -> tuple[Annotation, ...]:
        """The frame's labels, and the vehicle even where it has none: it is often in sight before and after."""
        if not self._labels or any(annotation.instance == self.instance for annotation in key.annotations):
            return key.annotations
        (nearest, label), *others = sorted(self._labels, key=lambda pair: abs(pair[0].time_s - key.time_s))[:2]
        way_m = self.lift_m(nearest, key)
        for other, also in others:
            if self.instance not in shifts_m(nearest, other):
                step_m = (also.box.centre_m - label.box.centre_m) * [1, 1, 0]
                way_m = way_m + step_m * (key.time_s - nearest.time_s) / (other.time_s - nearest.time_s)
        return (*key.annotations, replace(label, box=label.box.moved(way_m).grown(_CELL_M, KERB_M, KERB_M)))

    def still(self, key: Frame) -> set[str]:
        place = self.keys.index(key)
        others = [other for other in self.keys[max(place - 1, 0) : place + 2] if other is not key]
        return {instance for other in others for instance in shifts_m(other, key)} - {self.instance}

    def plane(self, frame: Frame, box: Box) -> tuple[Floats, Floats]:
        """A point of the ground under the box, and its normal."""
        key = self.near(frame)[0]
        if key not in self._grounds:
            self._grounds[key] = Ground(key)
        patch, foot_m = self._grounds[key].at(box.centre_m[:2]), box.bottom_m
        if patch is None or abs(patch.height_m - foot_m[2]) > 2 * KERB_M:
            return foot_m, np.array([0.0, 0, 1])
        return np.append(foot_m[:2], patch.height_m) + self.lift_m(key, frame), np.array([*np.negative(patch.slope), 1])

    def standing(self, frame: Frame) -> Floats:
        """Rows of x, y, z and intensity."""
        return np.vstack([self._of_key(key) + np.append(self.lift_m(key, frame), 0) for key in self.near(frame)])

    def _of_key(self, key: Frame) -> Floats:
        if key not in self._standing and key.sweep:
            rows, still = key.sweep.read_returns(), self.still(key)
            points_m = key.sweep.world_m(rows)
            cells = np.unique(np.floor(points_m[:, :2] / _CELL_M).astype(int) @ [1 << 32, 1], return_inverse=True)[1]
            floors_m = np.full(cells.max(initial=0) + 1, np.inf)
            np.minimum.at(floors_m, cells, points_m[:, 2])
            is_upright = np.isin(cells, cells[points_m[:, 2] > floors_m[cells] + KERB_M])
            for annotation in self.objects(key):
                inside = annotation.box.grown(0.3, 0.2, 0.3).rows_inside(points_m)
                is_upright[inside] &= annotation.instance in still
            self._standing[key] = np.column_stack([points_m, rows[:, 3]])[is_upright]
        return self._standing.get(key, np.zeros((0, 4)))


class Backdrop:
    """As one sensor would see it without the vehicle."""

    def __init__(self, around: Surroundings, frame: Frame, box: Box, origin_m: Floats) -> None:
        self._origin_m, (self._foot_m, self._up) = origin_m, around.plane(frame, box)
        rows, centre_m = around.standing(frame), box.centre_m - origin_m
        rays_m = rows[:, :3] - origin_m
        behind = rays_m @ centre_m > centre_m @ centre_m
        behind[box.grown(KERB_M).rows_inside(rows[:, :3])] = False
        self._range_m, self._intensity = np.linalg.norm(rays_m[behind], axis=1), rows[behind, 3]
        self._tree = cKDTree(rays_m[behind] / self._range_m[:, None], balanced_tree=False)

    def ground_m(self, directions: Floats) -> Floats:
        """Directions are of unit length. Infinite above the horizon."""
        with np.errstate(divide="ignore"):
            range_m = (self._foot_m - self._origin_m) @ self._up / (directions @ self._up)
        return np.asarray(np.where((range_m > 0) & (directions @ self._up < 0), range_m, np.inf))

    def standing_m(self, directions: Floats, within_deg: float) -> tuple[Floats, Floats]:
        """The range of the nearest still thing that was hit so close to each direction, and its intensity."""
        _, found = self._tree.query(directions, _NEIGHBOURS, distance_upper_bound=math.radians(within_deg))
        ranges_m = np.append(self._range_m, np.inf)[found]
        nearest = np.take_along_axis(found, ranges_m.argmin(1)[:, None], 1)[:, 0]
        return ranges_m.min(1), np.append(self._intensity, 0)[nearest]
