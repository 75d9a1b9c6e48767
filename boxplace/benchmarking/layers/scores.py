"""A split against the true layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from boxplace.geometry.windows import ious
from boxplace.stacks import Stack

HIDDEN_SHARE = 0.25
_FOUND_IOU = 0.25  # Of the visible masks. An object that is not found has its order wrong and an IoU of 0.
HEADINGS = ("ARI", "ARI of vehicles' pixels", "Order right", "Amodal IoU", "Visible masks' IoU", "Count right")


class Score(NamedTuple):
    ari: float
    vehicle_ari: float
    is_ordered: list[bool]  # For each overlapping pair.
    amodal_ious: list[float]  # For each object that is hidden by a quarter or more,
    visible_ious: list[float]  # and what its true visible mask would get.
    is_counted: bool


def score(truth: Stack, split: Stack) -> Score:
    seen, whole = ious(truth.visible_masks, split.visible_masks), ious(truth.masks, split.masks)
    pairs = zip(*linear_sum_assignment(seen, maximize=True), strict=True)
    found = {true: own for true, own in pairs if seen[true, own] >= _FOUND_IOU}
    hidden, is_vehicle = np.flatnonzero(truth.visible_shares <= 1 - HIDDEN_SHARE), truth.owners > 0
    return Score(
        adjusted_rand_score(truth.owners.ravel(), split.owners.ravel()),
        adjusted_rand_score(truth.owners[is_vehicle], split.owners[is_vehicle]),
        [a in found and b in found and found[a] < found[b] for a, b in truth.overlaps()],
        [whole[number, found[number]] if number in found else 0 for number in hidden],
        truth.visible_shares[hidden].tolist(),
        len(truth.masks) == len(split.masks),
    )


def means(scores: Sequence[Score]) -> list[float]:
    """As `HEADINGS` lists them: over scenes, pairs or objects."""
    return [float(np.mean(np.hstack(column))) for column in zip(*scores, strict=True)]
