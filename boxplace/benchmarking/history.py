"""Whether a nightly run's figures have fallen behind those of earlier runs by more than noise."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.stats import median_abs_deviation

SIGMAS = 3
SPEED = "paintings_per_second"
# By a figure's last name: the least noise, absolute and relative, and 1 if more is worse. Seeds are fixed, so a
# history can be flat, and a few seeds can agree by chance.
_RULES = {
    "maoe_rad": (0.005, 0.05, 1),
    "flips": (0.005, 0.05, 1),
    "mate_m": (0.02, 0.05, 1),
    "fid": (0.0, 0.03, 1),
    "judged_share": (0.02, 0.0, -1),
    SPEED: (0.0, 0.1, -1),
}


def regressions(figures: Mapping[str, float], history: Sequence[Mapping[str, float]]) -> Iterator[str]:
    """Against the median of the runs that passed. `<name>_error` is a figure's standard error over its seeds."""
    for name in sorted({name for run in history for name in run}):
        if (rule := _RULES.get(name.rpartition("/")[2])) is None:
            continue
        past, (least, least_share, worse) = [run[name] for run in history if name in run], rule
        usual, error = float(np.median(past)), np.median([run.get(f"{name}_error", 0) for run in history])
        spread = float(median_abs_deviation(past, scale="normal"))  # One very good run must not widen it.
        # The errors of two runs add up in their difference.
        noise = max(least, least_share * usual, spread, 2**0.5 * float(error))
        if name not in figures:
            yield f"{name} could not be measured (usually {usual:.3g})"
        elif worse * (figures[name] - usual) > SIGMAS * noise:
            yield f"{name} is {figures[name]:.3g} (usually {usual:.3g} ± {noise:.2g})"
