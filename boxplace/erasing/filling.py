"""Fills a hole in a picture from other pictures, each trusted only where it matches the rim of the hole."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.geometry.windows import dilated

SEARCH_PX = 10  # Poses and depths are a little off, so a candidate comes with this margin.
MAX_RIM_ERROR = 10.0  # In pixel values, after the brightness is matched. The rim's own contrast is allowed on top.
_RIM_PX = 10
_SEARCHED_PX = 120
_MIN_SUPPORT = 0.2  # The share of the nearby rim that the candidate shows.


@dataclass(frozen=True, eq=False)
class Candidate:
    pixels: Pixels
    valid: Mask


def filled(picture: Pixels, hole: Mask, hidden: Mask, candidates: Iterable[Candidate]) -> tuple[Pixels, Mask]:
    """The picture, and what is left of the hole. `hidden` pixels are nearer."""
    rim = dilated(hole, _RIM_PX) & ~hole & ~hidden
    reach_px = (
        float(cv2.distanceTransform((~rim).astype(np.uint8), cv2.DIST_L2, 3)[hole].max(initial=1)) if rim.any() else 1
    )
    fits = [
        _fit(picture, hole, rim, _aligned(picture, rim, candidate), reach_px) for candidate in candidates if rim.any()
    ]
    result, left = picture.astype(np.float32), hole.copy()
    # Close fits go first, and among those the one that fills the most, so that there are few seams.
    choices = [(most, pixels, _opened(misfit <= most)) for most in (0.5, 1) for pixels, misfit in fits]
    for _, pixels, usable in sorted(choices, key=lambda choice: (choice[0], -int(choice[2].sum()))):
        new = usable & left
        weight = np.where(left, new, cv2.blur(new.astype(np.float32), (7, 7)) * usable)[..., None]
        result += weight * (pixels - result)
        left &= ~usable
    return result.round().clip(0, 255).astype(np.uint8), left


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


def _fit(picture: Pixels, hole: Mask, rim: Mask, candidate: Candidate, reach_px: float) -> tuple[Floats, Floats]:
    """The candidate at the picture's brightness, and each pixel's misfit: above 1 it is not used."""
    known = (rim & candidate.valid).astype(np.float32)
    if not known.any():
        return picture, np.full(hole.shape, np.inf)
    difference = cv2.blur(picture.astype(np.float32) - candidate.pixels, (3, 3))
    error = np.abs(difference - np.median(difference[known > 0], 0)).mean(2)
    support = _spread(known, rim.astype(np.float32), reach_px)
    contrast = np.abs(cv2.blur(picture, (3, 3)).astype(np.float32) - cv2.blur(picture, (15, 15))).mean(2)
    misfit = _spread(error / (MAX_RIM_ERROR + contrast), known, reach_px)
    is_trusted = hole & candidate.valid & (support >= _MIN_SUPPORT)
    return candidate.pixels + _spread(difference, known, reach_px), np.where(is_trusted, misfit, np.inf)


def _opened(mask: Mask) -> Mask:
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0)


def _spread(values: Floats, known: Floats, reach_px: float) -> Floats:
    """The mean of the known values nearby, the nearest counting most."""
    shape = known.shape[::-1]
    size_px = [math.ceil(side_px * min(8 / reach_px, 1)) for side_px in shape]
    weights: Floats = known if values.ndim == 2 else np.dstack([known] * 3)
    parts: list[Floats] = [values * weights, weights]
    small = [cv2.resize(part, size_px, interpolation=cv2.INTER_AREA) for part in parts]
    total, weight = (sum(cv2.GaussianBlur(part, (0, 0), sigma) / sigma for sigma in (1, 3, 8)) for part in small)
    return np.asarray(cv2.resize(np.where(weight > 1e-6, total / np.maximum(weight, 1e-6), 255).astype("f4"), shape))
