"""Ends a sweep's own rays on the new vehicles."""

from collections.abc import Sequence

import numpy as np

from boxplace.arrays import Floats, Ints, Mask
from boxplace.datasets.clouds import CloudChange
from boxplace.edits.types import Edit, Painted
from boxplace.files import seeded
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import dilated
from boxplace.labels.habits import Habits, Paintwork, is_above_belt, usual_surface
from boxplace.labels.rays import Rays
from boxplace.meshes.surfaces import Surface

_EDGE_PX = 2
_MIN_USUAL_SHARE = 0.6


def lidar_change(rays: Rays, vehicles: Sequence[tuple[Painted, Surface]], habits: Habits) -> CloudChange:
    """A ray that meets a vehicle loses its old return, and has a new one unless it drops out."""
    hits = [_hits(rays, painted, surface) for painted, surface in vehicles]
    nearest_m = np.full(len(rays.rows), np.inf)
    for chosen, range_m in hits:
        nearest_m[chosen] = np.minimum(nearest_m[chosen], range_m)
    added, owners = [np.zeros((0, rays.cloud.fields), np.float32)], list[str]()
    for (painted, _), (chosen, range_m) in zip(vehicles, hits, strict=True):
        first = range_m == nearest_m[chosen]
        added.append(_returns(rays, painted.edit, chosen[first], range_m[first], habits))
        owners += [painted.edit.slot.edit_id] * len(added[-1])
    stopped = rays.rows[np.isfinite(nearest_m)]
    return CloudChange(stopped[stopped >= 0], np.vstack(added), tuple(owners))


def _hits(rays: Rays, painted: Painted, surface: Surface) -> tuple[Ints, Floats]:
    edit = painted.edit
    chosen, directions = rays.towards(edit.stance)
    range_m = surface.entry(edit.stance, rays.origin_m, directions).astype(float)
    if not edit.look.shape:
        hit = np.flatnonzero(np.isfinite(range_m))
        range_m[hit[_beside_silhouette(painted, rays.origin_m + directions[hit] * range_m[hit, None])]] = np.inf
    range_m = np.minimum(range_m, _core(edit.box).entry(rays.origin_m, directions))
    reached = range_m < rays.free_m(chosen, directions, edit.box)
    return chosen[reached], range_m[reached]


def _core(box: Box) -> Box:
    """No ray passes through the lower middle of a vehicle, whatever holes its mesh or its mask has."""
    height_m = box.size_lwh_m[2]
    lower = box.grown(0, -0.27 * height_m, -0.51 * height_m)
    return Box(lower.world_from_box, lower.size_lwh_m * [0.62, 0.62, 1])


def _beside_silhouette(painted: Painted, points_m: Floats) -> Mask:
    """Where a camera shows that the guessed shape is too large."""
    beside = np.zeros(len(points_m), bool)
    for view, patch in zip(painted.edit.views, painted.patches, strict=True):
        shown, _ = view.camera.pixels_in(points_m, view.camera.window)
        rows, pixels = view.camera.pixels_in(points_m, patch.window)
        beside[np.setdiff1d(shown, rows[dilated(patch.silhouette, _EDGE_PX)[pixels]])] = True
    return beside


def _returns(rays: Rays, edit: Edit, chosen: Ints, range_m: Floats, habits: Habits) -> Floats:
    if not len(chosen):
        return np.zeros((0, rays.cloud.fields), np.float32)
    distance_m = float(np.linalg.norm((edit.box.centre_m - rays.origin_m)[:2]))
    paintwork = habits.paintwork(edit.slot.vehicle_class, distance_m, seeded(edit.seed).random())
    if paintwork is None:  # The lidar hit no real vehicle.
        paintwork = Paintwork(np.ones(2), np.full((2, 1), np.median(rays.source[:, 3])))
    rng = seeded(edit.seed, rays.cloud.file)
    bands = is_above_belt(edit.box, rays.cloud.world_from_sensor.apply(rays.local[chosen] * range_m[:, None]))
    # Real vehicles were measured against the usual surface, and a fuller one would get more returns than they do.
    met = np.isfinite(
        usual_surface(edit.slot.vehicle_class).entry(
            edit.stance, rays.origin_m, rays.local[chosen] @ rays.cloud.world_from_sensor.rotation.T
        )
    )
    luck = rng.random(len(chosen)) - paintwork.kept[bands] * max(met.mean(), _MIN_USUAL_SHARE)
    kept = luck <= max(luck.min(), 0)  # At least one.
    intensities = paintwork.intensities[bands, rng.integers(paintwork.intensities.shape[1], size=len(bands))]
    return rays.returns(chosen[kept], range_m[kept] + rng.normal(0, habits.noise_m, kept.sum()), intensities[kept])
