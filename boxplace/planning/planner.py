"""Draws edits for one scene's slots."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Declined, Edit, Slot, Spot
from boxplace.planning.site import Site, clear_px
from boxplace.planning.sizes import Fleet
from boxplace.planning.traffic import Traffic
from boxplace.settings import AugmentSettings

TWO_WHEELERS = ("motorcycle", "bicycle")
_MIN_SWEEP_SHARE = 0.6


class Planner:
    def __init__(self, dataset: Dataset, scene: SceneEntry, fleet: Fleet, settings: AugmentSettings) -> None:
        frames, road = dataset.frames(scene), dataset.road(scene)
        self.scene, self.fleet, self.settings = scene, fleet, settings
        self.sites = {frame.token: Site(frame, road) for frame in frames}
        self.traffic = Traffic(road, frames, scene.location)
        self.placed: dict[str, list[Edit]] = defaultdict(list)  # By sample.
        self.bad_frames: dict[str, str] = {}  # By sample: why it is skipped.

    def screen(self, slots: Sequence[Slot]) -> None:
        """Finds the frames that these slots could use, but that are unreadable or have no road."""
        spans_m = [slot.range_m for slot in slots if slot.range_m]
        range_m = (min(low for low, _ in spans_m), max(high for _, high in spans_m)) if spans_m else None
        sweeps = [site.frame.sweep for site in self.sites.values() if site.frame.sweep]
        usual_bytes = float(np.median([sweep.size_bytes for sweep in sweeps] or [0]))
        for token in self.sites if range_m else dict.fromkeys(slot.spot.sample for slot in slots if slot.spot):
            site = self.sites[token]
            if site.frame.fault:
                self.bad_frames[token] = site.frame.fault
            elif site.frame.sweep is None:
                self.bad_frames[token] = f"{self.scene.name}, sample {token}: has no lidar key frame"
            elif site.frame.sweep.size_bytes < _MIN_SWEEP_SHARE * usual_bytes:
                self.bad_frames[token] = f"{site.frame.sweep.path}: lidar sweep is cut off"
            elif range_m and not len(site.free_road_m(range_m)):
                cause = f"no free road from {range_m[0]:g} to {range_m[1]:g} m on the map of {self.scene.location}"
                self.bad_frames[token] = f"{site.frame.sweep.path} ({self.scene.name}, sample {token}): {cause}"

    def draw_spot(self, slot: Slot, rng: np.random.Generator) -> Spot:
        if slot.spot:
            if slot.spot.sample in self.bad_frames:
                raise Declined("its frame is skipped")
            return slot.spot
        usable = [token for token in self.sites if token not in self.bad_frames]
        roomy = [token for token in usable if len(self.placed[token]) < self.settings.max_per_frame]
        if not roomy or not slot.range_m:
            raise Declined("every frame is full" if usable else "every frame is skipped")
        site = self.sites[roomy[rng.integers(len(roomy))]]
        x_m, y_m = site.draw_position_m(slot.range_m, rng)
        ego, yaw_deg = site.frame.world_from_ego, slot.yaw_deg
        if yaw_deg is None:
            yaw_deg = math.degrees(self.traffic.yaw_rad(ego.apply(np.array([x_m, y_m, 0]))[:2]) - ego.yaw_rad)
        return Spot(site.frame.token, x_m, y_m, yaw_deg)

    def propose(self, slot: Slot, spot: Spot, rng: np.random.Generator) -> Edit:
        """An edit that keeps the placement rules, or Declined."""
        site, specimen = self.sites[spot.sample], self.fleet.draw(slot, rng)
        size_lwh_m = np.array(
            [given or drawn for given, drawn in zip(slot.size_lwh_m, specimen.size_lwh_m, strict=True)]
        )
        neighbours = self.placed[spot.sample]
        box = site.stand(spot, size_lwh_m, [other.box for other in neighbours])
        # A vehicle of one frame has no velocity, so it is never called moving.
        state = "stopped" if self.traffic.flows(box.centre_m[:2], box.yaw_rad) else "parked"
        attribute = "cycle.without_rider" if slot.vehicle_class in TWO_WHEELERS else f"vehicle.{state}"
        edit = Edit(slot, site.frame, specimen.category, box, attribute, site.views(box), int(rng.integers(2**62)))
        everyone = [*neighbours, edit]
        if _clear_share(edit, everyone) < self.settings.min_visible_share:
            raise Declined("mostly hidden")
        if any(_clear_share(other, everyone) < self.settings.min_visible_share for other in neighbours):
            raise Declined("would hide another new vehicle")
        if site.buries_a_label(edit, everyone):
            raise Declined("would hide a labelled object")
        return edit


def _clear_share(edit: Edit, everyone: Sequence[Edit]) -> float:
    return clear_px(edit.box, edit.views, everyone) / float(sum(view.outline.area for view in edit.views))
