"""Checks one painted edit before it is kept: it shows, and it leaves what is nearer in front."""

from collections.abc import Sequence

import cv2

from boxplace.arrays import Pixels
from boxplace.datasets.frames import Frame
from boxplace.edits.types import Declined, Painted, Patch
from boxplace.edits.views import View

CHANGED_LEVELS = 12
MIN_CHANGED_SHARE = 0.25
MIN_JUDGED_PX = 100  # A sliver at a picture's edge says nothing.
# The lidar sits above the cameras, so a few of an object's returns fall beside it in the picture.
STRAY_RETURNS, STRAY_SHARE = 3, 0.25


def verify(painted: Painted, before: Sequence[Pixels], min_visible_share: float) -> None:
    """`before` has each patch's window as it was."""
    if painted.visible_share < min_visible_share:
        raise Declined("mostly hidden")
    judged = [
        (patch, old) for patch, old in zip(painted.patches, before, strict=True) if patch.visible.sum() >= MIN_JUDGED_PX
    ]
    if not judged:
        raise Declined("too small to see")
    for patch, old in judged:
        if (cv2.absdiff(patch.pixels, old).max(2)[patch.visible] > CHANGED_LEVELS).mean() < MIN_CHANGED_SHARE:
            raise Declined("the painting hardly differs from the background")
    for view, patch in zip(painted.edit.views, painted.patches, strict=True):
        if any(_paints_over(painted.edit.frame, number, view, patch) for number in view.occluders):
            raise Declined("the mask of an object in front misses its lidar points")


def _paints_over(frame: Frame, occluder: int, view: View, patch: Patch) -> bool:
    box = frame.annotations[occluder].box
    rim_m = 0.05 * box.size_lwh_m
    points_m = frame.points_m[box.grown(-rim_m[:2].min(), -2 * rim_m[2], -rim_m[2]).contains(frame.points_m)]
    window = patch.window
    pixels = view.camera.project(points_m[view.camera.depth_m(points_m) > 0]).round() - [window.left, window.top]
    columns, rows = pixels[((pixels >= 0) & (pixels < [window.width, window.height])).all(1)].astype(int).T
    return bool(
        patch.visible[rows, columns].sum() > max(STRAY_RETURNS, STRAY_SHARE * patch.silhouette[rows, columns].sum())
    )
