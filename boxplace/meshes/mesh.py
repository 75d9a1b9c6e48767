"""Meshes made of convex solids, each with a material."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from boxplace.arrays import Floats, Ints
from boxplace.geometry.boxes import Box


class Material(IntEnum):
    PAINT = 0
    GLASS = 1
    RUBBER = 2
    METAL = 3
    HEADLAMP = 4
    TAIL_LAMP = 5
    PANEL = 6
    GROUND = 7
    WALL = 8
    LEAVES = 9


LAMPS = (Material.HEADLAMP, Material.TAIL_LAMP)
# Paint, walls and ground take their colour from elsewhere.
COLOURS = np.zeros((len(Material), 3), np.float32)
COLOURS[Material.GLASS] = 0.12, 0.17, 0.23
COLOURS[Material.RUBBER] = 0.07, 0.07, 0.08
COLOURS[Material.METAL] = 0.68, 0.69, 0.72
COLOURS[Material.HEADLAMP] = 1.0, 0.98, 0.82
COLOURS[Material.TAIL_LAMP] = 0.95, 0.06, 0.05
COLOURS[Material.PANEL] = 0.88, 0.88, 0.85
COLOURS[Material.LEAVES] = 0.22, 0.45, 0.2


@dataclass(frozen=True, eq=False)
class Mesh:
    triangles_m: Floats  # faces x 3 corners x 3, anticlockwise from outside
    materials: Ints

    @classmethod
    def solid(cls, points_m: Floats | Sequence[Sequence[float]], material: Material) -> Mesh:
        """The convex hull of the points."""
        hull = ConvexHull(points_m)
        mesh = cls(hull.points[hull.simplices], np.full(len(hull.simplices), material))
        inward = (mesh.normals * hull.equations[:, :3]).sum(1) < 0
        mesh.triangles_m[inward] = mesh.triangles_m[inward, ::-1]
        return mesh

    @classmethod
    def block(cls, x_m: Sequence[float], y_m: Sequence[float], z_m: Sequence[float], material: Material) -> Mesh:
        return cls.solid(list(product(x_m, y_m, z_m)), material)

    @classmethod
    def join(cls, meshes: Sequence[Mesh]) -> Mesh:
        return cls(np.concatenate([m.triangles_m for m in meshes]), np.concatenate([m.materials for m in meshes]))

    @property
    def normals(self) -> Floats:
        a, b, c = self.triangles_m.transpose(1, 0, 2)
        cross = np.cross(b - a, c - a)
        return np.asarray(cross / np.maximum(np.linalg.norm(cross, axis=1, keepdims=True), 1e-12))

    @cached_property
    def size_m(self) -> Floats:
        return np.asarray(np.ptp(self.triangles_m, axis=(0, 1)))

    def fitted(self, box: Box) -> Mesh:
        """Stretched and moved so that the box is its tight bound."""
        unit = (self.triangles_m - self.triangles_m.min((0, 1))) / self.size_m - 0.5
        return Mesh(box.world_from_box.apply(unit * box.size_lwh_m), self.materials)
