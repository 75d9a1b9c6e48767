"""What each factor makes of one vehicle at one level."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxplace.arrays import Floats
from boxplace.edits.types import Declined, Edit, Slot, Spot
from boxplace.meshes.standins import likely_silhouette
from boxplace.planning.planner import Planner
from boxplace.suites.spec import LANE_WIDTH_M

OCCLUDER = "-occluder"  # After its group's name.
_MAX_BEND_DEG = 8.0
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

    def flows(self, x_m: float, y_m: float, yaw_deg: float, within_deg: float = 30) -> bool:
        """Whether a lane there runs that way, all in the ego frame."""
        ego = self.planner.sites[self.spot.sample].frame.world_from_ego
        xy_m, yaw_rad = ego.apply(np.array([x_m, y_m, 0]))[:2], ego.yaw_rad + math.radians(yaw_deg)
        return self.planner.traffics[self.spot.sample].flows(xy_m, yaw_rad, within_deg)


def _heading(draft: Draft, yaw_deg: float) -> list[Slot]:
    return [draft.at(yaw_deg=yaw_deg)]


def _range(draft: Draft, range_m: float) -> list[Slot]:
    scale = range_m / math.hypot(draft.spot.x_m, draft.spot.y_m)
    return [draft.at(x_m=draft.spot.x_m * scale, y_m=draft.spot.y_m * scale)]


def _class(draft: Draft, name: str) -> list[Slot]:
    return [replace(draft.at(), vehicle_class=name)]


def _direction(draft: Draft, way: str) -> list[Slot]:
    if not draft.flows(draft.spot.x_m, draft.spot.y_m, draft.spot.yaw_deg):
        raise Declined("in no lane whose direction is known")
    return [draft.at(yaw_deg=draft.spot.yaw_deg + 180 * (way == "against"))]


def _cut_in(draft: Draft, over_m: float) -> list[Slot]:
    ahead_m, clip = (
        math.hypot(draft.spot.x_m, draft.spot.y_m),
        draft.planner.clip(draft.spot.sample, draft.slot.history),
    )
    if not draft.flows(ahead_m, 0, 0, _MAX_BEND_DEG):
        raise Declined("the ego vehicle's lane does not run straight ahead")
    way_m = (draft.slot.speed_m_s or 0) * (clip[-1].time_s - clip[0].time_s)
    if way_m <= over_m:
        raise Declined("it is too slow to come over in time")
    yaw_deg = -draft.side * math.degrees(math.asin(over_m / way_m))
    return [draft.at(x_m=ahead_m, y_m=draft.side * (LANE_WIDTH_M - over_m), yaw_deg=yaw_deg)]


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
