"""Cuts one scene's donors. The segmenter is spent only on views that add a vehicle or an angle."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
from PIL import Image

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.bank.donors import SCHEMA, angles_rad, px_per_m
from boxplace.bank.screening import agreed, screen
from boxplace.blending.blend import spread_colours
from boxplace.blending.ground_samples import ground_view
from boxplace.blending.light import Light, Optics
from boxplace.blending.sun import Daylight
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.ground import Ground
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Declined
from boxplace.edits.views import View, returns_in_front
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window, dilated, largest_part
from boxplace.meshes.standins import likely_silhouette
from boxplace.models.card import own_digest
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.scene_cache import Prepare, ScenePart, cached_rows
from boxplace.settings import TWO_WHEELERS
from boxplace.splitting.completing import whole_vehicles

BANK_FORMAT = 2
MIN_PX_PER_M = 22.0
MIN_HEIGHT_PX = 48  # Twice that for a two-wheeler, whose parts are thin.
MIN_CLEAR_SHARE = 0.9  # Of the likely silhouette, by the nearer boxes' outlines. Their masks decide the rest.
MIN_COMPLETED_SHARE, COMPLETED = 0.6, "/completed"
MAX_RETURNS_IN_FRONT = 2
SAME_AZIMUTH_RAD, SAME_ELEVATION_RAD = math.radians(5), math.radians(2)
TRIES_PER_ANGLE = 3
MAX_LEAN = 0.1
MIN_HIGHLIGHT = 70
MAX_NEIGHBOUR_SHARE = 0.015


@dataclass(frozen=True, eq=False)
class _Candidate:
    frame: Frame
    number: int
    view: View
    completer: Path | None  # For one that is partly hidden.

    @property
    def annotation(self) -> Annotation:
        return self.frame.annotations[self.number]

    def same_angle(self, other: _Candidate) -> bool:
        mine, theirs = (np.array(angles_rad(c.annotation.box.local(c.view.camera.position_m))) for c in (self, other))
        return bool(
            abs(abs(mine[0]) - abs(theirs[0])) < SAME_AZIMUTH_RAD and abs(mine[1] - theirs[1]) < SAME_ELEVATION_RAD
        )


def cut_donors(
    dataset: Dataset,
    scene: SceneEntry,
    advance: Callable[[int], None] = lambda _: None,
    layer_model: Path | None = None,
) -> ScenePart:
    """A layer model completes partly hidden vehicles, at angles from which they are never seen whole."""
    folder = f"bank-{BANK_FORMAT}" + (f"-{own_digest(layer_model)}" if layer_model else "")
    return cached_rows(folder, SCHEMA, dataset, scene, partial(_rows, scene, layer_model), advance)


def donor_files(
    dataset: Dataset, edited: Sequence[SceneEntry], bank_scenes: int, prepare: Prepare, layer_model: Path | None = None
) -> tuple[Path, ...]:
    scenes = dataset.catalogue.donors_for(edited, bank_scenes)
    return tuple(prepare(partial(cut_donors, layer_model=layer_model), dataset, scenes, "donors"))


def _rows(scene: SceneEntry, layer_model: Path | None, frames: list[Frame]) -> Iterator[list[dict[str, Any]]]:
    """One list per frame's worth of work."""
    by_instance = defaultdict(list)
    for candidate in (candidate for frame in frames for candidate in _candidates(frame, layer_model)):
        by_instance[candidate.annotation.instance].append(candidate)
    groups, daylight = list(by_instance.values()), Daylight(frames, scene.location)
    for part in range(len(frames)):
        yield [
            row | {"scene": scene.number}
            for group in groups[part :: len(frames)]
            for row in _best_views(group, daylight)
        ]


def _best_views(candidates: list[_Candidate], daylight: Daylight) -> Iterator[dict[str, Any]]:
    kept: list[_Candidate] = []
    failed: list[_Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (bool(c.completer), -px_per_m(c.view.camera, c.annotation.box))):
        if any(map(candidate.same_angle, kept)) or sum(map(candidate.same_angle, failed)) >= TRIES_PER_ANGLE:
            continue
        try:
            yield _cut(candidate, daylight)
            kept.append(candidate)
        except Declined:
            failed.append(candidate)


def _candidates(frame: Frame, layer_model: Path | None) -> Iterator[_Candidate]:
    for picture in frame.pictures:
        camera, sightlines = picture.camera, PictureMasks(frame, picture).sightlines
        for number, annotation in enumerate(frame.annotations):
            if not annotation.vehicle_class or annotation.visibility in (1, 2) or annotation.lidar_points == 0:
                continue
            if annotation.is_synthetic:
                continue
            if annotation.vehicle_class in TWO_WHEELERS and not annotation.attribute:  # Is there a rider?
                continue
            box = annotation.box
            if not (view := sightlines.view(box)) or px_per_m(camera, box) < MIN_PX_PER_M:
                continue
            expected = likely_silhouette(annotation.vehicle_class, box, camera)
            window = Window.around(expected, round(0.15 * px_per_m(camera, box)))
            if (window & camera.window) != window or Window.around(expected).height < MIN_HEIGHT_PX * (
                1 + (annotation.vehicle_class in TWO_WHEELERS)
            ):
                continue
            clear_share = (expected & view.clear).area / expected.area
            is_whole = clear_share >= MIN_CLEAR_SHARE and annotation.visibility != 3
            if not is_whole and not (layer_model and view.occluders and clear_share >= MIN_COMPLETED_SHARE):
                continue
            if len(returns_in_front(frame.loose_points_m, box.grown(-0.1), camera)) <= MAX_RETURNS_IN_FRONT:
                yield _Candidate(frame, number, view, None if is_whole else layer_model)


def _cut(candidate: _Candidate, daylight: Daylight) -> dict[str, Any]:
    frame, annotation, view = candidate.frame, candidate.annotation, candidate.view
    picture, camera = frame.picture(view.channel), view.camera
    masks, stance, scale = (
        PictureMasks(frame, picture),
        _stance(frame, annotation.box),
        px_per_m(camera, annotation.box),
    )
    window = Window.around(view.outline, round(0.6 * scale)) & camera.window
    if candidate.completer:
        crop, mask, shift_px = _completed(masks, candidate, candidate.completer, stance, window, scale)
    else:
        crop, (mask, shift_px) = window.cut(masks.pixels), _mask(masks, candidate, stance, window, scale)
    # The outermost pixels are part background.
    pure = cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8), iterations=1 + round(scale / 100)) > 0
    if pure.any() and np.percentile(crop[pure].max(1), 97) < MIN_HIGHLIGHT and not daylight.is_night(frame):
        raise Declined("too dark to make out")
    rgba = np.dstack([spread_colours(crop, pure).round().astype(np.uint8), mask.astype(np.uint8) * 255])
    Image.fromarray(rgba).save(png := io.BytesIO(), "PNG", compress_level=3)
    intrinsic = camera.cropped(window).intrinsic
    intrinsic[:2, 2] += shift_px
    vehicle_from_camera = stance.world_from_box.inverse() @ camera.world_from_camera
    light, sun = Light.around(stance, ground_view(frame, view.channel)), daylight.sun(frame)
    return {
        **{name: getattr(annotation, name) for name in ("instance", "vehicle_class", "category", "attribute")},
        **vars(Optics.of(crop)),
        "name": f"{annotation.token}/{view.channel}" + COMPLETED * bool(candidate.completer),
        "size_lwh_m": annotation.box.size_lwh_m,
        "camera_m": vehicle_from_camera.translation_m,
        "camera_wxyz": vehicle_from_camera.wxyz,
        "intrinsic": intrinsic.ravel(),
        "px_per_m": scale,
        "road": light.road,
        "tint": light.tint,
        # A black car can be darker than all around it, and must not be crushed further.
        "black": min(light.black, float(np.percentile(crop[mask].mean(1), 2))),
        "sun_azimuth_rad": float(angles_rad(sun.towards @ stance.world_from_box.rotation)[0]) if sun else math.nan,
        "night": daylight.is_night(frame),
        "png": png.getvalue(),
    }


def _mask(masks: PictureMasks, candidate: _Candidate, stance: Box, window: Window, scale: float) -> tuple[Mask, Floats]:
    """As `screen` gives it."""
    annotation, view = candidate.annotation, candidate.view
    expected = likely_silhouette(annotation.vehicle_class, stance, view.camera)
    if masks.are_exact:
        mask, shift_px = masks.mask(candidate.number, window), np.zeros(2)
        if not mask.any() or (largest_part(mask) != mask).sum() > MAX_NEIGHBOUR_SHARE * mask.sum():
            raise Declined("in pieces")
    else:
        mask = agreed(*(masks.logits(candidate.number, window, mirrored) for mirrored in (False, True)))
        mask, shift_px = screen(mask, window.fill(expected), window.fill(view.outline), annotation.vehicle_class, scale)
    _check_rim(masks, candidate, mask, expected, window, scale)
    if (masks.in_front(view, window) & (cv2.dilate(mask.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0)).any():
        raise Declined("touches what is in front")
    return mask, shift_px


def _completed(
    masks: PictureMasks, candidate: _Candidate, model: Path, stance: Box, window: Window, scale: float
) -> tuple[Pixels, Mask, Floats]:
    annotation, view = candidate.annotation, candidate.view
    nearer = [candidate.frame.annotations[number] for number in view.occluders]
    if not all(other.vehicle_class for other in nearer):
        raise Declined("the layer model knows only vehicles")
    if (
        layer := whole_vehicles(model, masks.pixels, view.camera, [annotation, *nearer], window).get(annotation)
    ) is None:
        raise Declined("the layer model does not find it")
    covered = dilated(masks.in_front(view, window), 2)
    mask = np.where(covered, layer[..., 3] > 0, masks.mask(candidate.number, window))
    expected = likely_silhouette(annotation.vehicle_class, stance, view.camera)
    mask, shift_px = screen(mask, window.fill(expected), window.fill(view.outline), annotation.vehicle_class, scale)
    _check_rim(masks, candidate, mask & ~covered, expected, window, scale)
    crop = np.where((covered & (layer[..., 3] > 0))[..., None], layer[..., :3], window.cut(masks.pixels))
    return crop, mask, shift_px * (not masks.are_exact)


def _check_rim(
    masks: PictureMasks, candidate: _Candidate, mask: Mask, expected: shapely.Polygon, window: Window, scale: float
) -> None:
    if not masks.are_exact:
        others = (a for a in candidate.frame.annotations if a is not candidate.annotation and a.vehicle_class)
        beside = window.fill(*(candidate.view.camera.outline(other.box) for other in others))
        if (mask & beside & ~window.fill(expected.buffer(0.08 * scale))).sum() > MAX_NEIGHBOUR_SHARE * mask.sum():
            raise Declined("takes in a neighbour")
    if mask[[0, -1]].any() or mask[:, [0, -1]].any():
        raise Declined("cut by the picture's edge")


def _stance(frame: Frame, box: Box) -> Box:
    patch = Ground(frame).at(box.centre_m[:2])
    return box.leaning(patch.slope) if patch and math.hypot(*patch.slope) < MAX_LEAN else box
