"""Where a vehicle may stand in one frame: on the road, on the measured ground, clear of all else, and in view."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.datasets.frames import Frame
from boxplace.datasets.ground import Ground, GroundPatch
from boxplace.datasets.road import Road
from boxplace.edits.types import SCORED_RANGE_M, Declined, Edit, Spot
from boxplace.edits.views import KERB_M, Sightlines, View, is_behind, uncovered, veiled_share
from boxplace.geometry.boxes import FACES, Box
from boxplace.geometry.poses import Pose
from boxplace.planning.free_road import FreeRoad
from boxplace.planning.road_colour import looks_free
from boxplace.planning.sizes import plausible_size

EGO_BOX = Box.standing((1.35, 0, 0), (4.2, 1.8, 1.6), 0)
CLEARANCE_M = 0.25
MAX_GAP_M = 0.25  # Between a level box's corner and sloping ground.
MAX_GRADE = 0.025  # Of the ground, against the plane that the ego vehicle stands on.
STRAY_RETURNS = 1
# Nearer than this, the ego vehicle's own body can be in front of the wheels.
MIN_CAMERA_DISTANCE_M = 3.5
MIN_PASSING_DISTANCE_M = 1.2  # A track stays off the ego path, so it comes this near only at the side.
MAX_VEILED_SHARE, MAX_PASSING_VEILED_SHARE = 0.5, 0.7
_MAX_STEP_M = 0.4  # Of the ground under a track, from one key frame to the next.
MIN_LEFT_SHARE = 0.4  # Of an outline, a quarter of which is empty corners.
_SLIVER_SHARE = 0.05
MIN_IN_PICTURE_SHARE = 0.6


class Veiled(Declined):
    """Things without a label hide too much of it."""


def ego_box(frame: Frame) -> Box:
    return Box(frame.world_from_ego @ EGO_BOX.world_from_box, EGO_BOX.size_lwh_m)


class Site:
    def __init__(self, frame: Frame, road: Road) -> None:
        self.frame, self.road = frame, road
        self.boxes = [annotation.box for annotation in frame.annotations]
        corners_m = np.array([box.corners_m for box in (ego_box(frame), *self.boxes)])[:, FACES[4], :2]
        self._footprints, self._centres_m = shapely.polygons(corners_m), corners_m.mean(1)
        spokes_m = corners_m - self._centres_m[:, None]
        self._radii_m = np.linalg.norm(spokes_m, axis=2).max(1)
        self.free_road = FreeRoad(frame, road, self._footprints)
        self._seen: dict[int, list[View]] = {}

    @cached_property
    def ground(self) -> Ground:
        return Ground(self.frame)

    @cached_property
    def sightlines(self) -> list[Sightlines]:
        return [Sightlines(picture.channel, picture.camera, self.boxes) for picture in self.frame.pictures]

    def stand(self, spot: Spot, size_lwh_m: Floats, neighbours: Sequence[Box]) -> tuple[Box, Box]:
        """The level box whose centre and heading in the ego frame are exactly the spot's, and the same box leaning."""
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
        if not plausible_size(size_lwh_m.tolist()):
            raise Declined("no vehicle is of that size")
        self._check_room(box, neighbours, is_in_place=False)
        # Behind a tall vehicle the lowest returns can be those of a ledge or a canopy.
        if ground is None or abs(ground.height_m - rough_m[2]) > KERB_M + MAX_GRADE * math.hypot(spot.x_m, spot.y_m):
            raise Declined("no flat ground was measured there")
        return self._grounded(box, ground, is_in_place=False)

    def settle(self, pose: Pose, size_lwh_m: Floats, neighbours: Sequence[Box], is_in_place: bool) -> tuple[Box, Box]:
        """As `stand`, for a pose in the world. Its height holds where the ground is hidden."""
        at_m = pose.translation_m
        self._check_room(Box.standing(at_m, size_lwh_m, pose.yaw_rad), neighbours, is_in_place)
        ground = self.ground.at(at_m[:2])
        if ground is None or abs(ground.height_m - at_m[2]) > _MAX_STEP_M:
            ground = GroundPatch(at_m[2], (0, 0))
        if is_in_place and math.hypot(*ground.slope) * math.hypot(*size_lwh_m[:2]) / 2 > MAX_GAP_M:
            ground = GroundPatch(ground.height_m, (0, 0))  # A vehicle stood here, so that plane is a kerb's.
        is_kept = is_in_place and abs(ground.height_m - at_m[2]) < MAX_GAP_M / 2
        return self._grounded(
            Box.standing([*at_m[:2], at_m[2] if is_kept else ground.height_m], size_lwh_m, pose.yaw_rad),
            ground,
            is_in_place,
        )

    def _check_room(self, box: Box, neighbours: Sequence[Box], is_in_place: bool) -> None:
        """Real vehicles overhang the kerb and park close, and so may one that takes their place."""
        if not self.road.covers(Box(box.world_from_box, box.size_lwh_m * 0.75) if is_in_place else box):
            raise Declined("off the drivable area")
        reach_m = self._radii_m + (math.hypot(*box.size_lwh_m) / 2 + CLEARANCE_M)
        near = self._footprints[np.hypot(*(self._centres_m - box.centre_m[:2]).T) <= reach_m]
        others = [*near, *(other.footprint for other in neighbours)]
        if others and shapely.dwithin(box.footprint, others, 0 if is_in_place else CLEARANCE_M).any():
            raise Declined("meets another box or the ego vehicle")

    def _grounded(self, box: Box, ground: GroundPatch, is_in_place: bool) -> tuple[Box, Box]:
        if np.abs((box.corners_m - box.centre_m)[:, :2] @ ground.slope).max() > MAX_GAP_M:
            raise Declined("too steep for a level box")
        room = box.grown(0, -KERB_M - 0.05) if is_in_place else box.grown(0.15, -KERB_M, 0.15)
        if len(room.rows_inside(self.frame.points_m)) > STRAY_RETURNS:
            raise Declined("the lidar saw something there")
        return box, box.leaning(ground.slope)

    def views(self, box: Box, is_anchor: bool = True, is_known_seen: bool = False) -> tuple[View, ...]:
        views = tuple(view for sightlines in self.sightlines if (view := sightlines.view(box)))
        if is_anchor and not views:
            raise Declined("no camera sees it")
        if is_anchor and sum(view.outline.area / view.camera.hull(box).area for view in views) < MIN_IN_PICTURE_SHARE:
            raise Declined("mostly out of the picture")
        for view in views:
            distance_m = box.footprint.distance(shapely.Point(view.camera.position_m[:2]))
            if distance_m < (MIN_CAMERA_DISTANCE_M if is_anchor else MIN_PASSING_DISTANCE_M):
                raise Declined("too near a camera")
            if self._meets_unlabelled(view, box):
                raise Declined("over something that the source left unlabelled")
            if self.frame.sweep is None and not looks_free(self.frame, view.channel, box):
                raise Declined("the picture shows no free road there")
        if views and not is_known_seen:
            camera = max(views, key=lambda view: view.outline.area).camera
            if veiled_share(self.frame, box, camera) > (MAX_VEILED_SHARE if is_anchor else MAX_PASSING_VEILED_SHARE):
                raise Veiled("mostly behind things that have no label")
        return views

    def _meets_unlabelled(self, view: View, box: Box) -> bool:
        """What ends above the middle of the new vehicle is far behind it."""
        middle_px = view.camera.project(box.centre_m)[1]
        areas = [window.polygon for window in self.frame.unlabelled]
        return any(area.bounds[3] > middle_px and area.intersects(view.outline) for area in areas)

    def buries_a_label(self, edit: Edit, everyone: Sequence[Edit]) -> bool:
        """Whether a real object that showed would all but vanish behind the new vehicles, and keep its label."""
        touched = {
            int(number)
            for view in edit.views
            for sightlines in self.sightlines
            if sightlines.channel == view.channel
            for number in np.flatnonzero(shapely.intersects(view.outline, sightlines.outlines))
        }
        stand_ins = [other for other in everyone if other.slot.is_in_place]  # They hide what their targets hid.
        for number in touched:
            annotation = self.frame.annotations[number]
            range_m = np.linalg.norm(annotation.box.centre_m - self.frame.world_from_ego.translation_m)
            if range_m > SCORED_RANGE_M or (annotation.visibility == 1 and not annotation.lidar_points):
                continue
            if number not in self._seen:
                self._seen[number] = [view for lines in self.sightlines if (view := lines.view(annotation.box))]
            views = self._seen[number]
            before_px, after_px = (_clear_px(annotation.box, views, edits) for edits in (stand_ins, everyone))
            whole_px = sum(view.outline.area for view in views)
            if after_px < min(MIN_LEFT_SHARE * whole_px, before_px / 2) and before_px > _SLIVER_SHARE * whole_px:
                return True
        return False


def _clear_px(box: Box, views: Sequence[View], edits: Sequence[Edit]) -> float:
    """How much of a box's outline no nearer box covers, old or new. Boxes hide more than their objects do."""
    area_px = 0.0
    for view in views:
        nearer = [v.outline for edit in edits for v in edit.views if is_behind(view, box, v, edit.box)]
        area_px += uncovered(view.clear, nearer).area
    return area_px


def _lifted(world_from_ego: Pose, x: float, y: float, world_rise: float) -> Floats:
    """The ego-frame vector with this x and y that rises so far in the world. The ego vehicle pitches and rolls."""
    up = world_from_ego.rotation[2]
    return np.array([x, y, (world_rise - up[0] * x - up[1] * y) / up[2]])
