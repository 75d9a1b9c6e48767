"""The pixels that stand in front of a box. The lidar finds things without a label, and the segmenter outlines them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import cKDTree

from boxplace.arrays import Floats, Ints, Mask
from boxplace.datasets.frames import Annotation, Frame
from boxplace.edits.types import Declined, Edit
from boxplace.edits.views import KERB_M, View, returns_in_front
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window, dilated, distances_px
from boxplace.meshes.standins import likely_silhouette
from boxplace.models.prompts import Prompt
from boxplace.preparing.masks import PictureMasks

MAX_THINGS = 3  # More are a fence or a thicket, and the lidar has missed some of it.
MIN_FOUND_SHARE = 0.8  # Of a thing's returns, on or next to its mask.
MAX_SPILL_SHARE = 0.3  # Of its mask, far from any return.
# Half the steps between a 32-ring lidar's returns, across and down.
_SPOT_RAD = np.radians([0.2, 0.7])
_MISALIGNED_RAD, _REACH_RAD = math.radians(0.3), math.radians(0.8)
_FOOT_RAD = np.array([2 * _SPOT_RAD[0], _MISALIGNED_RAD])
# The lidar sits above the cameras, so a few of an object's returns fall beside it in the picture.
_STRAY_RETURNS, _STRAY_SHARE = 3, 0.25
_CELL_M = 0.3
_CONTEXT_M = 1.2
_BESIDE_M = 0.25
_FOOT_M = 1.0  # What has returns this low stands on the ground.
_RING_M = 0.15  # Returns nearer in height are taken for one ring.
_SIGN_M = 0.7  # How far a sign and its glare reach from the post.
_POINTS = 3


@dataclass(frozen=True, eq=False)
class _Thing:
    """Its returns in a crop of the picture."""

    crop: Window
    spots: tuple[Ints, Ints]  # Rows and columns.
    is_foot: Mask
    # A sign is so bright that rays which pass it return too. In the picture, that glare lies on the background.
    is_sign: bool

    def spread(self, reach_px: Floats, chosen: Mask | slice = np.s_[:]) -> Mask:
        marks = np.zeros((self.crop.height, self.crop.width), np.uint8)
        marks[self.spots[0][chosen], self.spots[1][chosen]] = 1
        return np.asarray(cv2.dilate(marks, np.ones(2 * np.ceil(reach_px[::-1]).astype(int) + 1, np.uint8)) > 0)


def hidden_by(masks: PictureMasks, box: Box, view: View, is_strict: bool = True) -> Mask:
    """Over the whole picture. Where the segmenter fails, strict raises Declined; else lidar and box decide."""
    hidden = masks.in_front(view, view.camera.window)
    if not is_strict:
        window = Window.around(view.outline) & view.camera.window
        own = window.fill(view.outline)
        for other in missed_occluders(masks.frame, view, window, own, own & ~window.cut(hidden), _STRAY_SHARE / 2):
            hidden |= view.camera.window.fill(
                likely_silhouette(other.vehicle_class, other.box, view.camera) & view.outline.buffer(9)
            )
    things = list(_things_m(masks.frame, box, view))
    focal_px = view.camera.intrinsic[0, 0]
    crop = Window.around(view.outline, round(8 + 0.15 * view.outline.area**0.5 + 0.03 * focal_px)) & view.camera.window
    wanted, rim_px = crop.fill(view.outline) & ~crop.cut(hidden), math.ceil(2 * _SPOT_RAD[0] * focal_px)
    found = 0
    for points_m in things:
        # A post can reach into the picture while its returns lie just outside.
        shown, (rows, columns) = view.camera.pixels_in(points_m, crop.grown(rim_px))
        spots = (rows - rim_px).clip(0, crop.height - 1), (columns - rim_px).clip(0, crop.width - 1)
        if len(shown):
            thing = _Thing(crop, spots, _are_feet(points_m[shown], box), _is_sign(points_m[shown], masks.frame))
            mask = _outlined(masks, thing, wanted, is_strict)
            found += bool((mask & wanted).any())
            if found > MAX_THINGS and is_strict:
                raise Declined("behind too many things that have no label")
            # Below its lowest returns a mask fades into the road. What is higher, such as a sign, may overhang.
            feet = mask & thing.spread(_FOOT_RAD * focal_px, thing.is_foot)
            hidden[crop.slices()] |= mask | np.logical_or.accumulate(feet)
    return hidden


def check_thin_things(passing_m: Floats, edit: Edit, view: View, hidden: Mask) -> None:
    """A thin post can slip between all the rays of one sweep. `passing_m` are nearby frames' loose returns."""
    camera, points_m = view.camera, passing_m[returns_in_front(passing_m, edit.box.grown(-0.1), view.camera)]
    window = Window.around(view.outline) & camera.window
    covered = dilated(window.cut(hidden), 2 * _MISALIGNED_RAD * camera.intrinsic[0, 0])
    shown = window.fill(likely_silhouette(edit.slot.vehicle_class, edit.box, camera)) & ~covered
    rows, pixels = camera.pixels_in(points_m, window)
    missed_m = points_m[rows[shown[pixels]]]
    for column in cKDTree(missed_m[:, :2]).query_ball_point(missed_m[:, :2], _CELL_M / 2) if len(missed_m) else ():
        if len(column) >= _POINTS and np.ptp(missed_m[column, 2]) > _CELL_M:
            raise Declined("behind something that only other frames' lidar hit")


def missed_occluders(
    frame: Frame, view: View, window: Window, whole: Mask, shown: Mask, stray_share: float = _STRAY_SHARE
) -> list[Annotation]:
    """The labelled objects in front whose lidar returns lie on the part of a silhouette that is taken to show."""
    missed = []
    for other in map(frame.annotations.__getitem__, view.occluders):
        rim_m = 0.05 * other.box.size_lwh_m
        rows = other.box.grown(-rim_m[:2].min(), -2 * rim_m[2], -rim_m[2]).rows_inside(frame.points_m)
        _, pixels = view.camera.pixels_in(frame.points_m[rows], window)
        if shown[pixels].sum() > max(_STRAY_RETURNS, stray_share * whole[pixels].sum()):
            missed.append(other)
    return missed


def _are_feet(points_m: Floats, box: Box) -> Mask:
    """Which of a thing's returns are near the ground, with no lower ring under them."""
    is_foot = points_m[:, 2] < box.bottom_m[2] + _FOOT_M
    low_m = points_m[is_foot]
    beside = cKDTree(low_m[:, :2]).query_ball_point(low_m[:, :2], _SIGN_M)
    is_foot[is_foot] = low_m[:, 2] < np.array([low_m[rows, 2].min() for rows in beside]) + _RING_M
    return np.asarray(is_foot)


def _is_sign(points_m: Floats, frame: Frame) -> bool:
    from_shine_m = cKDTree(frame.shiny_points_m[:, :2]).query(points_m[:, :2])[0]
    return bool((from_shine_m < _SIGN_M).mean() >= MIN_FOUND_SHARE)


def _things_m(frame: Frame, box: Box, view: View) -> Iterator[Floats]:
    """The returns of each thing that reaches in front of the box, the largest first."""
    loose_m, ego_m = frame.loose_points_m, frame.world_from_ego.translation_m
    way_m = box.bottom_m - ego_m
    # A low wall reaches into the picture of the box, while its returns lie a ring below.
    rise_m = ((loose_m - ego_m)[:, :2] @ way_m[:2] / (way_m[:2] @ way_m[:2])) * way_m[2]
    raised = np.flatnonzero(loose_m[:, 2] > ego_m[2] + rise_m + KERB_M)

    def before(beside_m: float, below_m: float, above_m: float) -> Ints:
        low = raised[returns_in_front(loose_m[raised], box.grown(beside_m, below_m + KERB_M), view.camera)]
        high = (returns_in_front(loose_m, b, view.camera) for b in (box, box.grown(beside_m, 0, above_m)))
        return np.asarray(np.unique(np.concatenate([low, *high])))

    # A thing is larger than its returns, and a far box can lie between two rings.
    beside_m, step_m = np.maximum(_SPOT_RAD * [1, 2] * np.linalg.norm(box.centre_m - view.camera.position_m), _BESIDE_M)
    in_front = before(beside_m, step_m, step_m)
    if not len(in_front):
        return
    rows = np.union1d(in_front, before(_CONTEXT_M, 2 * step_m, 2 * _CONTEXT_M))
    if len(rows) == 1:  # Dust or rain.
        return
    cells = ((loose_m[rows, :2] - loose_m[rows, :2].min(0)) / _CELL_M).astype(int)
    plan = np.zeros(cells.max(0) + 1, np.uint8)
    plan[*cells.T] = 1
    things = cv2.connectedComponents(plan)[1][*cells.T]
    counts = np.bincount(things)
    for thing in sorted(set(things[np.isin(rows, in_front)].tolist()), key=lambda thing: (-counts[thing], thing)):
        yield loose_m[rows[things == thing]]


def _outlined(masks: PictureMasks, thing: _Thing, wanted: Mask, is_strict: bool) -> Mask:
    """`wanted` is where the box still shows."""
    spots, focal_px = thing.spots, masks.picture.camera.intrinsic[0, 0]
    expected = thing.spread(_SPOT_RAD * focal_px)
    # The rays can miss a sign's post for several rings.
    post = np.logical_or.accumulate(thing.spread(_SPOT_RAD * focal_px, thing.is_foot & thing.is_sign)[::-1])[::-1]
    post &= np.logical_or.accumulate(expected)
    reach = dilated(expected | post, _REACH_RAD * focal_px)
    if not (reach & wanted).any():
        return np.zeros_like(reach)
    mask, is_glare = _segmented(masks, thing, expected), thing.is_sign & ~thing.is_foot
    near, off_px = dilated(wanted, _REACH_RAD * focal_px)[spots], distances_px(mask)[spots]
    is_on = off_px <= np.where(is_glare, _REACH_RAD, _MISALIGNED_RAD) * focal_px
    # With no points to go by, the segmenter can take a post for all of its sign.
    judged = [near, np.ones_like(near)] if thing.is_sign else [near]
    is_found = not near.any() or all(is_on[some].mean() >= MIN_FOUND_SHARE for some in judged)
    if is_found and (mask & wanted & ~reach).sum() <= MAX_SPILL_SHARE * (mask & wanted).sum():
        if masks.are_exact:
            return np.asarray(mask & reach)
        # Where a thing is as grey as the road, its mask frays. Between its returns it is there all the same.
        closing = np.ones(2 * np.ceil(_SPOT_RAD[::-1] * focal_px).astype(int) + 1, np.uint8)
        mask[spots[0][is_on & ~is_glare], spots[1][is_on & ~is_glare]] = True
        return dilated(cv2.morphologyEx((mask & reach).astype(np.uint8), cv2.MORPH_CLOSE, closing) > 0, 1)
    if is_strict:
        raise Declined("behind something that has no label, and no clear outline")
    # What the segmenter found of a sign is better than its glare, unless it found too little.
    if thing.is_sign and is_on[is_glare].sum() > is_glare.sum() / 2:
        return np.asarray(post | (mask & reach))
    return np.asarray(expected | post)


def _segmented(masks: PictureMasks, thing: _Thing, expected: Mask) -> Mask:
    crop, spots = thing.crop, thing.spots
    if masks.exact is not None:
        numbers = crop.cut(masks.exact)
        found, counts = np.unique(numbers[spots], return_counts=True)
        labelled = [0, *(annotation.number for annotation in masks.frame.annotations)]
        return np.isin(numbers, np.setdiff1d(found[counts >= 0.2 * counts.max()], labelled))
    tight = crop.narrowed_to(expected)
    own = tight.grown(max(tight.width, tight.height) // 4 + 8)
    own &= masks.picture.camera.window
    pixels = np.column_stack(spots[::-1]) + np.array([crop.left - own.left, crop.top - own.top])
    pixels = pixels[np.argsort(pixels[:, int(tight.height > tight.width)], kind="stable")]
    chosen = pixels[[] if thing.is_sign else np.unique(np.arange(1, _POINTS + 1) * len(pixels) // (_POINTS + 1))]
    prompt = Prompt(own.cut(expected, crop), np.column_stack([chosen, np.ones(len(chosen))]))
    return crop.cut(masks.segmented(own, prompt, pixels.tolist()) > 0, own)
