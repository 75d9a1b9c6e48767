"""Finds the cells in which failures gather more than chance allows, however many cells are searched.

Failures are shuffled within each group, and whole groups are swapped, which keeps a vehicle that is hard at every level
from passing for a weak cell. A cell must beat the best of all cells in nearly every shuffle.
"""

import numpy as np
from scipy.special import xlogy

from boxplace.arrays import Floats, Mask

SHUFFLES = 2999
_AT_ONCE = 1_000_000  # Shuffled cases.


def weak_cells(cells: Mask, failed: Mask, judged: Mask, alpha: float) -> list[tuple[int, float]]:
    """The weak cells' numbers and p-values. `failed`, `judged` and each of the cells are groups x levels.

    The cases of each cell that is found are set aside, so that the cells that overlap it are not reported too.
    """
    found: list[tuple[int, float]] = []
    members = cells.reshape(len(cells), -1).T.astype(np.float32)
    while (failed & judged).any():
        states = judged * (1 + failed.astype(np.int8))
        evidence = np.vstack([_evidence(states.reshape(1, -1), members), *_shuffled_evidence(states, members)])
        # Cells that take whole groups vary more by chance. Unscaled, they would drown the others.
        scaled = np.maximum(evidence, 0) / np.maximum(np.abs(evidence).mean(0), 1)
        p_values = (scaled.max(1)[:, None] >= scaled[0] - 1e-9).mean(0)
        if p_values.min() > alpha:
            break
        best = int(np.where(p_values <= alpha, evidence[0], 0).argmax())
        found.append((best, float(p_values[best])))
        judged = judged & ~cells[best]
    return found


def _shuffled_evidence(states: Floats, members: Floats) -> list[Floats]:
    rng, parts = np.random.default_rng(0), []
    for batch in np.array_split(np.arange(SHUFFLES), min(SHUFFLES * states.size // _AT_ONCE + 1, SHUFFLES)):
        swapped = states[rng.permuted(np.tile(np.arange(len(states)), (len(batch), 1)), axis=1)]
        parts.append(_evidence(rng.permuted(swapped, axis=2).reshape(len(batch), -1), members))
    return parts


def _evidence(states: Floats, members: Floats) -> Floats:
    """Per row and cell, the G statistic of its failure rate against the rest's, negative where the cell does better.

    A state is 0 for a case that is not judged, 1 for a pass and 2 for a failure.
    """
    cases, failures = ((flags.astype(np.float32) @ members).astype(float) for flags in (states > 0, states == 2))
    all_cases, all_failures = (states[0] > 0).sum(), (states[0] == 2).sum()
    apart: Floats = _fit(failures, cases) + _fit(all_failures - failures, all_cases - cases)
    sign = np.sign(failures * all_cases - all_failures * cases)
    return np.asarray(2 * (apart - _fit(all_failures, all_cases)) * sign)


def _fit(failures: Floats, cases: Floats) -> Floats:
    return np.asarray(xlogy(failures, failures) + xlogy(cases - failures, cases - failures) - xlogy(cases, cases))
