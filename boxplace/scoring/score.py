"""A detector's figures on a suite, as score.json holds them."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from boxplace.scoring.cells import BANDS_M, Cell, by_factor, suspects
from boxplace.scoring.intervals import Estimate, mean_angle, rate
from boxplace.scoring.outcomes import Judge, Lost, Outcome
from boxplace.scoring.weaknesses import weak_cells
from boxplace.suites.manifest import Manifest

FLIP_DEG, ASKEW_DEG = 90.0, 15.0
FALSE_ALARM_RATE = 0.01  # For a whole score: all cells, and all three faults.


class Figures(BaseModel):
    cell: Cell
    cases: int
    groups: int
    recall: Estimate | None
    heading_error_deg: Estimate | None  # This and the next are of the cases that were found.
    flips: Estimate | None


class Weakness(BaseModel):
    fault: str
    cell: Cell
    failures: int
    cases: int
    failures_elsewhere: int
    cases_elsewhere: int
    p_value: float  # It allows for all the cells that were searched.

    def __str__(self) -> str:
        return (
            f"{self.cell.name}: {self.failures} of {self.cases} {self.fault}, "
            f"against {self.failures_elsewhere} of {self.cases_elsewhere} elsewhere"
        )


class Score(BaseModel):
    format_version: Literal[1] = 1
    suite: str
    suite_digest: str
    threshold: float
    overall: Figures
    by: dict[str, list[Figures]]
    by_range_and: dict[str, list[list[Figures]]]  # For each cell of a factor, each band of ranges.
    weaknesses: list[Weakness]
    groups_left_out: int
    found_in_control: int  # Real objects.
    lost: list[Lost]
    gained: int
    cases: list[Outcome]

    def lines(self) -> Iterator[str]:
        yield (
            f"{self.suite}: {self.overall.cases:,} cases in {self.overall.groups:,} groups ({self.groups_left_out:,} "
            f"more could not be made); score threshold {self.threshold:.3g}; 95% intervals."
        )
        rows = [("", "Cases", "Recall", "Heading error (deg)", "Flips")] + [
            (f.cell.name, str(f.cases), percent(f.recall), degrees(f.heading_error_deg), percent(f.flips))
            for f in [self.overall, *(figures for own in self.by.values() for figures in own if figures.cases)]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        yield from [f"Weak: {weakness}" for weakness in self.weaknesses] or ["No cell is weaker than chance allows."]
        hidden = sum(lost.is_hidden for lost in self.lost)
        yield (
            f"Real objects: {self.found_in_control:,} found in the control. Over all variants, {hidden:,} lost behind "
            f"a new vehicle, {len(self.lost) - hidden:,} lost though not hidden, and {self.gained:,} gained."
        )


def percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.0%} ({100 * estimate.low:.0f}-{100 * estimate.high:.0f})" if estimate else "-"


def degrees(estimate: Estimate | None) -> str:
    return f"{estimate.value:.1f} ({estimate.low:.1f}-{estimate.high:.1f})" if estimate else "-"


def case_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Group by group. Each fault has a column: 1 where it occurs, 0 where it does not, NaN where it cannot."""
    cases = pd.DataFrame(map(dict, outcomes)).sort_values(["group", "variant"], ignore_index=True)
    error_deg = cases["heading_error_deg"].astype(float)
    return cases.assign(
        heading_error_deg=error_deg,
        missed=error_deg.isna().astype(float),
        flipped=(error_deg > FLIP_DEG).astype(float).where(error_deg.notna()),
        askew=(error_deg > ASKEW_DEG).astype(float).where(error_deg <= FLIP_DEG),
    )


def make_score(manifest: Manifest, judge: Judge) -> Score:
    cases, factors = case_table(judge.outcomes), by_factor(manifest)
    return Score(
        suite=manifest.name,
        suite_digest=manifest.digest,
        threshold=judge.threshold,
        overall=_figures(Cell(name="all"), cases),
        by={factor: [_figures(cell, cases) for cell in cells] for factor, cells in factors.items()},
        by_range_and={
            factor: [[_figures(cell.within(band_m), cases) for band_m in BANDS_M] for cell in cells]
            for factor, cells in factors.items()
            if factor != "range"
        },
        weaknesses=list(find_weaknesses(suspects(manifest), cases)),
        groups_left_out=len(manifest.shortfall),
        found_in_control=judge.found_in_control,
        lost=judge.lost,
        gained=judge.gained,
        cases=judge.outcomes,
    )


def _figures(cell: Cell, cases: pd.DataFrame) -> Figures:
    own = cases[cell.holds(cases)]
    found = own[own["missed"] == 0]
    return Figures(
        cell=cell,
        cases=len(own),
        groups=own["group"].nunique(),
        recall=rate(1 - own["missed"].to_numpy(), own["group"].to_numpy()),
        heading_error_deg=mean_angle(found["heading_error_deg"].to_numpy(), found["group"].to_numpy()),
        flips=rate(found["flipped"].to_numpy(), found["group"].to_numpy()),
    )


def find_weaknesses(cells: Sequence[Cell], cases: pd.DataFrame) -> Iterator[Weakness]:
    distinct: dict[bytes, Cell] = {}
    for cell in cells:
        distinct.setdefault(cell.holds(cases).tobytes(), cell)
    cells, shape = list(distinct.values()), (cases["group"].nunique(), -1)
    masks, faults = np.array([cell.holds(cases).reshape(shape) for cell in cells]), ("missed", "flipped", "askew")
    for fault in faults:
        states = cases[fault].to_numpy().reshape(shape)
        failed, judged = states == 1, ~np.isnan(states)
        for number, p_value in weak_cells(masks, failed, judged, FALSE_ALARM_RATE / len(faults)):
            inside = masks[number]
            yield Weakness(
                fault=fault,
                cell=cells[number],
                failures=int(failed[inside].sum()),
                cases=int(judged[inside].sum()),
                failures_elsewhere=int(failed[~inside].sum()),
                cases_elsewhere=int(judged[~inside].sum()),
                p_value=p_value,
            )
