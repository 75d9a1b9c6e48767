"""Fills a hole in a picture from other pictures, each trusted only where it matches the rim of the hole."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.geometry.windows import dilated

SEARCH_PX = 10  # Poses and depths are a little off, so a candidate comes with this margin.
MAX_RIM_ERROR = 7.0  # In pixel values, after the brightness is matched.
_RIM_PX = 10
_SEARCHED_PX = 120
_MIN_SUPPORT = 0.3  # The share of the nearby rim that the candidate shows.


@dataclass(frozen=True, eq=False)
class Candidate:
    pixels: Pixels
    valid: Mask


def filled(picture: Pixels, hole: Mask, hidden: Mask, candidates: Iterable[Candidate]) -> tuple[Pixels, Mask]:
    """The picture, and the part of the hole that is only smeared in from its edge. `hidden` pixels are nearer."""
    rim = dilated(hole, _RIM_PX) & ~hole & ~hidden
    reach_px = (
        float(cv2.distanceTransform((~rim).astype(np.uint8), cv2.DIST_L2, 3)[hole].max(initial=1)) if rim.any() else 1
    )
    fits = [
        _fit(picture, hole, rim, _aligned(picture, rim, candidate), reach_px) for candidate in candidates if rim.any()
    ]
    result, left = picture.astype(np.float32), hole.copy()
    # The one that fills the most goes first, so that there are few seams.
    for pixels, usable in sorted(fits, key=lambda fit: -int(fit[1].sum())):
        new = usable & left
        weight = np.where(left, new, cv2.blur(new.astype(np.float32), (7, 7)) * usable)[..., None]
        result += weight * (pixels - result)
        left &= ~usable
    result = result.round().clip(0, 255).astype(np.uint8)
    if left.any():
        smeared = cv2.inpaint(result, (left | (hidden & dilated(left, 4))).astype(np.uint8), 3, cv2.INPAINT_TELEA)
        result[left] = smeared[left]
    return result, left


def _aligned(picture: Pixels, rim: Mask, candidate: Candidate) -> Candidate:
    inner = np.s_[SEARCH_PX:-SEARCH_PX, SEARCH_PX:-SEARCH_PX]
    step = max(max(rim.shape) // _SEARCHED_PX, 1)
    weights = (rim & candidate.valid[inner])[::step, ::step].astype(np.float32)
    left = top = SEARCH_PX
    if weights.sum() > 20:
        own, theirs = (_detail(pixels, step) for pixels in (picture, candidate.pixels))
        errors = cv2.matchTemplate(theirs, own, cv2.TM_SQDIFF, mask=weights)
        top, left = (min(int(place) * step, 2 * SEARCH_PX) for place in np.unravel_index(errors.argmin(), errors.shape))
    part = np.s_[top : top + rim.shape[0], left : left + rim.shape[1]]
    return Candidate(candidate.pixels[part], candidate.valid[part])


def _detail(pixels: Pixels, step: int) -> Floats:
    grey = cv2.blur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32), (step, step))[::step, ::step]
    return np.asarray(grey - cv2.blur(grey, (31, 31)))


def _fit(picture: Pixels, hole: Mask, rim: Mask, candidate: Candidate, reach_px: float) -> tuple[Floats, Mask]:
    known = (rim & candidate.valid).astype(np.float32)
    if not known.any():
        return picture, np.zeros_like(hole)
    difference = cv2.blur(picture.astype(np.float32) - candidate.pixels, (3, 3))
    error = np.abs(difference - np.median(difference[known > 0], 0)).mean(2)
    support = _spread(known, rim.astype(np.float32), reach_px)
    usable = hole & candidate.valid & (_spread(error, known, reach_px) <= MAX_RIM_ERROR) & (support >= _MIN_SUPPORT)
    usable = cv2.morphologyEx(usable.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    return candidate.pixels + _spread(difference, known, reach_px), usable


def _spread(values: Floats, known: Floats, reach_px: float) -> Floats:
    """The mean of the known values nearby, the nearest counting most."""
    shape = known.shape[::-1]
    shrink = min(8 / reach_px, 1)
    known = known if values.ndim == 2 else np.dstack([known] * 3)
    small = [
        cv2.resize(part, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA) for part in (values * known, known)
    ]
    total, weight = (sum(cv2.GaussianBlur(part, (0, 0), sigma) / sigma for sigma in (1, 3, 8)) for part in small)
    return np.asarray(cv2.resize(np.where(weight > 1e-6, total / np.maximum(weight, 1e-6), 255).astype("f4"), shape))
