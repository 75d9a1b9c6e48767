"""Lets the rays that met a vehicle run on to what stands behind it."""

import numpy as np

from boxplace.datasets.clouds import BACKGROUND, Cloud, CloudChange
from boxplace.datasets.frames import Annotation, Frame
from boxplace.edits.views import KERB_M
from boxplace.erasing.backdrop import Backdrop, Surroundings
from boxplace.files import seeded
from boxplace.geometry.boxes import Box
from boxplace.labels.rays import Rays

_BEYOND_M = 0.25  # Mirrors stand out of a box.
_SCAN_S = 0.08  # A moving vehicle is scanned up to so long before or after its label's time.
_ROAD_M = 0.06
_PLANE_REACH_M = 15.0  # Behind the vehicle, beyond which the ground is not known.
_WITHIN_DEG = 0.5
_NOISE_M = 0.01


def erased_from_radar(radar: Cloud, target: Annotation, frame: Frame) -> Cloud:
    points_m = radar.world_m(radar.read())
    own = target.box.grown(2 * _BEYOND_M, 9, 9).contains(points_m)
    for other in (other for other in frame.annotations if other is not target):
        own[other.box.rows_inside(points_m)] = False
    return radar.changed(CloudChange(np.flatnonzero(own)))


def erased_from_lidar(sweep: Cloud, target: Annotation, frame: Frame, around: Surroundings, speed_m_s: float) -> Cloud:
    others = [annotation.box for annotation in frame.annotations if annotation is not target]
    rays, solid = Rays(sweep, others), target.box.grown(_BEYOND_M, 0.2, _BEYOND_M)
    solid = Box(solid.world_from_box, solid.size_lwh_m + np.array([2 * _SCAN_S * speed_m_s, 0, 0]))
    backdrop = Backdrop(around, frame, target.box, rays.origin_m)
    chosen, directions = rays.towards(solid)
    free_m, ground_m, returned = (
        rays.free_m(chosen, directions, solid),
        backdrop.ground_m(directions),
        rays.rows[chosen] >= 0,
    )
    points_m = rays.origin_m + directions * np.where(returned, free_m, 0)[:, None]
    is_road = (
        np.abs(1 - np.where(returned, free_m, 0) / ground_m) * (rays.origin_m[2] - target.box.bottom_m[2]) < _ROAD_M
    )
    own = returned & solid.contains(points_m) & ~is_road
    for box in others:
        own[box.rows_inside(points_m)] = False
    swallowed = (
        ~returned
        & (free_m >= target.box.entry(rays.origin_m, directions))
        & np.isfinite(target.box.entry(rays.origin_m, directions))
    )
    freed, rng = own | swallowed, seeded(sweep.file, target.instance)
    directions, ground_m = directions[freed], ground_m[freed]
    ground_m[ground_m > np.linalg.norm(target.box.centre_m - rays.origin_m) + _PLANE_REACH_M] = np.inf
    for box in others:  # A ray that meets another object returns only if that was hit from elsewhere.
        ground_m[box.entry(rays.origin_m, directions) < ground_m] = np.inf
    standing_m, intensities = backdrop.standing_m(directions, _WITHIN_DEG)
    on_road = chosen[returned & is_road]
    road = rays.source[rays.rows[on_road], 3]
    road = rng.choice(road if len(road) else np.percentile(rays.source[:, 3], [30]), len(directions))
    range_m = np.minimum(standing_m, ground_m) + rng.normal(0, _NOISE_M, len(directions))
    found = np.isfinite(range_m) & (range_m > solid.entry(rays.origin_m, directions))
    # A plane that was fitted to a bank would rise through the place where the vehicle stood.
    found[found] = ~solid.grown(0, -0.2 - KERB_M / 2).contains(rays.origin_m + directions[found] * range_m[found, None])
    added = rays.returns(
        chosen[freed][found], range_m[found], np.where(standing_m < ground_m, intensities, road)[found]
    )
    return sweep.changed(CloudChange(rays.rows[chosen[own]], added, (BACKGROUND,) * len(added)))
