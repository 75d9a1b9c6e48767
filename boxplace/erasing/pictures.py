"""Finds a vehicle and its shadow in one picture, and the other views of what they cover."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.bank.donors import px_per_m
from boxplace.blending.shadow import REACH_M, Shadow
from boxplace.blending.sun import Sun
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.edits.types import Patch
from boxplace.edits.views import View, in_front
from boxplace.erasing.backdrop import Backdrop, Surroundings
from boxplace.erasing.filling import SEARCH_PX, Candidate, filled
from boxplace.geometry.cameras import NEAR_PLANE_M, Camera
from boxplace.geometry.windows import Window, dilated
from boxplace.meshes.standins import likely_silhouette, stand_in
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.occluders import hidden_by

_RIM_M, _RIM_PX = 0.1, 3
_SHADED = 0.1  # The share of the light lost.
_FAR_M, _WITHIN_DEG = 80.0, 1.0
_GRID_CELLS = 48
_MIN_NEW_SHARE = 0.05
_MAX_ENLARGEMENT = 2.0


@dataclass(frozen=True, eq=False)
class Cleared:
    patch: Patch
    unsure: Mask  # In the patch's window: what no other view showed.
    px_per_m: float


class PictureEraser:
    def __init__(
        self,
        masks: PictureMasks,
        target: Annotation,
        around: Surroundings,
        sun: Sun | None,
        read: Callable[[Picture], Pixels],
    ) -> None:
        self._masks, self._target, self._around, self._sun, self._read = masks, target, around, sun, read
        self._frame, self._camera = masks.frame, masks.picture.camera

    def erase(self) -> Cleared | None:
        box, camera = self._target.box, self._camera
        reach = camera.outline(box.floor(REACH_M)) | camera.outline(box.grown(0.3, 0, 0.2))
        if reach.area < 1:
            return None
        window, scale = Window.around(reach, 2 * SEARCH_PX) & camera.window, px_per_m(camera, box)
        body, hidden = np.zeros((2, window.height, window.width), bool)
        if view := self._masks.sightlines.view(box):
            hidden, body = (
                window.cut(hidden_by(self._masks, box, view, is_strict=False)),
                self._body(view, window, scale),
            )
        others = window.fill(
            *(self._outline(other, camera) for other in self._frame.annotations if other is not self._target)
        )
        hole = (body | (self._shadow(window) & ~others)) & ~hidden
        if not hole.any():
            return None
        left, top, width, height = cv2.boundingRect(hole.astype(np.uint8))
        tight = Window(window.left + left, window.top + top, width, height).grown(2 * SEARCH_PX) & camera.window
        hole, hidden = tight.cut(hole, window), tight.cut(hidden, window)
        pixels, unsure = filled(tight.cut(self._masks.pixels), hole, hidden, self._candidates(tight, hole, view))
        return Cleared(
            Patch(self._masks.picture.channel, tight, pixels, *np.zeros((2, *hole.shape), bool)), unsure, scale
        )

    def _outline(self, annotation: Annotation, camera: Camera) -> shapely.Polygon:
        outline = camera.outline(annotation.box)
        return (
            outline & likely_silhouette(annotation.vehicle_class, annotation.box, camera) if outline.area else outline
        )

    def _body(self, view: View, window: Window, scale: float) -> Mask:
        """The segmenter may miss a part, and the likely shape a mirror or a load."""
        mask = self._masks.mask(self._frame.annotations.index(self._target), window)
        mask &= window.fill(view.camera.outline(self._target.box.grown(0.3, 0.2, 0.2)))
        return dilated(mask | window.fill(self._outline(self._target, view.camera)), _RIM_M * scale + _RIM_PX)

    def _shadow(self, window: Window) -> Mask:
        box = self._target.box
        shadow = Shadow(stand_in(self._target.vehicle_class, box.grown(0.2, 0, 0.1)), box, self._sun)
        lost = shadow.seen(self._camera, window, np.full((window.height, window.width), 100, np.float32), 100)
        return dilated(lost > _SHADED, _RIM_PX)

    def _candidates(self, window: Window, hole: Mask, view: View | None) -> Iterator[Candidate]:
        box, camera, around = self._target.box, self._camera, self._around
        wide = window.grown(SEARCH_PX)
        step_px = max(max(wide.width, wide.height) / _GRID_CELLS, 1)
        small = camera.cropped(wide, 1 / step_px)
        directions = small.rays(small.window.pixels().reshape(-1, 2))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        backdrop = Backdrop(around, self._frame, box, camera.position_m)
        far_m = max(_FAR_M, 1.5 * float(np.linalg.norm(box.centre_m - camera.position_m)))
        range_m = np.minimum(
            backdrop.standing_m(directions, _WITHIN_DEG)[0], np.minimum(backdrop.ground_m(directions), far_m)
        )
        nearness = cv2.medianBlur((1 / range_m).astype(np.float32).reshape(small.height_px, small.width_px), 5)
        nearness = cv2.resize(nearness, (wide.width, wide.height))
        rays = camera.rays(wide.pixels())
        points_m = rays / (np.linalg.norm(rays, axis=2) * nearness)[..., None] + camera.position_m
        # A labelled object behind must come out as itself, and only a still one is in the same place in other frames.
        behind = [
            other
            for other, outline in zip(self._frame.annotations, self._masks.sightlines.outlines, strict=True)
            if view and in_front(camera, box, other.box, outline & view.outline)
        ]
        still = around.still(around.near(self._frame)[0])
        labelled, moving = (
            wide.fill(*(self._outline(other, camera) for other in behind if other.instance not in spared))
            & wide.cut(hole, window)
            for spared in (set(), still)
        )
        views = [
            (key, around.lift_m(self._frame, key), moving) for key in around.near(self._frame) if key is not self._frame
        ]
        # The ground under a parked vehicle never shows, but roads and walls go on alike beside it.
        along_m, across_m = (box.world_from_box.rotation * (box.size_lwh_m + 1.5)).T[:2]
        views += [
            (self._frame, side * way_m, labelled) for way_m in (along_m, across_m, 2 * across_m) for side in (1, -1)
        ]
        for frame, shift_m, excluded in views:
            spared = {other.instance for other in behind} & still if frame is not self._frame else set()
            if candidate := self._seen_in(frame, points_m + shift_m, wide.cut(hole, window) & ~excluded, spared):
                yield Candidate(candidate.pixels, candidate.valid & ~excluded)

    def _seen_in(self, frame: Frame, points_m: Floats, wanted: Mask, spared: set[str]) -> Candidate | None:
        """Through the frame's camera that faces the points best. Labelled objects spoil it, but for those spared."""
        if not wanted.any():
            return None
        middle_m = np.median(points_m[wanted][::7], 0)
        picture = max(frame.pictures, key=lambda picture: picture.camera.depth_m(middle_m))
        camera = picture.camera
        scales = [c.intrinsic[0, 0] / np.linalg.norm(middle_m - c.position_m) for c in (self._camera, camera)]
        if scales[0] > _MAX_ENLARGEMENT * scales[1]:
            return None
        spoilt = camera.window.fill(*(shape for a in frame.annotations for shape in self._spoils(a, camera, spared)))
        ahead = camera.depth_m(points_m) > NEAR_PLANE_M
        places = np.where(ahead[..., None], camera.project(points_m), -9).clip(-9, 30_000).astype(np.float32)
        valid = cv2.remap((~spoilt).astype(np.uint8), places, None, cv2.INTER_NEAREST) > 0  # type: ignore[call-overload]
        if (valid & wanted).sum() < _MIN_NEW_SHARE * wanted.sum():
            return None
        pixels = cv2.remap(self._read(picture), places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        return Candidate(pixels, valid)

    def _spoils(self, annotation: Annotation, camera: Camera, spared: set[str]) -> list[shapely.Polygon]:
        box = annotation.box
        if annotation.instance in spared or camera.depth_m(box.centre_m) < -box.size_lwh_m[0]:
            return []
        shapes = [camera.outline(box.grown(0.15, 0, 0.1))]
        if annotation.vehicle_class:
            floor = box.floor(0.7)
            drift_m = (
                -self._sun.towards * [1, 1, 0] / self._sun.towards[2] * box.size_lwh_m[2] if self._sun else np.zeros(3)
            )
            shapes.append((camera.outline(floor) | camera.outline(floor.moved(drift_m))).convex_hull)
        return shapes
