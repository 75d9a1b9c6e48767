"""Draws edits for one scene's slots."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.datasets.inferred_road import infer_road
from boxplace.datasets.timeline import Timeline
from boxplace.edits.types import Declined, Edit, Slot, Spot, Track
from boxplace.edits.views import is_behind, uncovered
from boxplace.files import seeded
from boxplace.geometry.poses import Pose
from boxplace.meshes.standins import likely_silhouette
from boxplace.planning.courses import Course, footing, instead_of, straight, through
from boxplace.planning.site import Site
from boxplace.planning.sizes import Fleet
from boxplace.planning.tracks import TRACK_RANGE_M, Targets, Tracker
from boxplace.planning.traffic import Traffic
from boxplace.progress import timed
from boxplace.settings import TWO_WHEELERS, AugmentSettings

_MIN_SWEEP_SHARE = 0.6
_COVERED_SHARE = 0.75
_GLIMPSE_SHARE = 0.05
_SEAM_PX = 200
SPEEDS_M_S = (2.0, 12.0)


class Planner:
    def __init__(
        self,
        dataset: Dataset,
        scene: SceneEntry,
        timeline: Timeline,
        targets: Targets,
        fleet: Fleet,
        settings: AugmentSettings,
    ) -> None:
        """The targets are already out of the timeline."""
        self.frames, self.scene, self.fleet, self.settings = timeline.keys, scene, fleet, settings
        self._timeline, self._targets = timeline, targets
        self._road, self._needs_lidar = dataset.road(scene), dataset.catalogue.has_sequences
        self._traffic = Traffic(self._road, self.frames, scene.location) if self._road else None
        self.sites: dict[str, Site] = {}  # By sample, once screened.
        self.traffics: dict[str, Traffic] = {}
        self.placed: dict[str, list[Edit]] = defaultdict(list)  # By frame.
        self.anchors: list[Edit] = []
        self._open: list[str] = []  # The samples with free road.
        self._tracker = Tracker(timeline, self.sites, self.placed, targets)
        self.bad_frames: dict[str, str] = {}  # By sample: why it is skipped.

    @timed("planning")
    def screen(self, slots: Sequence[Slot]) -> None:
        """Finds the frames that these slots could use, but that are unreadable or have no road."""
        spans_m = [slot.range_m for slot in slots if slot.range_m]
        range_m = (min(low for low, _ in spans_m), max(high for _, high in spans_m)) if spans_m else None
        wanted = {frame.token for slot in slots if slot.spot for frame in self.clip(slot.spot.sample, slot.history)}
        spanning = any(slot.lasts or slot.target or slot.waypoints for slot in slots)
        usual_bytes = float(np.median([frame.sweep.size_bytes for frame in self.frames if frame.sweep] or [0]))
        for frame in self.frames:
            if not (range_m or spanning or frame.token in wanted):
                continue
            if fault := frame.fault or self._lidar_fault(frame, usual_bytes):
                self.bad_frames[frame.token] = fault
                continue
            site = self.sites[frame.token] = Site(frame, self._road or infer_road(frame))
            self.traffics[frame.token] = self._traffic or Traffic(site.road, [frame], self.scene.location)
            if range_m and not len(site.free_road.cells_m(range_m)):
                file = frame.sweep.path if frame.sweep else frame.pictures[0].path
                cause = f"no free road from {range_m[0]:g} to {range_m[1]:g} m"
                self.bad_frames[frame.token] = f"{file} ({self.scene.name}, sample {frame.token}): {cause}"
            else:
                self._open.append(frame.token)

    def clip(self, sample: str, history: int) -> list[Frame]:
        """A key frame, after so many before it."""
        place = self.scene.samples.index(sample)
        return self.frames[max(place - history, 0) : place + 1]

    def _lidar_fault(self, frame: Frame, usual_bytes: float) -> str | None:
        if frame.sweep is None:
            return f"{self.scene.name}, sample {frame.token}: has no lidar key frame" if self._needs_lidar else None
        return (
            f"{frame.sweep.path}: lidar sweep is cut off"
            if frame.sweep.size_bytes < _MIN_SWEEP_SHARE * usual_bytes
            else None
        )

    def draw_spot(self, slot: Slot, rng: np.random.Generator) -> Spot:
        if slot.spot:
            if slot.spot.sample not in self.sites:
                raise Declined("its frame is skipped")
            return slot.spot
        roomy = [token for token in self._open if len(self.placed[token]) < self.settings.max_per_frame]
        if not roomy:
            raise Declined("every frame is full" if self._open else "every frame is skipped")
        return self.draw_spot_in(roomy[rng.integers(len(roomy))], slot, rng)

    def draw_spot_in(self, sample: str, slot: Slot, rng: np.random.Generator) -> Spot:
        site, range_m = self.sites[sample], slot.range_m or (self.settings.min_range_m, self.settings.max_range_m)
        cover = [*site.boxes, *(edit.box for edit in self.placed[site.frame.token])]
        x_m, y_m = site.free_road.draw_m(range_m, rng, cover if slot.wants_cover else (), slot.wants_seam)
        ego, yaw_deg = site.frame.world_from_ego, slot.yaw_deg
        if yaw_deg is None:
            yaw_deg = math.degrees(
                self.traffics[site.frame.token].yaw_rad(ego.apply(np.array([x_m, y_m, 0]))[:2]) - ego.yaw_rad
            )
        return Spot(site.frame.token, x_m, y_m, yaw_deg)

    def propose(self, slot: Slot, spot: Spot, rng: np.random.Generator) -> Edit:
        """An edit of a drawn size, for a generator to cast. Raises Declined."""
        rng = seeded(self.settings.seed, slot.twin) if slot.twin else rng
        seed = int(rng.integers(2**62)) if slot.twin else None  # First, so that twins of two classes share a colour.
        specimen = self.fleet.draw(slot, rng)
        size_lwh_m = np.array(
            [given or drawn for given, drawn in zip(slot.size_lwh_m, specimen.size_lwh_m, strict=True)]
        )
        edit = self._stand(slot, spot, size_lwh_m, specimen.category, seed or int(rng.integers(2**62)))
        if not (slot.target or slot.history or slot.lasts or slot.waypoints):
            return edit
        seen = (
            (frame, pose) for frame, pose in self._course(edit).items() if frame is not edit.frame and frame.pictures
        )
        places_m = [
            pose.inverse().apply(
                max(frame.pictures, key=lambda p: p.camera.depth_m(pose.translation_m)).camera.position_m
            )
            for frame, pose in seen
        ]
        near_m = [place_m for place_m in places_m if slot.is_in_place or np.hypot(*place_m[:2]) < TRACK_RANGE_M - 2]
        return replace(edit, viewpoints_m=np.reshape(near_m, (-1, 3)))

    @timed("planning")
    def refit(self, edit: Edit, spot: Spot, size_lwh_m: Floats, turn_rad: float) -> Edit:
        turned = replace(spot, yaw_deg=spot.yaw_deg + math.degrees(turn_rad))
        return self._stand(edit.slot, turned, size_lwh_m, edit.category, edit.seed)

    def _stand(self, slot: Slot, spot: Spot, size_lwh_m: Floats, category: str, seed: int) -> Edit:
        site, neighbours = self.sites[spot.sample], [other.box for other in self.placed[spot.sample]]
        old = self._targets[slot.target][spot.sample] if slot.target else None
        if old and slot.is_in_place and slot.spot:
            turn_rad = math.radians(spot.yaw_deg - slot.spot.yaw_deg + 180 * (slot.action == "flip"))
            box, stance = site.settle(
                footing(old.box) @ Pose.from_yaw(turn_rad, [0, 0, 0]), size_lwh_m, neighbours, True
            )
        else:
            box, stance = site.stand(spot, size_lwh_m, neighbours)
        # It is called moving only once its track gives it a velocity.
        in_lane = self.traffics[spot.sample].flows(box.centre_m[:2], box.yaw_rad)
        if old and slot.is_in_place and old.attribute:
            in_lane = old.attribute != "vehicle.parked"
        attribute = (
            "cycle.without_rider"
            if slot.vehicle_class in TWO_WHEELERS
            else f"vehicle.{'stopped' if in_lane else 'parked'}"
        )
        edit = Edit(slot, site.frame, category, box, stance, attribute, (), seed)
        self._tracker.check_ego_path(edit)
        return replace(edit, views=site.views(box, is_known_seen=bool(old and slot.is_in_place and old.visibility > 2)))

    def with_speed(self, slot: Slot, spot: Spot, rng: np.random.Generator) -> Slot:
        """A vehicle that is to drive faces along the road, and is not turned from it."""
        if not (slot.lasts and slot.wants_motion):
            return slot
        frame = self.sites[spot.sample].frame
        xy_m, yaw_rad = frame.world_from_ego.apply(np.array([spot.x_m, spot.y_m, 0]))[:2], frame.world_from_ego.yaw_rad
        if slot.yaw_deg is not None and not self.traffics[spot.sample].flows(
            xy_m, yaw_rad + math.radians(spot.yaw_deg)
        ):
            return slot
        # One that keeps pace with the ego vehicle is seen from few angles, which is all that a donor has.
        pace_m_s = np.linalg.norm(self._timeline.ego_velocity_m_s(frame)) * rng.uniform(0.9, 1.1)
        speed_m_s = np.clip(pace_m_s, *SPEEDS_M_S) if rng.random() < 0.5 else rng.uniform(*SPEEDS_M_S)
        return replace(slot, speed_m_s=float(speed_m_s), tolerance_deg=0)

    def track(self, anchor: Edit, follow: Callable[[Edit, Sequence[Edit]], Edit]) -> Track:
        """The vehicle in all its frames. Raises Declined."""

        def followed(edit: Edit) -> Edit:
            neighbours = self.placed[edit.frame.token]
            if anchor.slot.range_m and not edit.frame.next_key and len(neighbours) >= self.settings.max_per_frame:
                raise Declined("along its track: a frame is full")
            is_history = anchor.slot.history and edit.views and not edit.frame.next_key
            if is_history and _clear_share(edit, [edit]) < _GLIMPSE_SHARE:
                raise Declined("along its track: wholly hidden in a frame of its history")
            return follow(edit, neighbours) if edit.views else edit

        return self._tracker.track(anchor, self._course(anchor), followed)

    def place(self, track: Track) -> None:
        self.anchors.append(track[0])
        for edit in track:
            self.placed[edit.frame.token].append(edit)

    def withdraw(self, track: Track) -> None:
        self.anchors.remove(track[0])
        for edit in track:
            self.placed[edit.frame.token].remove(edit)

    def _course(self, anchor: Edit) -> Course:
        slot = anchor.slot
        if slot.target:
            course = instead_of(self._targets[slot.target], anchor, self.frames)
            # In its new place it may show before and after the frames that had its old one.
            is_longer = slot.lasts and not slot.is_in_place
            return through(course, self.frames, 0, self.traffics[anchor.frame.token]) if is_longer else course
        if slot.history:
            return straight(footing(anchor.box), self.clip(anchor.frame.token, slot.history), slot.speed_m_s or 0)
        known = {anchor.frame: footing(anchor.box)}
        if not (slot.lasts or slot.waypoints):
            return known
        for spot in slot.waypoints:
            if spot.sample not in self.sites:
                raise Declined("its track crosses a frame that is skipped")
            site = self.sites[spot.sample]
            known[site.frame] = footing(site.stand(spot, anchor.box.size_lwh_m, [])[0])
        return through(
            known, self.frames, (slot.speed_m_s or 0) if slot.lasts else None, self.traffics[anchor.frame.token]
        )

    def approve(self, edit: Edit) -> None:
        """Whether it and the others still show. Raises Declined."""
        site, neighbours = self.sites[edit.frame.token], self.placed[edit.frame.token]
        everyone = [*neighbours, edit]
        if (clear_share := _clear_share(edit, everyone)) < self.settings.min_visible_share:
            raise Declined("mostly hidden")
        cameras = sum(view.outline.area > _SEAM_PX for view in edit.views)
        if edit.slot.wants_seam and cameras < min(2, len(edit.frame.pictures)):
            raise Declined("not seen by two cameras, as this edit is to be")
        if edit.slot.wants_cover and clear_share > _COVERED_SHARE:
            raise Declined("not partly hidden, as this edit is to be")
        if any(
            _clear_share(other, everyone) < self.settings.min_visible_share for other in neighbours if other.is_anchor
        ):
            raise Declined("would hide another new vehicle")
        if not edit.slot.is_in_place and site.buries_a_label(edit, everyone):
            raise Declined("would hide a labelled object")


def _clear_share(edit: Edit, everyone: Sequence[Edit]) -> float:
    """By likely silhouettes. The masks decide once it is painted."""
    whole_px = shown_px = 0.0
    for view in edit.views:
        nearer = [(other.vehicle_class, other.box) for other in map(edit.frame.annotations.__getitem__, view.occluders)]
        nearer += [
            (e.slot.vehicle_class, e.box) for e in everyone for v in e.views if is_behind(view, edit.box, v, e.box)
        ]
        own = likely_silhouette(edit.slot.vehicle_class, edit.box, view.camera) & view.outline
        whole_px += own.area
        shown_px += uncovered(own, [likely_silhouette(name, box, view.camera) for name, box in nearer]).area
    return shown_px / max(whole_px, 1)
