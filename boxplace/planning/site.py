"""Where a vehicle may stand in one frame: on the road, on the measured ground, clear of all else, and in view."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.datasets.frames import Frame
from boxplace.datasets.ground import Ground
from boxplace.datasets.road import Road
from boxplace.edits.types import Declined, Edit, Spot
from boxplace.edits.views import Sightlines, View, is_behind
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose

EGO_BOX = Box.standing((1.35, 0, 0), (4.2, 1.8, 1.6), 0)
CLEARANCE_M = 0.25
KERB_M = 0.3  # Returns lower than this are the ground or its kerbs.
MAX_GAP_M = 0.25  # Between a level box's corner and sloping ground.
MAX_GRADE = 0.025  # Of the ground, against the plane that the ego vehicle stands on.
STRAY_RETURNS = 1
# Nearer than this, the ego vehicle's own body can be in front of the wheels.
MIN_CAMERA_DISTANCE_M = 3.5
SCORED_RANGE_M = 50.0  # Benchmarks and trainers leave out what is farther.
MIN_LEFT_SHARE = 0.4  # Of an outline, a quarter of which is empty corners.
_SLIVER_SHARE = 0.05
_GRID_M = 0.5


class Site:
    def __init__(self, frame: Frame, road: Road) -> None:
        self.frame, self.road = frame, road
        self.boxes = [annotation.box for annotation in frame.annotations]
        ego = Box(frame.world_from_ego @ EGO_BOX.world_from_box, EGO_BOX.size_lwh_m)
        self._footprints = np.array([box.footprint for box in (ego, *self.boxes)], object)
        self._free: dict[tuple[float, float], Floats] = {}
        self._seen: dict[int, list[View]] = {}

    @cached_property
    def loose_points_m(self) -> Floats:
        """Returns from the ground and from things that have no label."""
        points_m = self.frame.points_m
        loose = np.ones(len(points_m), bool)
        for box in self.boxes:
            near = np.flatnonzero(np.abs(points_m[:, 0] - box.centre_m[0]) < box.size_lwh_m.sum() / 2)
            loose[near[box.grown(0.2, above_m=0.2).contains(points_m[near])]] = False
        return np.asarray(points_m[loose])

    @cached_property
    def ground(self) -> Ground:
        return Ground(self.frame, self.loose_points_m)

    @cached_property
    def sightlines(self) -> list[Sightlines]:
        return [Sightlines(picture.channel, picture.camera, self.boxes) for picture in self.frame.pictures]

    def draw_position_m(self, range_m: tuple[float, float], rng: np.random.Generator) -> tuple[float, float]:
        """A point of free road in the ego frame, with each range about as likely as any other."""
        cells_m = self.free_road_m(range_m)
        if not len(cells_m):
            raise Declined("no free road")
        weights = 1 / np.maximum(np.hypot(*cells_m.T), 1)
        position_m = rng.choice(cells_m, p=weights / weights.sum()) + rng.uniform(-0.5, 0.5, 2) * _GRID_M
        distance_m = float(np.hypot(*position_m))
        x_m, y_m = position_m * np.clip(distance_m, *range_m) / distance_m
        return float(x_m), float(y_m)

    def free_road_m(self, range_m: tuple[float, float]) -> Floats:
        """Grid points in the ego frame that are drivable and in no box."""
        if range_m not in self._free:
            steps_m = np.arange(-range_m[1], range_m[1] + _GRID_M, _GRID_M)
            cells_m = np.stack(np.meshgrid(steps_m, steps_m, [0.0]), -1).reshape(-1, 3)
            distance_m = np.hypot(cells_m[:, 0], cells_m[:, 1])
            cells_m = cells_m[(distance_m > range_m[0] - _GRID_M / 2) & (distance_m < range_m[1] + _GRID_M / 2)]
            cells_m = cells_m[self.road.contains(self.frame.world_from_ego.apply(cells_m))]
            taken = shapely.union_all(self._footprints)
            shapely.prepare(taken)
            self._free[range_m] = cells_m[
                ~shapely.contains_xy(taken, self.frame.world_from_ego.apply(cells_m)[:, :2]), :2
            ]
        return self._free[range_m]

    def stand(self, spot: Spot, size_lwh_m: Floats, neighbours: Sequence[Box]) -> Box:
        """The level box whose centre and heading, seen from the ego frame, are exactly the spot's."""
        ego = self.frame.world_from_ego
        yaw_rad = math.radians(spot.yaw_deg)
        forward = ego.rotation @ _lifted(ego, math.cos(yaw_rad), math.sin(yaw_rad), 0)
        yaw_rad = math.atan2(forward[1], forward[0])
        rough_m = ego.apply(np.array([spot.x_m, spot.y_m, 0]))
        if not self.road.contains(rough_m[None])[0]:
            raise Declined("off the drivable area")
        ground = self.ground.at(rough_m[:2])
        rise_m = (ground.height_m if ground else rough_m[2]) + size_lwh_m[2] / 2 - ego.translation_m[2]
        box = Box(Pose.from_yaw(yaw_rad, ego.apply(_lifted(ego, spot.x_m, spot.y_m, rise_m))), size_lwh_m)
        if not self.road.covers(box.footprint):
            raise Declined("off the drivable area")
        if shapely.dwithin(
            box.footprint, [*self._footprints, *(other.footprint for other in neighbours)], CLEARANCE_M
        ).any():
            raise Declined("meets another box or the ego vehicle")
        # Behind a tall vehicle the lowest returns can be those of a ledge or a canopy.
        if ground is None or abs(ground.height_m - rough_m[2]) > KERB_M + MAX_GRADE * math.hypot(spot.x_m, spot.y_m):
            raise Declined("no flat ground was measured there")
        if np.abs((box.corners_m - box.centre_m)[:, :2] @ ground.slope).max() > MAX_GAP_M:
            raise Declined("too steep for a level box")
        if box.grown(0.15, -KERB_M, 0.15).contains(self.frame.points_m).sum() > STRAY_RETURNS:
            raise Declined("the lidar saw something there")
        return box

    def views(self, box: Box) -> tuple[View, ...]:
        views = tuple(view for sightlines in self.sightlines if (view := sightlines.view(box)))
        if not views:
            raise Declined("no camera sees it")
        for view in views:
            if box.footprint.distance(shapely.Point(view.camera.position_m[:2])) < MIN_CAMERA_DISTANCE_M:
                raise Declined("too near a camera")
            if self._returns_in_front(box, view) > STRAY_RETURNS:
                raise Declined("behind something that has no label")
        return views

    def buries_a_label(self, edit: Edit, everyone: Sequence[Edit]) -> bool:
        """Whether a real object that showed would all but vanish behind the new vehicles, and keep its label."""
        touched = {
            int(number)
            for view in edit.views
            for sightlines in self.sightlines
            if sightlines.channel == view.channel
            for number in np.flatnonzero(shapely.intersects(view.outline, sightlines.outlines))
        }
        for number in touched:
            annotation = self.frame.annotations[number]
            range_m = np.linalg.norm(annotation.box.centre_m - self.frame.world_from_ego.translation_m)
            if range_m > SCORED_RANGE_M or (annotation.visibility == 1 and not annotation.lidar_points):
                continue
            if number not in self._seen:
                self._seen[number] = [view for lines in self.sightlines if (view := lines.view(annotation.box))]
            views = self._seen[number]
            before_px, after_px = (clear_px(annotation.box, views, edits) for edits in ((), everyone))
            whole_px = sum(view.outline.area for view in views)
            if after_px < min(MIN_LEFT_SHARE * whole_px, before_px / 2) and before_px > _SLIVER_SHARE * whole_px:
                return True
        return False

    def _returns_in_front(self, box: Box, view: View) -> int:
        """Only labelled objects have masks, so a pole or a wall in front would be painted over."""
        rays_m = self.loose_points_m - view.camera.position_m
        rays_m = rays_m[rays_m @ (box.centre_m - view.camera.position_m) > 0]
        entry = box.grown(0, -KERB_M).entry(view.camera.position_m, rays_m)
        return int((np.isfinite(entry) & (entry > 1)).sum())


def clear_px(box: Box, views: Sequence[View], edits: Sequence[Edit]) -> float:
    """How much of a box's outline no nearer box covers, old or new. Boxes hide more than their objects do."""
    area_px = 0.0
    for view in views:
        nearer = [v.outline for edit in edits for v in edit.views if is_behind(view, box, v, edit.box)]
        area_px += (view.clear - shapely.union_all(nearer)).area if nearer else view.clear.area
    return area_px


def _lifted(world_from_ego: Pose, x: float, y: float, world_rise: float) -> Floats:
    """The ego-frame vector with this x and y that rises so far in the world. The ego vehicle pitches and rolls."""
    up = world_from_ego.rotation[2]
    return np.array([x, y, (world_rise - up[0] * x - up[1] * y) / up[2]])
