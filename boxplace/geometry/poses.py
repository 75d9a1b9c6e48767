"""Rigid transforms. One named `a_from_b` takes points from frame b to frame a."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from boxplace.arrays import Floats

Angle = TypeVar("Angle", float, Floats)
_MANY_POINTS = 200


def wrap_rad(angle_rad: Angle) -> Angle:
    """The same angle in [-pi, pi)."""
    return (angle_rad + math.pi) % math.tau - math.pi


@dataclass(frozen=True, eq=False)
class Pose:
    rotation: Floats
    translation_m: Floats

    @classmethod
    def from_wxyz(cls, quaternion: Sequence[float], translation_m: Sequence[float]) -> Pose:
        return cls(Rotation.from_quat(quaternion, scalar_first=True).as_matrix(), np.array(translation_m, float))

    @classmethod
    def from_yaw(cls, yaw_rad: float, translation_m: Sequence[float] | Floats) -> Pose:
        cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
        return cls(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), np.array(translation_m, float))

    @property
    def wxyz(self) -> list[float]:
        return [float(part) for part in Rotation.from_matrix(self.rotation).as_quat(scalar_first=True)]

    @property
    def yaw_rad(self) -> float:
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def apply(self, points_m: Floats) -> Floats:
        if points_m.ndim == 2 and len(points_m) > _MANY_POINTS:
            # Column by column in memory: numpy is several times slower along rows of three.
            return np.asarray((self.rotation @ points_m.T + self.translation_m[:, None]).T)
        return np.asarray(points_m @ self.rotation.T + self.translation_m)

    def inverse(self) -> Pose:
        return Pose(self.rotation.T, -self.translation_m @ self.rotation)

    def __matmul__(self, other: Pose) -> Pose:
        return Pose(self.rotation @ other.rotation, self.apply(other.translation_m))
