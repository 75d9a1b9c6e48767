"""The town's fixed parts: a grid of four-lane roads, with buildings or a car park in each block."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np
import shapely

from boxplace.arrays import Floats, Mask
from boxplace.datasets.catalogue import SceneEntry
from boxplace.meshes.mesh import Material, Mesh

LOCATION = "boxplace-town"
BLOCKS = 6
PITCH_M = 64.0
SIDE_M = BLOCKS * PITCH_M
HALF_ROAD_M = 7.0
PAVEMENT_M = 3.0
# Right of the centre line. Traffic keeps right.
LANE_OFFSETS_M = (1.75, 5.25)


def are_town(scenes: Iterable[SceneEntry]) -> bool:
    return all(scene.location == LOCATION for scene in scenes)


def from_centre_line_m(world_m: Floats) -> Floats:
    """Distance to the nearest road's middle, per axis."""
    return np.asarray(np.abs(world_m - np.round(world_m / PITCH_M) * PITCH_M))


@dataclass(frozen=True, eq=False)
class Layout:
    car_parks: Mask  # blocks x blocks
    structures: list[Mesh]  # The ground first. None has a label.

    @cached_property
    def obstacles(self) -> shapely.STRtree:
        """The footprints of what stands on the ground."""
        standing = [mesh.triangles_m for mesh in self.structures[1:] if mesh.triangles_m[..., 2].min() < 1]
        return shapely.STRtree([shapely.multipoints(t[..., :2].reshape(-1, 2)).convex_hull for t in standing])

    def in_car_park(self, x_m: Floats, y_m: Floats) -> Mask:
        column, row = ((np.clip(v, 0, SIDE_M - 1) / PITCH_M).astype(int) for v in (x_m, y_m))
        return np.asarray(self.car_parks[column, row])

    def drivable(self, x_m: Floats, y_m: Floats) -> Mask:
        on_road = np.minimum(from_centre_line_m(x_m), from_centre_line_m(y_m)) < HALF_ROAD_M
        return np.asarray(on_road | self.in_car_park(x_m, y_m))


@lru_cache(maxsize=1)
def layout_of(seed: int) -> Layout:
    rng = np.random.default_rng([seed, 0])
    car_parks = rng.random((BLOCKS, BLOCKS)) < 0.4
    # The outer ring is built up, so that no view ends in emptiness.
    car_parks[[0, -1]] = car_parks[:, [0, -1]] = False
    reach_m = (-2000, 2000 + SIDE_M)
    structures = [Mesh.block(reach_m, reach_m, (-1, 0), Material.GROUND)]
    for corner_m in np.argwhere(~car_parks) * PITCH_M:
        structures += _built_block(corner_m, rng)
    for corner_m in np.argwhere(car_parks) * PITCH_M:
        structures += _kerbside(corner_m, rng, is_open=True)
    return Layout(car_parks, structures)


def _built_block(corner_m: Floats, rng: np.random.Generator) -> list[Mesh]:
    margin_m = HALF_ROAD_M + PAVEMENT_M
    plot_m = (PITCH_M - 2 * margin_m) / 2
    meshes = []
    for plot in product(range(2), repeat=2):
        low_m = corner_m + margin_m + np.array(plot) * plot_m + rng.uniform(1, 4, 2)
        high_m = low_m + plot_m - rng.uniform(5, 8, 2)
        meshes.append(Mesh.block((low_m[0], high_m[0]), (low_m[1], high_m[1]), (0, rng.uniform(6, 20)), Material.WALL))
    return meshes + _kerbside(corner_m, rng, is_open=False)


def _kerbside(corner_m: Floats, rng: np.random.Generator, is_open: bool) -> list[Mesh]:
    """Posts and trees and, round a car park, pieces of low wall and of fence."""
    meshes = []
    kerbs_m = (HALF_ROAD_M + 1.2, PITCH_M - HALF_ROAD_M - 1.2)
    for kerb_m, along_m, order in product(kerbs_m, (20, 44), (1, -1)):
        x_m, y_m = corner_m + np.array([kerb_m, along_m + rng.uniform(-6, 6)])[::order]
        meshes.append(Mesh.block((x_m - 0.1, x_m + 0.1), (y_m - 0.1, y_m + 0.1), (0, 5.5), Material.METAL))
        if rng.random() < 0.6:
            crown = rng.normal(size=(40, 3))
            crown_m = 1.7 * crown / np.linalg.norm(crown, axis=1, keepdims=True) + [x_m, y_m, 5.5]
            meshes.append(Mesh.solid(crown_m, Material.LEAVES))
        if is_open and rng.random() < 0.6:
            is_wall = rng.random() < 0.5
            for start_m, end_m in [(1.0, 5.0)] if is_wall else [(s, s + 0.14) for s in np.arange(1, 5, 0.6)]:
                low_m, high_m = (np.array([x_m, y_m]) + way[::order] for way in ([-0.07, start_m], [0.07, end_m]))
                across_m, down_m = zip(low_m, high_m, strict=True)
                meshes.append(Mesh.block(across_m, down_m, (0, 0.9 if is_wall else 1.5), Material.WALL))
    return meshes
