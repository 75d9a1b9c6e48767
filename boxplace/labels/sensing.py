"""The point clouds of a scene's frames with new vehicles in them, and the rules that those must keep."""

from collections.abc import Sequence

import numpy as np

from boxplace.datasets.clouds import Cloud, CloudChange
from boxplace.datasets.frames import Frame
from boxplace.datasets.timeline import Timeline
from boxplace.edits.types import SCORED_RANGE_M, Declined, Painted
from boxplace.geometry.boxes import Box
from boxplace.labels.fitting import fitted_surface
from boxplace.labels.habits import Habits
from boxplace.labels.lidar import lidar_change
from boxplace.labels.radar import radar_change
from boxplace.labels.rays import Rays
from boxplace.labels.relabel import after_edits
from boxplace.meshes.surfaces import Surface
from boxplace.progress import timed

MAX_BLANK_SHARE = 0.05  # Of a track's key frames in range, with no return: evaluations drop such a box.


class Sensing:
    def __init__(self, timeline: Timeline, habits: Habits) -> None:
        self.timeline, self._habits = timeline, habits
        self._surfaces: dict[str, Surface] = {}  # By edit.
        self._rays: dict[Frame, Rays] = {}  # Of key frames.
        self._admitted: dict[Frame, tuple[list[Painted], CloudChange]] = {}  # The last vehicles to pass there.
        self.sweeps = 0

    @timed("lidar")
    def admit(self, track: Sequence[tuple[Painted, Sequence[Painted]]]) -> None:
        """Each of a new vehicle's paintings, the anchor's first, comes with its frame's others. Raises Declined."""
        slot = track[0][0].edit.slot
        self._surfaces[slot.edit_id] = fitted_surface(track[0][0])
        blank = []
        for painted, others in track:
            edit, frame = painted.edit, painted.edit.frame
            if frame.next_key or not frame.sweep:
                continue
            before, after = (self._lidar(frame, group) for group in (others, [*others, painted]))
            self._spare_last_returns(painted, others, before, after)
            if _is_scored(frame, edit.box):
                blank.append(slot.edit_id not in after.owners)
                if blank[-1] and (edit.is_anchor or painted.visible_share > 0.5):
                    raise Declined("no lidar ray would reach it")
            self._admitted[frame] = [*others, painted], after
        if not slot.target and sum(blank) > MAX_BLANK_SHARE * len(blank):
            raise Declined("the lidar would too often miss it")

    def clouds(self, frame: Frame, paintings: Sequence[Painted]) -> list[Cloud]:
        """All of the frame's, changed or not."""
        if not paintings:
            return list(frame.clouds)
        ego_m_s = self.timeline.ego_velocity_m_s(frame)
        vehicles = [(p.edit, p.visible_share if p.patches else 1.0) for p in paintings]
        clouds = [radar.changed(radar_change(radar, vehicles, ego_m_s, self._habits)) for radar in frame.radars]
        if frame.sweep:
            with timed("lidar"):
                clouds.insert(0, frame.sweep.changed(self._lidar(frame, paintings)))
            self._rays.pop(frame, None)
            self._admitted.pop(frame, None)
            self.sweeps += 1
        return clouds

    def _lidar(self, frame: Frame, paintings: Sequence[Painted]) -> CloudChange:
        if not (paintings and frame.sweep):
            return CloudChange()
        if frame in self._admitted and self._admitted[frame][0] == list(paintings):
            return self._admitted[frame][1]
        if frame not in self._rays:
            self._rays[frame] = Rays(frame.sweep, [annotation.box for annotation in frame.annotations])
        vehicles = [(painted, self._surfaces[painted.edit.slot.edit_id]) for painted in paintings]
        return lidar_change(self._rays[frame], vehicles, self._habits)

    def _spare_last_returns(
        self, painted: Painted, others: Sequence[Painted], before: CloudChange, after: CloudChange
    ) -> None:
        """Trainers drop a label without returns, and would learn the object that still shows as background."""
        frame = painted.edit.frame
        emptied = set(before.owners) - set(after.owners)
        if any(other.edit.slot.edit_id in emptied and _is_scored(frame, other.edit.box) for other in others):
            raise Declined("would take the last lidar return from another new vehicle")
        rays = self._rays[frame]
        lost_m = rays.cloud.world_m(rays.source[np.setdiff1d(after.removed, before.removed)])
        left_m = rays.cloud.world_m(np.delete(rays.source, after.removed, 0))
        for annotation in frame.annotations:
            if not (
                annotation.lidar_points
                and _is_scored(frame, annotation.box)
                and len(annotation.box.rows_inside(lost_m))
            ):
                continue
            # Along a track, a thing may well vanish behind the vehicle for a while, from the cameras too.
            seen = annotation if painted.edit.is_anchor else after_edits(annotation, frame, [*others, painted])
            if seen.visibility != 1 and not len(annotation.box.rows_inside(left_m)):
                raise Declined("would take the last lidar return from a visible object")


def _is_scored(frame: Frame, box: Box) -> bool:
    return bool(np.linalg.norm((box.centre_m - frame.world_from_ego.translation_m)[:2]) <= SCORED_RANGE_M)
