"""Checks a painted vehicle against its label before it is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from boxplace.arrays import Mask
from boxplace.bank.donors import px_per_m
from boxplace.blending.shadow import REACH_M
from boxplace.checks.glances import glance
from boxplace.checks.pose import PoseChecker
from boxplace.edits.protocol import PaintRequest
from boxplace.edits.types import Declined, Edit, Painted, Patch, pasted
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import dilated, exceeds
from boxplace.meshes.standins import likely_silhouette
from boxplace.preparing.occluders import missed_occluders
from boxplace.progress import timed

CHANGED_LEVELS = 12
MIN_CHANGED_SHARE = 0.25
MIN_JUDGED_PX = 100  # A sliver at a picture's edge says nothing.
# How far the silhouette's left, top, right and bottom may be from where the box puts them, and its middle.
MAX_EDGE_GAPS_M, MAX_SIDEWAYS_M = np.array([0.6, 0.45, 0.6, 0.25]), 0.4
MIN_FILLED_SHARE = 0.6
MAX_SPOILT_SHARE = 0.02  # Of the silhouette's area.
_SLACK_PX = 1.5


@dataclass(frozen=True)
class Verifier:
    checker: PoseChecker | None  # None only where the generator cannot get the pose wrong.
    min_visible_share: float

    @timed("checks")
    def check_shown(self, painted: Painted, requests: Sequence[PaintRequest]) -> None:
        """Enough of it shows, and what is nearer stays in front."""
        if painted.edit.is_anchor and painted.visible_share < self.min_visible_share:
            raise Declined("mostly hidden")
        if painted.edit.is_anchor and all(patch.visible.sum() < MIN_JUDGED_PX for patch in painted.patches):
            raise Declined("too small to see")
        for request, patch in zip(requests, painted.patches, strict=True):
            if missed_occluders(painted.edit.frame, request.view, patch.window, patch.silhouette, patch.visible):
                raise Declined("the mask of an object in front misses its lidar points")

    @timed("checks")
    def check_painting(self, painted: Painted, requests: Sequence[PaintRequest]) -> None:
        """A vehicle is there, it fills its box and faces its way, and all else is intact."""
        edit = painted.edit
        judged = [
            pair for pair in zip(requests, painted.patches, strict=True) if pair[1].visible.sum() >= MIN_JUDGED_PX
        ]
        for request, patch in judged:
            before = request.picture[patch.window.slices()]
            if exceeds(cv2.absdiff(patch.pixels, before), CHANGED_LEVELS)[patch.visible].mean() < MIN_CHANGED_SHARE:
                raise Declined("the painting hardly differs from the background")
            if _spoilt(edit, request, patch).sum() > MAX_SPOILT_SHARE * patch.silhouette.sum():
                raise Declined("the picture around it is spoilt")
        if not (self.checker and judged):
            return
        request, patch = max(judged, key=lambda pair: pair[1].visible.sum())
        picture, camera = pasted(request.picture, [patch]), request.view.camera
        if not (seen := glance(picture, camera, edit.slot.vehicle_class, edit.stance, request.hidden)):
            if edit.is_anchor:
                raise Declined("too little of it shows to check its pose")
            return
        if not _fills_its_box(edit, camera, patch):
            raise Declined("it does not fill its box")
        is_there, faces_ahead = self.checker.judge(seen, edit.look.instance)
        if is_there < 0:
            raise Declined("the checker sees no vehicle there")
        # The anchor has settled which way the track's one look faces. Its other frames must not gainsay that.
        if faces_ahead < (self.checker.margin if edit.is_anchor else -self.checker.margin):
            raise Declined("it faces backwards" if faces_ahead < 0 else "its heading is not clear")


def _fills_its_box(edit: Edit, camera: Camera, patch: Patch) -> bool:
    expected = likely_silhouette(edit.slot.vehicle_class, edit.stance, camera) & camera.window.polygon
    painted = patch.window.narrowed_to(patch.silhouette).polygon
    gaps_px, scale = np.subtract(painted.bounds, expected.bounds), px_per_m(camera, edit.box)
    # Where the picture's edge cuts both, that side says nothing.
    sides_px = [gap_px for gap_px in gaps_px[::2] if abs(gap_px) > 1e-6] or [0]
    return bool(
        (np.abs(gaps_px) <= MAX_EDGE_GAPS_M * scale + _SLACK_PX).all()
        and abs(np.mean(sides_px)) <= MAX_SIDEWAYS_M * scale + _SLACK_PX
        and (patch.silhouette & patch.window.fill(expected)).sum() >= MIN_FILLED_SHARE * expected.area
    )


def _spoilt(edit: Edit, request: PaintRequest, patch: Patch) -> Mask:
    """Changes outside the box that are no shadow."""
    camera, before = request.view.camera, request.picture[patch.window.slices()]
    own = dilated(patch.window.fill(camera.outline(edit.stance.grown(0.25, 0.1, 0.2))), 3)
    floor = dilated(patch.window.fill(camera.outline(edit.stance.floor(REACH_M))), 3)
    brighter, darker = (
        exceeds(cv2.subtract(*pair), CHANGED_LEVELS) for pair in ((patch.pixels, before), (before, patch.pixels))
    )
    return np.asarray(~own & (brighter | (darker & ~floor)))
