"""Draws edits for one scene's slots."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.datasets.inferred_road import infer_road
from boxplace.edits.types import Declined, Edit, Slot, Spot
from boxplace.edits.views import is_behind
from boxplace.meshes.standins import likely_silhouette
from boxplace.planning.site import Site
from boxplace.planning.sizes import Fleet
from boxplace.planning.traffic import Traffic
from boxplace.settings import TWO_WHEELERS, AugmentSettings

_MIN_SWEEP_SHARE = 0.6
_COVERED_SHARE = 0.75
_SEAM_PX = 200


class Planner:
    def __init__(self, dataset: Dataset, scene: SceneEntry, fleet: Fleet, settings: AugmentSettings) -> None:
        self.frames, self.scene, self.fleet, self.settings = dataset.frames(scene), scene, fleet, settings
        self._road, self._needs_lidar = dataset.road(scene), dataset.catalogue.format != "kitti"
        self._traffic = Traffic(self._road, self.frames, scene.location) if self._road else None
        self.sites: dict[str, Site] = {}  # By sample, once screened.
        self._traffics: dict[str, Traffic] = {}
        self.placed: dict[str, list[Edit]] = defaultdict(list)  # By sample.
        self.bad_frames: dict[str, str] = {}  # By sample: why it is skipped.

    def screen(self, slots: Sequence[Slot]) -> None:
        """Finds the frames that these slots could use, but that are unreadable or have no road."""
        spans_m = [slot.range_m for slot in slots if slot.range_m]
        range_m = (min(low for low, _ in spans_m), max(high for _, high in spans_m)) if spans_m else None
        wanted = {slot.spot.sample for slot in slots if slot.spot}
        usual_bytes = float(np.median([frame.sweep.size_bytes for frame in self.frames if frame.sweep] or [0]))
        for frame in self.frames:
            if not range_m and frame.token not in wanted:
                continue
            if fault := frame.fault or self._lidar_fault(frame, usual_bytes):
                self.bad_frames[frame.token] = fault
                continue
            site = Site(frame, self._road or infer_road(frame))
            if range_m and not len(site.free_road.cells_m(range_m)):
                file = frame.sweep.path if frame.sweep else frame.pictures[0].path
                cause = f"no free road from {range_m[0]:g} to {range_m[1]:g} m"
                self.bad_frames[frame.token] = f"{file} ({self.scene.name}, sample {frame.token}): {cause}"
                continue
            self.sites[frame.token] = site
            self._traffics[frame.token] = self._traffic or Traffic(site.road, [frame], self.scene.location)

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
            if slot.spot.sample in self.bad_frames:
                raise Declined("its frame is skipped")
            return slot.spot
        roomy = [token for token in self.sites if len(self.placed[token]) < self.settings.max_per_frame]
        if not roomy or not slot.range_m:
            raise Declined("every frame is full" if self.sites else "every frame is skipped")
        site = self.sites[roomy[rng.integers(len(roomy))]]
        cover = [*site.boxes, *(edit.box for edit in self.placed[site.frame.token])]
        x_m, y_m = site.free_road.draw_m(slot.range_m, rng, cover if slot.wants_cover else (), slot.wants_seam)
        ego, yaw_deg = site.frame.world_from_ego, slot.yaw_deg
        if yaw_deg is None:
            yaw_deg = math.degrees(
                self._traffics[site.frame.token].yaw_rad(ego.apply(np.array([x_m, y_m, 0]))[:2]) - ego.yaw_rad
            )
        return Spot(site.frame.token, x_m, y_m, yaw_deg)

    def propose(self, slot: Slot, spot: Spot, rng: np.random.Generator) -> Edit:
        """An edit of a drawn size, for a generator to cast. Raises Declined."""
        specimen = self.fleet.draw(slot, rng)
        size_lwh_m = np.array(
            [given or drawn for given, drawn in zip(slot.size_lwh_m, specimen.size_lwh_m, strict=True)]
        )
        return self._stand(slot, spot, size_lwh_m, specimen.category, int(rng.integers(2**62)))

    def refit(self, edit: Edit, spot: Spot, size_lwh_m: Floats, turn_rad: float) -> Edit:
        turned = replace(spot, yaw_deg=spot.yaw_deg + math.degrees(turn_rad))
        return self._stand(edit.slot, turned, size_lwh_m, edit.category, edit.seed)

    def _stand(self, slot: Slot, spot: Spot, size_lwh_m: Floats, category: str, seed: int) -> Edit:
        site = self.sites[spot.sample]
        box, stance = site.stand(spot, size_lwh_m, [other.box for other in self.placed[spot.sample]])
        # A vehicle of one frame has no velocity, so it is never called moving.
        state = "stopped" if self._traffics[spot.sample].flows(box.centre_m[:2], box.yaw_rad) else "parked"
        attribute = "cycle.without_rider" if slot.vehicle_class in TWO_WHEELERS else f"vehicle.{state}"
        return Edit(slot, site.frame, category, box, stance, attribute, site.views(box), seed)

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
        if any(_clear_share(other, everyone) < self.settings.min_visible_share for other in neighbours):
            raise Declined("would hide another new vehicle")
        if site.buries_a_label(edit, everyone):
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
        shown_px += (
            (own - shapely.union_all([likely_silhouette(name, box, view.camera) for name, box in nearer])).area
            if nearer
            else own.area
        )
    return shown_px / max(whole_px, 1)
