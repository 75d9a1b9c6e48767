"""How a camera sees a box, and which other boxes stand in front of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from boxplace.arrays import Floats, Ints
from boxplace.datasets.frames import Annotation, Frame
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.meshes.standins import likely_silhouette

MIN_VIEW_PX = 4.0
KERB_M = 0.3  # Returns lower than this are the ground or its kerbs.
_RING_STEP_RAD = 0.023
_FEW_RETURNS = 6  # Rays that pass on into the sky leave no return.


class Sightlines:
    """One camera's view of a list of boxes."""

    def __init__(self, channel: str, camera: Camera, boxes: Sequence[Box]) -> None:
        self.channel, self.camera, self.boxes = channel, camera, boxes

    @cached_property
    def outlines(self) -> Floats:
        return self.camera.outlines(self.boxes)

    def view(self, box: Box) -> View | None:
        outline = self.camera.outline(box)
        return View(self.channel, self.camera, outline, box, self) if outline.area >= MIN_VIEW_PX else None


@dataclass(frozen=True, eq=False)
class View:
    """Most draws are declined before anyone asks what is in front, so that is found on first use."""

    channel: str
    camera: Camera
    outline: shapely.Polygon
    _box: Box
    _others: Sightlines

    @cached_property
    def occluders(self) -> tuple[int, ...]:
        """Places in the list of other boxes."""
        met = np.flatnonzero(shapely.intersects(self.outline, self._others.outlines))
        overlaps = shapely.intersection(self.outline, self._others.outlines[met])
        return tuple(
            number
            for number, overlap in zip(met.tolist(), overlaps, strict=True)
            if in_front(self.camera, self._others.boxes[number], self._box, overlap)
        )

    @cached_property
    def clear(self) -> shapely.Geometry:
        """The part of the outline that no nearer box covers."""
        return uncovered(self.outline, self._others.outlines[list(self.occluders)])


def shape_of(annotation: Annotation, camera: Camera) -> shapely.Polygon:
    """The part of its likely silhouette that is in the picture."""
    outline = camera.outline(annotation.box)
    return outline & likely_silhouette(annotation.vehicle_class, annotation.box, camera) if outline.area else outline


def uncovered(shape: shapely.Geometry, nearer: Sequence[shapely.Geometry] | Floats) -> shapely.Geometry:
    return shape - shapely.union_all(nearer) if len(nearer) else shape


def in_front(camera: Camera, first: Box, second: Box, overlap: shapely.Polygon) -> bool:
    """A depth render of both boxes. Separate convex solids keep one order over all their overlap, so one ray does."""
    if first is second or overlap.area == 0:
        return False
    ray = camera.rays(shapely.get_coordinates(overlap.centroid))
    return bool(first.entry(camera.position_m, ray)[0] < second.entry(camera.position_m, ray)[0])


def is_behind(view: View, box: Box, other_view: View, other_box: Box) -> bool:
    """Whether the other box covers some of this one, in one and the same camera."""
    if view.channel != other_view.channel or not view.outline.intersects(other_view.outline):
        return False
    return in_front(view.camera, other_box, box, view.outline & other_view.outline)


def returns_in_front(points_m: Floats, box: Box, camera: Camera) -> Ints:
    """Which of the lidar's points lie between the camera and the box, above the height of a kerb."""
    ends_m, x_m, y_m = np.vstack([box.corners_m, camera.position_m]), points_m[:, 0], points_m[:, 1]
    (west_m, south_m, _), (east_m, north_m, _) = ends_m.min(0) - KERB_M, ends_m.max(0) + KERB_M
    between = np.flatnonzero((x_m >= west_m) & (x_m <= east_m) & (y_m >= south_m) & (y_m <= north_m))
    rows, entry = _towards(np.array([points_m[:, axis][between] for axis in range(3)]).T, box, camera)
    return np.asarray(between[rows[entry > 1]])


def veiled_share(frame: Frame, box: Box, camera: Camera) -> float:
    """How much of a box things without a label hide, going by the returns before and behind it."""
    # A far box can lie between two rings, so look over two of their steps.
    height_m = 2 * _RING_STEP_RAD * float(np.linalg.norm(box.centre_m - camera.position_m))
    box = box.grown(0, 0, max(height_m - box.size_lwh_m[2], 0))
    in_front = len(returns_in_front(frame.loose_points_m, box, camera))
    return in_front / max(len(_towards(frame.points_m, box, camera)[0]), _FEW_RETURNS) if in_front else 0.0


def _towards(points_m: Floats, box: Box, camera: Camera) -> tuple[Ints, Floats]:
    """The points that the camera sees in the box's direction, and the box's distance over theirs."""
    rays_m, centre_m = points_m - camera.position_m, box.centre_m - camera.position_m
    reach_m2 = centre_m @ centre_m - box.size_lwh_m @ box.size_lwh_m / 4
    ahead = rays_m @ centre_m
    rows = np.flatnonzero((ahead > 0) & (ahead**2 >= reach_m2 * np.einsum("ij,ij->i", rays_m, rays_m)))
    entry = box.grown(0, -KERB_M).entry(camera.position_m, rays_m[rows])
    return rows[np.isfinite(entry)], entry[np.isfinite(entry)]
