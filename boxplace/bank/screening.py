"""Whether a mask is a whole vehicle and nothing else, judged against where its box says that the vehicle is."""

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask
from boxplace.edits.types import Declined
from boxplace.geometry.windows import largest_part

MAX_SHIFT_M = (0.6, 0.3)  # Across and up. A moving vehicle lies off its box, which is labelled at the lidar's time.
MIN_AGREEMENT = 0.96
MAX_STRAY_SHARE = 0.03
MAX_HOLE_SHARE = 0.015
MAX_OUTSIDE_SHARE = 0.01
MIN_CORE_SHARE = 0.985
WIDTH_SHARES, HEIGHT_SHARES = (0.86, 1.18), (0.82, 1.1)
MAX_WHEEL_GAP_M = 0.13
MIN_SOLIDITY = 0.86
# These have gaps that really show the background.
OPEN_CLASSES = {"motorcycle": 0.7, "bicycle": 0.5, "construction_vehicle": 0.6, "trailer": 0.8}


def agreed(logits: Floats, mirrored_logits: Floats) -> Mask:
    """Where the segmenter is only guessing, it guesses otherwise in the mirror image."""
    first, second = largest_part(logits > 0), largest_part(mirrored_logits > 0)
    rows = np.flatnonzero((first | second).any(1))
    # Underneath, the two may well differ on how much of the shadow belongs to the vehicle.
    upper = rows[: len(rows) * 7 // 10]
    if (first & second)[upper].sum() <= MIN_AGREEMENT * (first | second)[upper].sum():
        raise Declined("the segmenter is unsure")
    return np.asarray(logits + mirrored_logits > 0)


def screen(mask: Mask, expected: Mask, hull: Mask, vehicle_class: str, px_per_m: float) -> tuple[Mask, Floats]:
    """The cleaned mask, and by how many pixels the vehicle lies off its box. Raises Declined."""
    whole = largest_part(mask)
    if not whole.any() or (mask & ~whole).sum() > MAX_STRAY_SHARE * whole.sum():
        raise Declined("in pieces")
    outline = max(cv2.findContours(whole.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    is_open = vehicle_class in OPEN_CLASSES
    if not is_open:
        filled = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [outline], (1,)) > 0
        if (filled & ~whole).sum() > MAX_HOLE_SHARE * filled.sum():
            raise Declined("has holes")
        # Aerials go too, but so do thin pieces of what stands behind.
        whole = largest_part(cv2.morphologyEx(filled.astype(np.uint8), cv2.MORPH_OPEN, _disc(0.05 * px_per_m)) > 0)
    (left, top, width, height), want = (
        cv2.boundingRect(whole.astype(np.uint8)),
        cv2.boundingRect(expected.astype(np.uint8)),
    )
    if not (
        WIDTH_SHARES[0] < width / want[2] < WIDTH_SHARES[1] and HEIGHT_SHARES[0] < height / want[3] < HEIGHT_SHARES[1]
    ):
        raise Declined("not the size of its box")
    shift_px = np.array([left + width / 2 - want[0] - want[2] / 2, top + height - want[1] - want[3]])
    if (np.abs(shift_px) > np.array(MAX_SHIFT_M) * px_per_m).any():
        raise Declined("off its box")
    centred = np.roll(whole, (-shift_px[::-1]).round().astype(int).tolist(), (0, 1))
    if (
        centred & ~(cv2.dilate(hull.astype(np.uint8), _disc(0.06 * px_per_m)) > 0)
    ).sum() > MAX_OUTSIDE_SHARE * whole.sum():
        raise Declined("reaches out of its box")
    if _solidity(whole) < OPEN_CLASSES.get(vehicle_class, MIN_SOLIDITY):
        raise Declined("ragged")
    if not is_open and centred[cv2.erode(expected.astype(np.uint8), _disc(0.24 * want[3])) > 0].mean() < MIN_CORE_SHARE:
        raise Declined("something lies across it")
    if not is_open:
        for columns in (
            np.s_[want[0] : want[0] + want[2] * 2 // 5],
            np.s_[want[0] + want[2] * 3 // 5 : want[0] + want[2]],
        ):
            lowest = [np.flatnonzero(part[:, columns].any(1)).max(initial=0) for part in (expected, centred)]
            if lowest[0] - lowest[1] > MAX_WHEEL_GAP_M * px_per_m + 1:
                raise Declined("a wheel is missing")
        # A spur that stands out of the vehicle's shape is a sign or a post behind it.
        body = np.roll(expected, shift_px[::-1].round().astype(int).tolist(), (0, 1)) & (vehicle_class != "car")
        body[want[1] + want[3] // 3 :] = True
        bulk = cv2.morphologyEx(whole.astype(np.uint8), cv2.MORPH_OPEN, _disc(0.17 * px_per_m)) > 0
        whole = largest_part(whole & (body | bulk))
    return whole, shift_px


def _solidity(mask: Mask) -> float:
    """Its share of its convex hull."""
    points = cv2.findNonZero(mask.astype(np.uint8))
    return float(mask.sum() / max(cv2.contourArea(cv2.convexHull(points)), 1)) if mask.any() else 0.0


def _disc(radius_px: float) -> Mask:
    side_px = 2 * max(round(radius_px), 1) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side_px, side_px))
