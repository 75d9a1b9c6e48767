"""The one box type. In a box's own frame x is forward, y left and z up, from its centre."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
import shapely

from boxplace.arrays import Floats, Ints, Mask
from boxplace.geometry.poses import Pose, wrap_rad

# Bits 4, 2 and 1 of a corner's number say front, left and top.
CORNER_SIGNS = np.array(list(product((-1, 1), repeat=3)))
EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])
# Back, front, right, left, bottom, top: each as a ring of corners.
FACES = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])


@dataclass(frozen=True, eq=False)
class Box:
    world_from_box: Pose
    size_lwh_m: Floats

    @classmethod
    def standing(cls, bottom_m: Sequence[float] | Floats, size_lwh_m: Sequence[float] | Floats, yaw_rad: float) -> Box:
        """A level box, given the middle of its bottom face."""
        return cls(Pose.from_yaw(yaw_rad, np.add(bottom_m, [0, 0, size_lwh_m[2] / 2])), np.array(size_lwh_m, float))

    @property
    def centre_m(self) -> Floats:
        return self.world_from_box.translation_m

    @property
    def bottom_m(self) -> Floats:
        return self.world_from_box.apply(np.array([0, 0, -self.size_lwh_m[2] / 2]))

    @property
    def yaw_rad(self) -> float:
        return self.world_from_box.yaw_rad

    @cached_property
    def corners_m(self) -> Floats:
        return self.world_from_box.apply(CORNER_SIGNS * self.size_lwh_m / 2)

    @cached_property
    def footprint(self) -> shapely.Polygon:
        return shapely.polygons(self.corners_m[FACES[4], :2])

    def grown(self, sides_m: float, below_m: float = 0.0, above_m: float = 0.0) -> Box:
        rotation = self.world_from_box.rotation
        pose = Pose(rotation, self.centre_m + rotation[:, 2] * ((above_m - below_m) / 2))
        return Box(pose, self.size_lwh_m + np.array([2 * sides_m, 2 * sides_m, below_m + above_m]))

    def floor(self, sides_m: float) -> Box:
        """The ground under it and so far around it."""
        return self.grown(sides_m, 0, 0.01 - self.size_lwh_m[2])

    def leaning(self, slope: Sequence[float]) -> Box:
        """As a vehicle really stands on ground that rises so much per metre along x and y. Labels are level."""
        up = np.array([-slope[0], -slope[1], 1]) / math.hypot(*slope, 1)
        forward = self.world_from_box.rotation[:, 0] - up * (up @ self.world_from_box.rotation[:, 0])
        forward /= math.sqrt(forward @ forward)
        left = up[[1, 2, 0]] * forward[[2, 0, 1]] - up[[2, 0, 1]] * forward[[1, 2, 0]]  # np.cross is slow on one pair.
        rotation = np.column_stack([forward, left, up])
        return Box(Pose(rotation, self.bottom_m + up * self.size_lwh_m[2] / 2), self.size_lwh_m)

    def moved(self, way_m: Floats) -> Box:
        return Box(Pose(self.world_from_box.rotation, self.centre_m + way_m), self.size_lwh_m)

    def turned(self) -> Box:
        """The same solid, facing the other way."""
        return Box(self.world_from_box @ Pose.from_yaw(math.pi, [0, 0, 0]), self.size_lwh_m)

    def towards(self, other: Box, share: float) -> Box:
        """On the way from this box to the other, with the other's size and lean."""
        turn = Pose.from_yaw((share - 1) * wrap_rad(other.yaw_rad - self.yaw_rad), [0, 0, 0]).rotation
        centre_m = self.centre_m + share * (other.centre_m - self.centre_m)
        return Box(Pose(turn @ other.world_from_box.rotation, centre_m), other.size_lwh_m)

    def local(self, points_m: Floats) -> Floats:
        return np.asarray((points_m - self.centre_m) @ self.world_from_box.rotation)

    def contains(self, points_m: Floats) -> Mask:
        inside = np.abs(self.local(points_m)) <= self.size_lwh_m / 2
        return np.asarray(inside[..., 0] & inside[..., 1] & inside[..., 2])

    def rows_inside(self, points_m: Floats) -> Ints:
        """Quicker than `contains` for a whole sweep."""
        (x_m, y_m, _), reach_m = self.centre_m, math.hypot(*self.size_lwh_m) / 2
        near = np.flatnonzero((points_m[:, 0] >= x_m - reach_m) & (points_m[:, 0] <= x_m + reach_m))
        near = near[np.abs(points_m[:, 1][near] - y_m) <= reach_m]
        return np.asarray(near[self.contains(points_m[near])])

    def entry(self, origin_m: Floats, directions: Floats) -> Floats:
        """How many lengths of its direction each ray runs before it is in the box; infinite for a miss."""
        start_m, half_m = self.local(origin_m), self.size_lwh_m / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            inverse = 1 / (directions @ self.world_from_box.rotation)
            low, high = (-half_m - start_m) * inverse, (half_m - start_m) * inverse
        first, last = np.fmin(low, high), np.fmax(low, high)
        # Axis by axis, since numpy is slow to reduce rows of three.
        enter = np.maximum(np.maximum(first[..., 0], first[..., 1]), np.maximum(first[..., 2], 0))
        leave = np.minimum(np.minimum(last[..., 0], last[..., 1]), last[..., 2])
        return np.asarray(np.where(enter <= leave, enter, np.inf))
