"""The ground's height. The map has none and nuScenes' ego z is always 0, so it is measured in each frame."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dgesv

from boxplace.arrays import Floats
from boxplace.datasets.frames import Frame

CELL_M = 0.75
REACHES_M = (3.0, 6.0)  # Far away the lidar's rings lie metres apart.
MIN_SUPPORT = 5
TOLERANCE_M = 0.12
_UPRIGHT_M = (0.25, 2.0)  # Higher returns over a cell are branches and roofs.
_CREST_M = 0.3  # How far above the ego vehicle's wheels the ground's plane may pass.
_LEVEL_PRIOR = 0.5  # One ring of returns leaves the slope across it open.
_FEET_LEVEL_PRIOR = 10.0  # A few boxes leave it more so.
_LEVEL = np.diag([1e-9, 1, 1])


@dataclass(frozen=True)
class GroundPatch:
    height_m: float
    slope: tuple[float, float]  # Rise per metre along the world's x and y.


class Ground:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        lowest_m = _lowest_m(frame.loose_points_m)
        # A box that the lidar never hit was placed by eye.
        feet_m = [annotation.box.bottom_m for annotation in frame.annotations if annotation.lidar_points]
        self.support_m = np.asfortranarray(np.vstack([lowest_m, *feet_m]))

    def at(self, xy_m: Floats) -> GroundPatch | None:
        """None where too little was measured, or where it is no plane."""
        if self._frame.sweep is None:
            return self._without_lidar(xy_m)
        offsets_m = self.support_m[:, :2] - xy_m
        distance_m2 = offsets_m[:, 0] ** 2 + offsets_m[:, 1] ** 2
        for reach_m in REACHES_M:
            near = np.flatnonzero(distance_m2 < reach_m**2)
            if len(near) >= MIN_SUPPORT:
                patch = _fit(offsets_m[near], self.support_m[near, 2], 1 / (1 + distance_m2[near]))
                return patch and self._facing_ego(patch, xy_m)
        return None

    def _facing_ego(self, patch: GroundPatch, xy_m: Floats) -> GroundPatch:
        """Sparse rings leave the slope along the line of sight loose. Ground that was seen faces the sensors."""
        ego_m = self._frame.world_from_ego.translation_m
        back_m = ego_m[:2] - xy_m
        excess_m = max(patch.height_m + back_m @ patch.slope - ego_m[2] - _CREST_M, 0)
        return _patch(np.array([patch.height_m, *(patch.slope - excess_m * back_m / max(back_m @ back_m, 1))]))

    def _without_lidar(self, xy_m: Floats) -> GroundPatch:
        if (plane := self._frame.plane) is not None:
            return GroundPatch(float(plane @ [1, *xy_m]), (float(plane[1]), float(plane[2])))
        feet_m = np.vstack([self._frame.world_from_ego.translation_m, self.support_m])
        offsets_m = feet_m[:, :2] - xy_m
        weights = 1 / (4 + (offsets_m**2).sum(1))
        return _patch(_weighted_plane(_design(offsets_m), feet_m[:, 2], weights, _FEET_LEVEL_PRIOR * weights.max()))


def _patch(plane: Floats) -> GroundPatch:
    return GroundPatch(float(plane[0]), (float(plane[1]), float(plane[2])))


def _lowest_m(points_m: Floats) -> Floats:
    """The lowest return in each cell of a grid."""
    columns, rows = np.floor(points_m[:, :2] / CELL_M).astype(np.int64).T
    cells, names = pd.factorize(columns * (1 << 32) + rows)
    floors_m = np.full(len(names), np.inf)
    np.minimum.at(floors_m, cells, points_m[:, 2])
    above_m = points_m[:, 2] - floors_m[cells]
    lowest = np.flatnonzero(above_m == 0)
    lowest = lowest[np.unique(cells[lowest], return_index=True)[1]]
    # The lowest return on a wall or a bush can be well above its foot.
    return points_m[np.delete(lowest, cells[(above_m > _UPRIGHT_M[0]) & (above_m < _UPRIGHT_M[1])])]


def _design(offsets_m: Floats) -> Floats:
    return np.column_stack([np.ones(len(offsets_m)), offsets_m])


def _weighted_plane(design: Floats, heights_m: Floats, weights: Floats, level_prior: float) -> Floats:
    weighted = design.T * weights
    # LAPACK's own call: numpy's wrapper takes several times as long as three equations do.
    return np.asarray(dgesv(weighted @ design + _LEVEL * level_prior, weighted @ heights_m)[2])


def _fit(offsets_m: Floats, heights_m: Floats, weights: Floats) -> GroundPatch | None:
    design, level_prior = _design(offsets_m), _LEVEL_PRIOR * weights.mean()
    # Strays are walls and branches, which lie above the ground, so start low.
    start_m = np.interp(0.3 * (len(heights_m) - 1), np.arange(len(heights_m)), np.sort(heights_m))
    plane = np.array([start_m, 0, 0])
    for scale_m in (0.4, 0.2, 0.1, 0.05):
        trust = weights / (1 + ((heights_m - design @ plane) / scale_m) ** 2) ** 2
        plane = _weighted_plane(design, heights_m, trust, level_prior)
    agree = np.abs(heights_m - design @ plane) < TOLERANCE_M
    if agree.sum() < MIN_SUPPORT or weights[agree].sum() < 0.6 * weights.sum():
        return None
    return _patch(plane)
