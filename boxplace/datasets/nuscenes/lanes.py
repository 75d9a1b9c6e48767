"""A map's lanes. Each is a row of Dubins paths: three pieces that turn left, run straight or turn right."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.nuscenes.tables import Triple
from boxplace.geometry.poses import wrap_rad

_TURNS = {"L": 1, "S": 0, "R": -1}
_Length = Annotated[float, msgspec.Meta(ge=-1, le=100_000)]


class LanePath(msgspec.Struct):
    start_pose: Triple
    shape: Literal["LSL", "LSR", "RSL", "RSR", "LRL", "RLR"]
    radius: Annotated[float, msgspec.Meta(ge=1e-6)]
    segment_length: tuple[_Length, _Length, _Length]

    def poses(self) -> Floats:
        """Rows of x, y and heading in the map's frame, evenly spaced and at most a metre apart."""
        length_m = sum(self.segment_length)
        left_m = np.linspace(0, length_m, max(math.ceil(length_m), 1) + 1)
        x_m, y_m, yaw_rad = (np.full_like(left_m, value) for value in self.start_pose)
        for letter, piece_m in zip(self.shape, self.segment_length, strict=True):
            along_m = np.minimum(left_m, piece_m)
            turn_rad = along_m * _TURNS[letter] / self.radius
            chord_m = along_m * np.sinc(turn_rad / math.tau)
            x_m += chord_m * np.cos(yaw_rad + turn_rad / 2)
            y_m += chord_m * np.sin(yaw_rad + turn_rad / 2)
            yaw_rad += turn_rad
            left_m -= along_m
        return np.column_stack([x_m, y_m, wrap_rad(yaw_rad)])
