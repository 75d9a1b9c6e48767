"""95% intervals for means over cases, of which those of one group share a frame and a vehicle."""

import math

import numpy as np
from pydantic import BaseModel
from scipy.stats import t

from boxplace.arrays import Floats, Ints


class Estimate(BaseModel):
    value: float
    low: float
    high: float


def _spread(values: Floats, groups: Ints) -> tuple[int, float]:
    """The number of groups, and the variance of the mean if only they are independent."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return len(sums), float(sums @ sums) / len(values) ** 2 * len(sums) / max(len(sums) - 1, 1)


def rate(flags: Floats, groups: Ints) -> Estimate | None:
    """Wilson's interval, for as many independent cases as would give this variance."""
    if not len(flags):
        return None
    share, (count, variance) = float(flags.mean()), _spread(flags.astype(float), groups)
    if count == 1:
        return Estimate(value=share, low=0, high=1)
    # If all cases agree, nothing shows that those of a group can differ.
    size = count if share in (0, 1) else min(len(flags), share * (1 - share) / max(variance, 1e-12))
    pull = t.ppf(0.975, count - 1) ** 2 / size
    middle, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return Estimate(value=share, low=max((middle - half) / (1 + pull), 0), high=min((middle + half) / (1 + pull), 1))


def mean_angle(angles_deg: Floats, groups: Ints) -> Estimate | None:
    """Of angles between 0 and 180 degrees."""
    if not len(angles_deg):
        return None
    mean_deg, (count, variance) = float(angles_deg.mean()), _spread(angles_deg, groups)
    half_deg = t.ppf(0.975, count - 1) * math.sqrt(variance) if count > 1 else math.inf
    return Estimate(value=mean_deg, low=max(mean_deg - half_deg, 0), high=min(mean_deg + half_deg, 180))
