"""The rays that a spinning lidar fired in one sweep, including those that had no return."""

import math
from collections.abc import Sequence

import numpy as np

from boxplace.arrays import Floats, Ints
from boxplace.datasets.clouds import LIDAR_FIELDS, Cloud, are_returns
from boxplace.geometry.boxes import Box

_MAX_RINGS = 256
# A steeper ray always meets the ground, unless the ego vehicle's own body is in its way.
_LOWEST_OPEN_RAD = math.radians(-13)
_DROPPED_RUN = 3  # So few missing returns lie on what their neighbours lie on.


class Rays:
    def __init__(self, cloud: Cloud, boxes: Sequence[Box]) -> None:
        """`boxes` are the labelled objects, which stop a ray even where they sent nothing back."""
        self.cloud, self.source, self._boxes = cloud, cloud.read(), boxes
        self.origin_m = cloud.world_from_sensor.translation_m
        rows = np.flatnonzero(are_returns(self.source))
        points_m = self.source[rows, :3].astype(float)
        range_m = np.sqrt(np.einsum("ij,ij->i", points_m, points_m))
        azimuth_rad = np.arctan2(points_m[:, 1], points_m[:, 0]) % math.tau
        rings = self.source[rows, 4].astype(int) if cloud.fields == len(LIDAR_FIELDS) else rings_by_order(azimuth_rad)
        silent = _silent_rays(rings, azimuth_rad, points_m[:, 2] / range_m, range_m)
        self.rows = np.concatenate([rows, np.full(len(silent[0]), -1)])  # In the file; -1 for no return.
        self.rings, self.range_m = np.concatenate([rings, silent[0]]), np.concatenate([range_m, silent[1]])
        self.local = np.vstack([points_m / range_m[:, None], silent[2]])  # Unit directions in the lidar's frame.

    def towards(self, box: Box) -> tuple[Ints, Floats]:
        """The rays that cross the box's place, with their directions in the world."""
        rotation, centre_m = self.cloud.world_from_sensor.rotation, box.centre_m - self.origin_m
        reach_m2 = centre_m @ centre_m - box.size_lwh_m @ box.size_lwh_m / 4
        rays = np.flatnonzero(self.local @ (centre_m @ rotation) > (math.sqrt(reach_m2) if reach_m2 > 0 else -np.inf))
        directions = self.local[rays] @ rotation.T
        crossing = np.isfinite(box.entry(self.origin_m, directions))
        return rays[crossing], directions[crossing]

    def free_m(self, rays: Ints, directions: Floats, before: Box) -> Floats:
        """How far each ray got, as far as things nearer than the box go."""
        range_m, silent = self.range_m[rays], self.rows[rays] < 0
        centre_m = before.centre_m - self.origin_m
        for box in self._boxes if silent.any() else ():
            if box is not before and 0 < (box.centre_m - self.origin_m) @ centre_m < centre_m @ centre_m:
                body = box.grown(-0.1 * box.size_lwh_m[:2].min(), 0, -0.1 * box.size_lwh_m[2])
                entry_m = body.entry(self.origin_m, directions[silent])
                range_m[silent] = np.minimum(range_m[silent], entry_m)
        return np.asarray(range_m)

    def returns(self, rays: Ints, range_m: Floats, intensities: Floats) -> Floats:
        """Rows for the file."""
        points_m = self.local[rays] * range_m[:, None]
        rows = np.column_stack([points_m, intensities, self.rings[rays]])
        return rows[:, : self.cloud.fields].astype(np.float32)


def rings_by_order(azimuth_rad: Floats) -> Ints:
    """KITTI has no ring numbers, but lists its returns ring by ring, each anticlockwise from straight ahead."""
    return np.cumsum(np.diff(azimuth_rad % math.tau, prepend=0) < -math.pi)


def _silent_rays(rings: Ints, azimuth_rad: Floats, rise: Floats, range_m: Floats) -> tuple[Ints, Floats, Floats]:
    """The rings, free ranges and directions of the rays in the gaps of each ring."""
    if len(rings) < 2 or not 0 <= rings.min() <= rings.max() < _MAX_RINGS:
        return np.zeros(0, int), np.zeros(0), np.zeros((0, 3))
    order = np.argsort(rings * 2 * math.tau + azimuth_rad, kind="stable")
    rings, azimuth_rad, rise, range_m = rings[order], azimuth_rad[order], rise[order], range_m[order]
    firsts = np.flatnonzero(np.diff(rings, prepend=-1))
    following = np.arange(1, len(rings) + 1)
    following[np.append(firsts[1:], len(rings)) - 1] = firsts  # A ring closes on itself.
    gaps_rad = (azimuth_rad[following] - azimuth_rad) % math.tau
    counts = np.round(gaps_rad / max(float(np.median(gaps_rad)), 1e-3)).astype(int) - 1
    counts[(counts < 0) | (rise < math.sin(_LOWEST_OPEN_RAD))] = 0
    before = np.repeat(np.arange(len(rings)), counts)
    after = following[before]
    share = (np.arange(len(before)) - np.repeat(np.cumsum(counts) - counts, counts) + 1) / (counts[before] + 1)
    turn_rad, up = azimuth_rad[before] + share * gaps_rad[before], rise[before] + share * (rise[after] - rise[before])
    flat = np.sqrt(1 - up**2)
    free_m = np.where(counts[before] <= _DROPPED_RUN, np.minimum(range_m[before], range_m[after]), np.inf)
    return rings[before], free_m, np.column_stack([flat * np.cos(turn_rad), flat * np.sin(turn_rad), up])
