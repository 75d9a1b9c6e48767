"""Rough solids for a real object of which only the class and the box are known."""

from functools import cache

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import NEAR_PLANE_M, Camera
from boxplace.meshes.mesh import Material, Mesh

# In shares of the box: x from its middle, half the width, and z from its bottom.
_CAR = [
    *((x, 0.3, z) for x in (-0.485, 0.485) for z in (0.2, 0.5)),
    *((x, 0.47, z) for x in (-0.38, 0.38) for z in (0.14, 0.55)),
    (-0.33, 0.3, 0.97),
    (0.1, 0.3, 0.97),
]
_VAN = [(x, 0.46, z) for x in (-0.48, 0.48) for z in (0.13, 0.96)]
_CYCLE = [(-0.48, 0.08, 0.25), (0.48, 0.08, 0.25), (-0.35, 0.25, 0.7), (0.25, 0.4, 0.9), (0, 0.3, 0.15)]
_BODIES = {"car": (_CAR, 0.44), "motorcycle": (_CYCLE, 0.08), "bicycle": (_CYCLE, 0.08)}
_AXLE = 0.3


@cache
def _unit_solids(vehicle_class: str) -> list[Floats]:
    body, track = _BODIES.get(vehicle_class, (_VAN, 0.44))
    if not vehicle_class:
        body, track = [(x, 0.42, z) for x in (-0.42, 0.42) for z in (0.02, 0.98)], 0.3
    solids = [[(x, side * half, z) for x, half, z in body for side in (-1, 1)]]
    tread = [(-0.02, 0), (0.02, 0), (-0.07, 0.2), (0.07, 0.2)]
    for axle in (-_AXLE, _AXLE):
        solids += [[(axle + x, side * (track - y), z) for x, z in tread for y in (0, 0.12)] for side in (-1, 1)]
    return [np.array(points) - [0, 0, 0.5] for points in solids]


@cache
def _unit_mesh(vehicle_class: str) -> Mesh:
    return Mesh.join([Mesh.solid(points, Material.PAINT) for points in _unit_solids(vehicle_class)])


def stand_in(vehicle_class: str, box: Box) -> Mesh:
    unit = _unit_mesh(vehicle_class)
    return Mesh(box.world_from_box.apply(unit.triangles_m * box.size_lwh_m), unit.materials)


def likely_silhouette(vehicle_class: str, box: Box, camera: Camera) -> shapely.Polygon:
    """Tighter than the box's hull, whose corners are empty."""
    points_m = box.world_from_box.apply(np.vstack(_unit_solids(vehicle_class)) * box.size_lwh_m)
    if camera.depth_m(points_m).min() <= NEAR_PLANE_M:
        return camera.hull(box)
    return shapely.convex_hull(shapely.linestrings(camera.project(points_m)))
