"""What a detector did with each case of a suite, and with the real objects around it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from pydantic import BaseModel

from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.index import Dataset
from boxplace.edits.views import in_front, shape_of
from boxplace.errors import BoxplaceError, suggest
from boxplace.export.source import source_of, variant_shards
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import wrap_rad
from boxplace.progress import log
from boxplace.scoring.results import CLASS_RANGES_M, MATCH_DISTANCE_M, Detection, detection_class, match, read_results
from boxplace.settings import TWO_WHEELERS, VEHICLE_CLASSES
from boxplace.store.store import Store
from boxplace.store.tables import annotations_of
from boxplace.suites.manifest import CONTROL, STORE, Case, Manifest, read_manifest

NEARBY_M = 4.0  # The devkit's widest match.
HIDDEN_SHARE = 0.1  # Of a real object's pixels or lidar returns.


class Outcome(Case):
    range_m: float
    view_deg: float  # Its heading less its bearing: 0 shows its back, and 180 or -180 its front.
    score: float | None  # Of the detection that took it, whatever the threshold.
    heading_error_deg: float | None  # None if it was missed.
    miss: str  # Why, or empty.


class Lost(BaseModel):
    """A real object that the detector finds in the control, but not in a variant."""

    variant: str
    sample: str
    token: str
    detection_class: str
    covered_share: float  # Of its pixels, by new vehicles.
    lost_returns_share: float
    is_hidden: bool


@dataclass(frozen=True)
class Suite:
    manifest: Manifest
    store: Store
    source: Dataset

    @classmethod
    def open(cls, folder: Path, dataroot: Path | None = None) -> Suite:
        manifest, store = read_manifest(folder), Store(folder / STORE)
        return cls(manifest, store, source_of(store, dataroot))


class Judge:
    """Only the frames of the cases count, so the history frames' results may be left out."""

    def __init__(self, suite: Suite, folder: Path, threshold: float | None = None) -> None:
        self._suite, manifest = suite, suite.manifest
        known, wanted = {s for own in manifest.samples.values() for s in own}, {case.sample for case in manifest.cases}
        files = _files(folder, [CONTROL, *manifest.levels])
        results = {variant: read_results(path, known, wanted) for variant, path in files.items()}
        if same := [name for name in manifest.levels if results[name] == results[CONTROL]]:
            log.warning(
                f"{folder}: {', '.join(same)}: the same boxes as the control; did the detector read each variant?"
            )
        scenes = (scene for scene in suite.source.catalogue.scenes if scene.name in manifest.samples)
        self._frames = {f.token: f for scene in scenes for f in suite.source.frames(scene) if f.token in wanted}
        self.detections = {
            variant: {
                s: [d for d in own[s] if _counts(f, d.detection_name, d.translation)] for s, f in self._frames.items()
            }
            for variant, own in results.items()
        }
        self._real = {sample: _scored_labels(frame) for sample, frame in self._frames.items()}
        self._control = {s: _matched(labels, self.detections[CONTROL][s]) for s, labels in self._real.items()}
        self.threshold = self._best_threshold(files[CONTROL]) if threshold is None else threshold
        if threshold is not None and not any(
            self._holds(d) for own in results.values() for ds in own.values() for d in ds
        ):
            raise BoxplaceError(f"{folder}: no detection reaches the threshold {threshold:g}")
        self.outcomes: list[Outcome] = []
        self.lost: list[Lost] = []
        self._cases: dict[tuple[str, str], list[Case]] = defaultdict(list)
        for case in manifest.cases:
            self._cases[case.variant, case.sample].append(case)
        self.gained = 0  # Real objects that only a variant's results have: a measure of the detector's noise.
        self.found_in_control = sum(self._holds(hit) for hits in self._control.values() for hit in hits.values())
        for variant in manifest.levels:
            for frame, labels in self._edited(variant):
                self._judge(variant, frame, labels)

    def _holds(self, hit: Detection | None) -> bool:
        return hit is not None and hit.detection_score >= self.threshold

    def _best_threshold(self, control: Path) -> float:
        """The best F1 on the control's vehicles, halfway to the next score down so that no tie decides."""
        hits = [hit for own in self._control.values() for hit in own.values() if hit]
        true, offered = (
            np.sort([d.detection_score for d in group if d.detection_name in VEHICLE_CLASSES])
            for group in (hits, (d for own in self.detections[CONTROL].values() for d in own))
        )
        if not len(true):
            raise BoxplaceError(
                f"{control}: matches no real vehicle, so no threshold can be fixed; "
                "check that its boxes are in the global frame, or give --threshold"
            )
        vehicles = sum(bool(label.vehicle_class) for labels in self._real.values() for label in labels)
        f1 = (len(true) - np.searchsorted(true, true)) / (len(offered) - np.searchsorted(offered, true) + vehicles)
        lowest = true[f1.argmax()]
        below = offered[offered < lowest]
        return float((lowest + below[-1]) / 2 if len(below) else min(lowest, 0))

    def _edited(self, variant: str) -> Iterator[tuple[Frame, tuple[Annotation, ...]]]:
        store = self._suite.store
        table = pd.concat(store.table(key, "annotations") for key in variant_shards(store, variant))
        for sample, rows in table[table["sample"].isin(self._frames)].groupby("sample"):
            yield self._frames[sample], annotations_of(rows, self._frames[sample].annotations)

    def _judge(self, variant: str, frame: Frame, labels: Sequence[Annotation]) -> None:
        old, now = {label.token for label in frame.annotations}, {label.token: label for label in labels}
        new, detections = [label for label in labels if label.token not in old], self.detections[variant][frame.token]
        hits = _matched([*self._real[frame.token], *new], detections)
        for case in self._cases[variant, frame.token]:
            self.outcomes.append(self._outcome(case, now[case.token].box, hits[case.token], detections))
        for label in self._real[frame.token]:
            was_found, is_found = self._holds(self._control[frame.token][label.token]), self._holds(hits[label.token])
            self.gained += is_found and not was_found
            if was_found and not is_found:
                self.lost.append(lost_object(variant, frame, label, now[label.token], new))

    def _outcome(self, case: Case, box: Box, hit: Detection | None, detections: Sequence[Detection]) -> Outcome:
        is_found = self._holds(hit)
        return Outcome(
            **dict(case),
            range_m=round(math.hypot(case.x_m, case.y_m), 3),
            view_deg=math.degrees(wrap_rad(math.radians(case.yaw_deg) - math.atan2(case.y_m, case.x_m))),
            score=hit.detection_score if hit else None,
            heading_error_deg=math.degrees(abs(wrap_rad(hit.box.yaw_rad - box.yaw_rad))) if hit and is_found else None,
            miss="" if is_found else "its score is too low" if hit else self._why_unmatched(case, box, detections),
        )

    def _why_unmatched(self, case: Case, box: Box, detections: Sequence[Detection]) -> str:
        for detection in filter(self._holds, nearby(box, detections)):
            if detection.detection_name == case.vehicle_class:
                return "the nearest box is too far off, or another object's"
            if math.dist(detection.translation[:2], box.centre_m[:2]) < MATCH_DISTANCE_M:
                return f"taken for a {detection.detection_name}"
        return "nothing was detected there"


def nearby(box: Box, detections: Sequence[Detection]) -> list[Detection]:
    """The nearest first."""
    ranked = sorted(((math.dist(d.translation[:2], box.centre_m[:2]), d) for d in detections), key=lambda pair: pair[0])
    return [detection for distance_m, detection in ranked if distance_m < NEARBY_M]


def _files(folder: Path, variants: Sequence[str]) -> dict[str, Path]:
    needed = [f"{variant}.json" for variant in variants]
    if not folder.is_dir():
        raise BoxplaceError(f"{folder}: no such folder; name one with a file per variant: {', '.join(needed)}")
    present = {path.name.lower(): path for path in folder.iterdir()}
    if missing := [name for name in needed if name not in present]:
        strays = [name for name in present if name.endswith(".json") and name not in needed]
        hint = f"; {strays[0]} is no variant's, {suggest(strays[0], missing)}" if strays else ""
        raise BoxplaceError(f"{folder}: lacks {', '.join(missing)}{hint}")
    return {variant: present[name] for variant, name in zip(variants, needed, strict=True)}


def _counts(frame: Frame, name: str, centre_m: Sequence[float]) -> bool:
    """The devkit's filter: within its class's range, and no two-wheeler in a rack."""
    racks = (label.box for label in frame.annotations if label.category == "static_object.bicycle_rack")
    if name in TWO_WHEELERS and any(rack.contains(np.array(centre_m)) for rack in racks):
        return False
    return math.dist(centre_m[:2], frame.world_from_ego.translation_m[:2]) < CLASS_RANGES_M.get(name, 0)


def _scored_labels(frame: Frame) -> list[Annotation]:
    return [
        label
        for label in frame.annotations
        if label.lidar_points + label.radar_points
        and _counts(frame, detection_class(label.category), label.box.centre_m.tolist())
    ]


def _matched(labels: Sequence[Annotation], detections: Sequence[Detection]) -> dict[str, Detection | None]:
    hits = match([(detection_class(label.category), label.box) for label in labels], detections)
    return {label.token: hit for label, hit in zip(labels, hits, strict=True)}


def lost_object(variant: str, frame: Frame, before: Annotation, after: Annotation, new: Sequence[Annotation]) -> Lost:
    whole_px = covered_px = 0.0
    for camera in (picture.camera for picture in frame.pictures):
        own = shape_of(before, camera)
        overlaps = [(label.box, shape_of(label, camera) & own) for label in new]
        whole_px += own.area
        covered_px += shapely.union_all(
            [part for box, part in overlaps if in_front(camera, box, before.box, part)]
        ).area
    covered, lost = (
        covered_px / max(whole_px, 1),
        max(before.lidar_points - after.lidar_points, 0) / max(before.lidar_points, 1),
    )
    return Lost(
        variant=variant,
        sample=frame.token,
        token=before.token,
        detection_class=detection_class(before.category),
        covered_share=covered,
        lost_returns_share=lost,
        is_hidden=max(covered, lost) >= HIDDEN_SHARE,
    )
