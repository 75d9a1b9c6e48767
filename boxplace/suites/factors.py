"""What each factor makes of one vehicle at one level."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.frames import Frame
from boxplace.edits.types import Declined, Edit, Slot, Spot
from boxplace.geometry.poses import Pose
from boxplace.meshes.standins import likely_silhouette
from boxplace.planning.planner import Planner
from boxplace.suites.spec import LANE_WIDTH_M

OCCLUDER = "-occluder"  # After its group's name.
_OCCLUDER_AHEAD_M = 4.5  # From the case's nearest possible corner to the occluder's centre.
_SLIDES_M = np.arange(0, 9, 0.05)


@dataclass(frozen=True)
class Draft:
    """A group's vehicle at a drawn spot, facing along the road."""

    planner: Planner
    slot: Slot
    spot: Spot
    side: int  # 1 for left and -1 for right, where a factor has the choice.

    def at(self, **changes: Any) -> Slot:
        return replace(self.slot, spot=replace(self.spot, **changes))

    def stood(self, slot: Slot) -> Edit:
        """Raises Declined."""
        return self.planner.propose(slot, slot.spot or self.spot, np.random.default_rng(0))


def _heading(draft: Draft, yaw_deg: float) -> list[Slot]:
    return [draft.at(yaw_deg=yaw_deg)]


def _range(draft: Draft, range_m: float) -> list[Slot]:
    scale = range_m / math.hypot(draft.spot.x_m, draft.spot.y_m)
    return [draft.at(x_m=draft.spot.x_m * scale, y_m=draft.spot.y_m * scale)]


def _class(draft: Draft, name: str) -> list[Slot]:
    return [replace(draft.at(), vehicle_class=name)]


def _direction(draft: Draft, way: str) -> list[Slot]:
    spot, ego = draft.spot, draft.planner.sites[draft.spot.sample].frame.world_from_ego
    pose = ego @ Pose.from_yaw(math.radians(spot.yaw_deg), [spot.x_m, spot.y_m, 0])
    if not draft.planner.traffics[spot.sample].flows(pose.translation_m[:2], pose.yaw_rad):
        raise Declined("in no lane whose direction is known")
    return [draft.at(yaw_deg=draft.spot.yaw_deg + 180 * (way == "against"))]


def _cut_in(draft: Draft, over_m: float) -> list[Slot]:
    clip = draft.planner.clip(draft.spot.sample, draft.slot.history)
    way_m = (draft.slot.speed_m_s or 0) * (clip[-1].time_s - clip[0].time_s)
    if way_m <= over_m:
        raise Declined("it is too slow to come over in time")
    on_path = _on_ego_path(draft.planner.frames, clip[-1], math.hypot(draft.spot.x_m, draft.spot.y_m))
    x_m, y_m, _ = on_path.apply(np.array([0, draft.side * (LANE_WIDTH_M - over_m), 0])).tolist()
    return [draft.at(x_m=x_m, y_m=y_m, yaw_deg=math.degrees(on_path.yaw_rad - draft.side * math.asin(over_m / way_m)))]


def _on_ego_path(frames: list[Frame], now: Frame, range_m: float) -> Pose:
    """In its present frame: the ego vehicle once it is so far from here. After the scene's end it goes straight on."""
    poses = (now.world_from_ego.inverse() @ frame.world_from_ego for frame in frames[frames.index(now) :])
    last = [*takewhile(lambda pose: np.hypot(*pose.translation_m[:2]) <= range_m, poses)][-1]
    return last @ Pose.from_yaw(0, [range_m - np.hypot(*last.translation_m[:2]), 0, 0])


def _occlusion(draft: Draft, hidden_percent: float) -> list[Slot]:
    """The case stays as it is. A car before it slides across the line of sight until it hides that much."""
    case, name = draft.stood(draft.at()), draft.slot.edit_id + OCCLUDER
    camera = max(case.views, key=lambda view: view.outline.area).camera
    sight = (case.box.centre_m - camera.position_m) * [1, 1, 0]
    sight /= np.linalg.norm(sight)
    across = draft.side * np.cross([0, 0, 1], sight)

    def occluder(at_m: Floats) -> Slot:
        x_m, y_m, _ = case.frame.world_from_ego.inverse().apply(at_m).tolist()
        return replace(draft.at(x_m=x_m, y_m=y_m), edit_id=name, twin=f"{draft.slot.twin}/{name}", vehicle_class="car")

    box = draft.stood(occluder(case.box.centre_m - sight * (case.box.size_lwh_m[0] / 2 + _OCCLUDER_AHEAD_M))).box
    own = likely_silhouette(draft.slot.vehicle_class, case.box, camera)
    hidden = [(own & likely_silhouette("car", box.moved(across * way_m), camera)).area for way_m in _SLIDES_M]
    best = np.abs(100 * np.array(hidden) / own.area - hidden_percent).argmin()
    return [draft.at(), occluder(box.centre_m + across * _SLIDES_M[best])]


# Each gives the case's slot, and then those of its props. It raises Declined where the spot will not do.
FACTORS: dict[str, Callable[[Draft, Any], list[Slot]]] = {
    "heading": _heading,
    "range": _range,
    "occlusion": _occlusion,
    "direction": _direction,
    "cut-in": _cut_in,
    "class": _class,
}
