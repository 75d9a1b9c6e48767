"""A vehicle's shape for the lidar to hit, whatever its box."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from boxplace.arrays import Floats
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.mesh import Mesh
from boxplace.meshes.standins import stand_in
from boxplace.meshes.vehicles import shapes

_UNIT_BOX = Box(Pose.from_yaw(0, [0, 0, 0]), np.ones(3))


@lru_cache(maxsize=32)
def _caster(shape: Mesh) -> RayCaster:
    return RayCaster(shape.fitted(_UNIT_BOX))


@cache
def likely_shapes(vehicle_class: str) -> list[Mesh]:
    """For a vehicle of which only pixels are known."""
    return [stand_in(vehicle_class, _UNIT_BOX), *shapes().get(vehicle_class, ())]


@dataclass(frozen=True, eq=False)
class Surface:
    shape: Mesh
    beside_m: float  # How far it stays inside its box: labels are drawn loosely.
    above_m: float

    def entry(self, box: Box, origin_m: Floats, directions: Floats) -> Floats:
        """As `Box.entry`. Stretching keeps lengths along a ray, so one caster serves every box."""
        tight = box.grown(
            -min(self.beside_m, box.size_lwh_m[:2].min() / 6), 0, -min(self.above_m, box.size_lwh_m[2] / 6)
        )
        ways = directions @ tight.world_from_box.rotation / tight.size_lwh_m
        return _caster(self.shape).cast(tight.local(origin_m) / tight.size_lwh_m, ways)[1]
