"""The ground's height. The map has none and nuScenes' ego z is always 0, so it is measured in each frame."""

from dataclasses import dataclass

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.frames import Frame

CELL_M = 0.75
REACHES_M = (3.0, 6.0)  # Far away the lidar's rings lie metres apart.
MIN_SUPPORT = 5
TOLERANCE_M = 0.12
_LEVEL_PRIOR = 0.5  # One ring of returns leaves the slope across it open.


@dataclass(frozen=True)
class GroundPatch:
    height_m: float
    slope: tuple[float, float]  # Rise per metre along the world's x and y.


class Ground:
    def __init__(self, frame: Frame, loose_points_m: Floats) -> None:
        """`loose_points_m` are the lidar returns outside every box."""
        ordered_m = loose_points_m[np.argsort(loose_points_m[:, 2], kind="stable")]
        cells = np.floor(ordered_m[:, :2] / CELL_M).astype(np.int64) @ [1 << 32, 1]
        lowest_m = ordered_m[np.unique(cells, return_index=True)[1]]
        # A box that the lidar never hit was placed by eye.
        feet_m = [annotation.box.bottom_m for annotation in frame.annotations if annotation.lidar_points]
        self._support_m = np.vstack([lowest_m, *feet_m])

    def at(self, xy_m: Floats) -> GroundPatch | None:
        """None where too little was measured, or where it is no plane."""
        offsets_m = self._support_m[:, :2] - xy_m
        distance_m = np.hypot(*offsets_m.T)
        for reach_m in REACHES_M:
            near = distance_m < reach_m
            if near.sum() >= MIN_SUPPORT:
                return _fit(offsets_m[near], self._support_m[near, 2], 1 / (1 + distance_m[near] ** 2))
        return None


def _fit(offsets_m: Floats, heights_m: Floats, weights: Floats) -> GroundPatch | None:
    design = np.column_stack([np.ones(len(heights_m)), offsets_m])
    prior = np.diag([1e-9, 1, 1]) * _LEVEL_PRIOR * weights.mean()
    # Strays are walls and branches, which lie above the ground, so start low.
    plane = np.array([np.percentile(heights_m, 30), 0, 0])
    for scale_m in (0.4, 0.2, 0.1, 0.05):
        trust = weights / (1 + ((heights_m - design @ plane) / scale_m) ** 2) ** 2
        plane = np.linalg.solve(design.T @ (design * trust[:, None]) + prior, design.T @ (heights_m * trust))
    agree = np.abs(heights_m - design @ plane) < TOLERANCE_M
    if agree.sum() < MIN_SUPPORT or weights[agree].sum() < 0.6 * weights.sum():
        return None
    return GroundPatch(float(plane[0]), (float(plane[1]), float(plane[2])))
