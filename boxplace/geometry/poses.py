"""Rigid transforms. One named `a_from_b` takes points from frame b to frame a."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxplace.arrays import Floats

_MANY_POINTS = 200


def wrap_rad[Angle: (float, Floats)](angle_rad: Angle) -> Angle:
    """The same angle in [-pi, pi)."""
    wrapped_rad: Angle = (angle_rad + math.pi) % math.tau - math.pi
    return wrapped_rad


@dataclass(frozen=True, eq=False)
class Pose:
    rotation: Floats
    translation_m: Floats

    @classmethod
    def from_wxyz(cls, quaternion: Sequence[float], translation_m: Sequence[float]) -> Pose:
        """Written out, as is `wxyz`: on one rotation scipy takes many times as long, and a scene has thousands."""
        if not (length := math.hypot(*quaternion)):
            raise ValueError("a quaternion of zeros is no rotation")
        w, x, y, z = (float(part) / length for part in quaternion)
        rotation = [
            [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), -x * x - y * y + z * z + w * w],
        ]
        return cls(np.array(rotation), np.array(translation_m, float))

    @classmethod
    def from_yaw(cls, yaw_rad: float, translation_m: Sequence[float] | Floats) -> Pose:
        cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
        return cls(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), np.array(translation_m, float))

    @property
    def wxyz(self) -> list[float]:
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self.rotation.tolist()
        # Each row is the quaternion times one of its parts. The largest part loses the fewest digits.
        rows = [
            (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
            (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
            (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
            (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
        ]
        row = rows[max(range(4), key=lambda part: rows[part][part])]
        return [part / math.hypot(*row) for part in row]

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
