"""Takes a vehicle and its shadow out of one picture."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from boxplace.arrays import Mask, Pixels
from boxplace.bank.donors import px_per_m
from boxplace.blending.shadow import REACH_M, Shadow
from boxplace.blending.sun import Sun
from boxplace.datasets.frames import Annotation, Picture
from boxplace.edits.types import SCORED_RANGE_M, Declined, Patch
from boxplace.edits.views import View, in_front, shape_of, veiled_share
from boxplace.erasing.backdrop import Surroundings
from boxplace.erasing.filling import SEARCH_PX, filled
from boxplace.erasing.other_views import OtherViews
from boxplace.erasing.quilting import quilted
from boxplace.geometry.windows import Window, dilated
from boxplace.meshes.standins import likely_silhouette, stand_in
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.occluders import hidden_by
from boxplace.splitting.completing import whole_vehicles

_RIM_M, _RIM_PX = 0.07, 3
_SHADED = 0.12  # The share of the light lost.
_PLAIN_PX_PER_M = 25
_VEILED_SHARE = 0.9
_LOST_SHARE = 0.5
_REVEALED_SHARE = 0.7  # Of the hidden part of a likely silhouette, which a layer must fill.
_MIN_SHOWN_SHARE = 0.3  # Of a vehicle whose label says that most of it shows.
_TRUSTED_MASK_SHARE = 0.7  # Of the likely silhouette that nothing hides.


@dataclass(frozen=True, eq=False)
class Cleared:
    patch: Patch
    unsure: Mask  # In the patch's window: what is not filled well.
    lost: Mask  # The part of that where most of a labelled object should now show.
    hole_px: int
    px_per_m: float


def erase_from_picture(
    masks: PictureMasks,
    target: Annotation,
    around: Surroundings,
    sun: Sun | None,
    read: Callable[[Picture], Pixels],
    layer_model: Path | None = None,
) -> Cleared | None:
    frame, camera, box = masks.frame, masks.picture.camera, target.box
    reach = camera.outline(box.floor(REACH_M)) | camera.outline(box.grown(0.3, 0, 0.2))
    if reach.area < 1 or (target.visibility == 1 and veiled_share(frame, box, camera) > _VEILED_SHARE):
        return None
    # Tiles come from as far to either side again.
    near, scale = Window.around(reach, 2 * SEARCH_PX), px_per_m(camera, box)
    wide = Window(near.left - near.width, near.top, 3 * near.width, near.height) & camera.window
    body, hidden = np.zeros((2, wide.height, wide.width), bool)
    if view := masks.sightlines.view(box):
        body, hidden = _body(masks, target, view, wide, scale)
    others = [other for other in frame.annotations if other is not target]
    labelled = wide.fill(*(shape_of(other, camera) for other in others))
    hole = (body | (wide.cut(_shadow(masks, target, sun, near & wide), near & wide) & ~labelled)) & ~hidden
    if not hole.any():
        return None
    tight = wide.narrowed_to(hole).grown(2 * SEARCH_PX) & wide
    behind = [a for a in others if view and in_front(camera, box, a.box, camera.outline(a.box) & view.outline)]
    views = OtherViews(masks, target, behind, around, sun, read).of(tight, tight.cut(hole, wide))
    pixels, inner = wide.cut(masks.pixels), tight.slices(wide)
    pixels[inner], unseen = filled(pixels[inner], hole[inner], hidden[inner], views)
    unseen = wide.cut(unseen, tight)
    unsure, lost = np.zeros((2, *unseen.shape), bool)
    if unseen.any():
        boxed = wide.fill(*(camera.outline(other.box) for other in others))
        pixels, unsure = quilted(pixels, unseen, ~hidden & ~(labelled & ~hole), ~(dilated(hole, 2) | hidden | boxed))
        # A labelled object that was behind must come out as itself, which no tile does.
        scored = [a for a in behind if np.linalg.norm(a.box.centre_m - camera.position_m) < SCORED_RANGE_M]
        cut_off = [a for a in scored if a.vehicle_class and (unseen & wide.fill(shape_of(a, camera))).any()]
        whole = (
            whole_vehicles(layer_model, masks.pixels, camera, [target, *cut_off], wide)
            if layer_model and cut_off
            else {}
        )
        for other in sorted(scored, key=lambda a: -camera.depth_m(a.box.centre_m)):
            shape, layer = wide.fill(shape_of(other, camera)) & ~hidden, whole.get(other)
            if layer is not None and (layer[unseen & shape, 3] > 0).sum() >= _REVEALED_SHARE * (unseen & shape).sum():
                shown = unseen & (layer[..., 3] > 0)
                pixels[shown], unsure[shown], lost[shown] = layer[shown, :3], False, False
                continue
            unsure |= unseen & shape
            lost |= unseen & shape & ((unseen & shape).sum() > _LOST_SHARE * shape.sum())
    patch = Patch(masks.picture.channel, tight, pixels[inner].copy(), *np.zeros((2, tight.height, tight.width), bool))
    return Cleared(patch, unsure[inner], lost[inner], int(hole.sum()), scale)


def _body(masks: PictureMasks, target: Annotation, view: View, window: Window, scale: float) -> tuple[Mask, Mask]:
    """The vehicle's pixels with a rim, and those of what stands in front of it."""
    shape = shape_of(target, view.camera)
    mask = masks.mask(masks.frame.annotations.index(target), window)
    mask &= window.fill(view.camera.outline(target.box.grown(0.3, 0.2, 0.2)))
    hidden = window.cut(hidden_by(masks, target.box, view, is_strict=False))
    if target.visibility != 1:  # The outline of a bush or a post can take in a piece of the vehicle, which would stay.
        hidden = masks.in_front(view, window) | (hidden & ~dilated(mask, 2))
    # What stands in front reaches the ground, so an island within the vehicle is a mask's error.
    parts = cv2.connectedComponents(hidden.astype(np.uint8))[1]
    hidden &= np.isin(parts, parts[~window.fill(shape)])
    likely = window.fill(shape) & ~hidden
    whole_px = likely_silhouette(target.vehicle_class, target.box, view.camera).area
    is_plain = target.visibility > 2 and scale > _PLAIN_PX_PER_M
    if is_plain and shape.area > whole_px / 2 and likely.sum() < _MIN_SHOWN_SHARE * shape.area:
        raise Declined("it cannot be told apart from what stands in front of it")
    # Where the segmenter finds too little of the likely shape, all of that goes too.
    is_whole = (mask & likely).sum() >= _TRUSTED_MASK_SHARE * likely.sum()
    return dilated(
        mask | (likely & ~dilated(~likely, 0.2 * scale) if is_whole else likely), _RIM_M * scale + _RIM_PX
    ), hidden


def _shadow(masks: PictureMasks, target: Annotation, sun: Sun | None, window: Window) -> Mask:
    shadow = Shadow(stand_in(target.vehicle_class, target.box.grown(0.2, 0, 0.1)), target.box, sun)
    lost = shadow.seen(masks.picture.camera, window, np.full((window.height, window.width), 100, np.float32), 100)
    return dilated(lost > _SHADED, _RIM_PX)
