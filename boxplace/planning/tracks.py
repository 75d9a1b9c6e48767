"""Carries a vehicle from its anchor frame along its course, through the other key frames and the sweeps between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.timeline import Timeline, rise_m
from boxplace.edits.types import MOVING_M_S, SCORED_RANGE_M, Declined, Edit, Track
from boxplace.edits.views import Sightlines
from boxplace.geometry.poses import Pose
from boxplace.planning.courses import Course, footing
from boxplace.planning.site import CLEARANCE_M, Site, Veiled, ego_box

TRACK_RANGE_M = 60.0  # Farther away it is neither labelled nor painted.
Targets = Mapping[str, Mapping[str, Annotation]]  # By instance and sample.
_SUBSTEPS = (0.25, 0.5, 0.75)


class Tracker:
    def __init__(
        self, timeline: Timeline, sites: Mapping[str, Site], placed: Mapping[str, list[Edit]], targets: Targets
    ) -> None:
        self._targets = targets
        self._timeline, self._sites, self._placed = timeline, sites, placed
        self._passing: dict[float, Floats] = {}  # The source's footprints, by time.

    @cached_property
    def _ego_path(self) -> shapely.Geometry:
        footprints = [ego_box(frame).footprint for frame in self._timeline.keys]
        path = shapely.union_all([footprints[0], *((a | b).convex_hull for a, b in pairwise(footprints))])
        shapely.prepare(path)
        return path

    def check_ego_path(self, edit: Edit) -> None:
        if (
            edit.slot.lasts
            and not edit.slot.is_in_place
            and shapely.dwithin(self._ego_path, edit.box.footprint, CLEARANCE_M)
        ):
            raise Declined("meets the ego vehicle's path")

    def track(self, anchor: Edit, course: Course, follow: Callable[[Edit], Edit]) -> Track:
        """`follow` gives each edit the anchor's look. Raises Declined."""
        keys = self._timeline.keys
        place, edits = keys.index(anchor.frame), {anchor.frame: anchor}
        for frames in (keys[place::-1], keys[place:]):
            height_m = anchor.box.bottom_m[2]
            for nearer, frame in pairwise(frames):
                if frame not in course:
                    continue
                at_m = course[frame].translation_m
                height_m = at_m[2] if anchor.slot.is_in_place else height_m + rise_m(nearer, frame)
                pose = Pose.from_yaw(course[frame].yaw_rad, [*at_m[:2], height_m])
                if edit := self._in_frame(anchor, frame, pose, must_last=self._would_leave_ghost(edits, nearer, frame)):
                    edits[frame], height_m = follow(edit), edit.box.bottom_m[2]
                    self._check_passage(edits[frame], edits.get(nearer))
        ordered = _with_motion([edits[frame] for frame in keys if frame in edits])
        between = [follow(edit) for edit in self._between(ordered, has_pictures=len(course) > 1 or anchor.slot.lasts)]
        return (*sorted(ordered, key=lambda edit: not edit.is_anchor), *between)

    def _would_leave_ghost(self, edits: Mapping[Frame, Edit], nearer: Frame, frame: Frame) -> bool:
        """A stack of sweeps reaches back to the key frame before, so a vehicle may not drop out between the two."""
        return bool(self._timeline.between) and (nearer in edits) == (nearer.time_s < frame.time_s)

    def _in_frame(self, anchor: Edit, frame: Frame, pose: Pose, must_last: bool) -> Edit | None:
        slot, range_m = anchor.slot, np.linalg.norm((pose.translation_m - frame.world_from_ego.translation_m)[:2])
        spot = next((spot for spot in slot.waypoints if spot.sample == frame.token), None)
        if range_m > TRACK_RANGE_M and not (slot.is_in_place or spot or slot.history):
            return None
        if frame.token not in self._sites:
            raise Declined("its track crosses a frame that is skipped")
        site, size_lwh_m = self._sites[frame.token], anchor.box.size_lwh_m
        neighbours = [other.box for other in self._placed[frame.token]]
        try:
            box, stance = (
                site.stand(spot, size_lwh_m, neighbours)
                if spot
                else site.settle(pose, size_lwh_m, neighbours, slot.is_in_place)
            )
            was_seen = slot.is_in_place and self._targets[slot.target][frame.token].visibility > 1
            views = site.views(box, is_anchor=False, is_known_seen=was_seen)
            edit = replace(anchor, frame=frame, box=box, stance=stance, views=views, is_anchor=False)
            self.check_ego_path(edit)
        except Declined as declined:
            # As in the source, what a building hides has no label for that while.
            is_needed = spot or slot.history or (must_last and range_m < SCORED_RANGE_M + 5)
            if isinstance(declined, Veiled) and not is_needed:
                return None
            raise Declined(f"along its track: {declined}") from None
        return edit

    def _check_passage(self, edit: Edit, neighbour: Edit | None) -> None:
        """Two vehicles can cross between key frames without meeting in either."""
        if neighbour is None or edit.slot.action == "flip":
            return
        here = {other.slot.edit_id: other.box for other in self._placed[edit.frame.token]}
        pairs = [(o.box, here[o.slot.edit_id]) for o in self._placed[neighbour.frame.token] if o.slot.edit_id in here]
        if edit.slot.history:  # Unlike a vehicle that lasts, it may be on the ego vehicle's path.
            pairs.append((ego_box(neighbour.frame), ego_box(edit.frame)))
        for share in _SUBSTEPS:
            time_s = round(neighbour.frame.time_s + share * (edit.frame.time_s - neighbour.frame.time_s), 3)
            if time_s not in self._passing:
                self._passing[time_s] = np.array(
                    [a.box.footprint for a in self._timeline.annotations_at(time_s)], object
                )
            others = [*self._passing[time_s], *(start.towards(end, share).footprint for start, end in pairs)]
            if shapely.intersects(neighbour.box.towards(edit.box, share).footprint, others).any():
                raise Declined("along its track: meets another box between key frames")

    def _between(self, edits: Sequence[Edit], has_pictures: bool) -> list[Edit]:
        """In the sweeps that lead up to each of its key frames."""
        by_sample, found = {edit.frame.token: edit for edit in edits}, []
        for frame in self._timeline.between:
            if not (later := by_sample.get(frame.next_key)) or (frame.pictures and not has_pictures):
                continue
            if frame.fault:
                raise Declined(f"a sweep of its track is unreadable: {frame.fault}")
            before, _, share = self._timeline.around(frame.time_s)
            if earlier := by_sample.get(before.token):
                box, stance = earlier.box.towards(later.box, share), earlier.stance.towards(later.stance, share)
            else:
                back_m = later.velocity_m_s * (frame.time_s - later.frame.time_s)
                box, stance = later.box.moved(back_m), later.stance.moved(back_m)
            boxes = [annotation.box for annotation in frame.annotations]
            views = (
                Sightlines(p.channel, p.camera, boxes).view(box) for p in frame.pictures if p.camera.outline(box).area
            )
            found.append(
                replace(later, frame=frame, box=box, stance=stance, views=tuple(filter(None, views)), is_anchor=False)
            )
        return found


def _with_motion(edits: list[Edit]) -> list[Edit]:
    """Velocities as the devkit derives them, and the attributes that go with those."""
    if len(edits) == 1:
        if edits[0].slot.speed_m_s:
            raise Declined("it is in only one key frame, which shows no speed")
        return edits
    moved = []
    for number, edit in enumerate(edits):
        first, last = edits[max(number - 1, 0)], edits[min(number + 1, len(edits) - 1)]
        way_m = (footing(last.box).translation_m - footing(first.box).translation_m) * [1, 1, 0]
        velocity_m_s, attribute = way_m / (last.frame.time_s - first.frame.time_s), edit.attribute
        if np.linalg.norm(velocity_m_s) > MOVING_M_S and attribute != "cycle.with_rider":
            if attribute == "cycle.without_rider":
                raise Declined("it would move without a rider")
            attribute = "vehicle.moving"
        moved.append(replace(edit, velocity_m_s=velocity_m_s, attribute=attribute))
    if any(edit.attribute == "vehicle.moving" for edit in moved):  # What drives at times is not parked.
        moved = [replace(e, attribute="vehicle.stopped") if e.attribute == "vehicle.parked" else e for e in moved]
    return moved
