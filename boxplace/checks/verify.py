"""Checks one painted edit before it is kept: a label must not stand over pixels that show nothing new."""

from collections.abc import Sequence

import cv2

from boxplace.arrays import Pixels
from boxplace.edits.types import Declined, Painted

CHANGED_LEVELS = 12
MIN_CHANGED_SHARE = 0.25
MIN_JUDGED_PX = 100  # A sliver at a picture's edge says nothing.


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
