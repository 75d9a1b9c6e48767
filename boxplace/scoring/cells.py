"""The sets of cases that a score speaks of: by level, viewing angle and class, each within a span of ranges."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from pydantic import BaseModel

from boxplace.arrays import Mask
from boxplace.scoring.results import CLASS_RANGES_M
from boxplace.suites.manifest import Manifest
from boxplace.suites.spec import level_name

EDGES_M = (0.0, 15.0, 25.0, 35.0, CLASS_RANGES_M["car"])
BANDS_M = tuple(pairwise(EDGES_M))
# By how far the heading is turned from the line of sight, either way.
VIEWS_DEG = {
    "tail-on": (0.0, 30.0),
    "oblique from behind": (30.0, 60.0),
    "side-on": (60.0, 120.0),
    "oblique from ahead": (120.0, 150.0),
    "head-on": (150.0, 181.0),
}
_BROAD_VIEWS_DEG = {"broadly tail-on": (0.0, 45.0), "broadly side-on": (45.0, 135.0), "broadly head-on": (135.0, 181.0)}


class Cell(BaseModel, frozen=True):
    name: str = ""
    variants: tuple[str, ...] = ()
    view_deg: tuple[float, float] | None = None
    vehicle_class: str = ""
    range_m: tuple[float, float] = (EDGES_M[0], EDGES_M[-1])

    def within(self, range_m: tuple[float, float]) -> Cell:
        near_m, far_m = range_m
        span = {(False, False): "", (True, False): f"beyond {near_m:g} m", (False, True): f"within {far_m:g} m"}.get(
            (near_m > EDGES_M[0], far_m < EDGES_M[-1]), f"{near_m:g} to {far_m:g} m"
        )
        return self.model_copy(update={"name": ", ".join(filter(None, [self.name, span])), "range_m": range_m})

    def holds(self, cases: pd.DataFrame) -> Mask:
        inside = cases["range_m"].between(*self.range_m, inclusive="left")
        if self.variants:
            inside &= cases["variant"].isin(self.variants)
        if self.view_deg:
            inside &= cases["view_deg"].abs().round(3).between(*self.view_deg, inclusive="left")
        if self.vehicle_class:
            inside &= cases["vehicle_class"] == self.vehicle_class
        return np.asarray(inside)


def by_factor(manifest: Manifest) -> dict[str, list[Cell]]:
    """Each list parts the cases. The suite's own factor comes first."""
    factor, classes = manifest.spec.factor, sorted({case.vehicle_class for case in manifest.cases})
    cells = {factor: [_of_levels(manifest, variant) for variant in manifest.levels]}
    cells.setdefault("range", [Cell().within(band_m) for band_m in BANDS_M])
    cells["viewing angle"] = [Cell(name=name, view_deg=span) for name, span in VIEWS_DEG.items()]
    if len(classes) > 1:
        cells.setdefault("class", [Cell(name=name, vehicle_class=name) for name in classes])
    return cells


def suspects(manifest: Manifest) -> list[Cell]:
    """Where weaknesses are looked for. Of those that hold the same cases, the first says it best."""
    kinds = [Cell(), *(cell for own in by_factor(manifest).values() for cell in own if cell.range_m == Cell().range_m)]
    kinds += [*_joined_levels(manifest), *(Cell(name=name, view_deg=span) for name, span in _BROAD_VIEWS_DEG.items())]
    near_m, *inner_m, far_m = EDGES_M
    spans_m = [(near_m, far_m), *((edge_m, far_m) for edge_m in inner_m[::-1])]
    spans_m += [*((near_m, edge_m) for edge_m in inner_m), *combinations(inner_m, 2)]
    return [kind.within(span_m) for kind in kinds for span_m in spans_m]


def _joined_levels(manifest: Manifest) -> Iterator[Cell]:
    factor, levels = manifest.spec.factor, manifest.levels
    if factor == "heading":
        pairs = (
            pair for pair in combinations(levels, 2) if abs(float(levels[pair[0]]) - float(levels[pair[1]])) == 180
        )
        yield from (_of_levels(manifest, *pair) for pair in pairs)
    elif factor in ("range", "occlusion", "cut-in"):
        rising = sorted(levels, key=lambda variant: float(levels[variant]))
        yield from (_of_levels(manifest, *rising[first:]) for first in range(1, len(rising)))


def _of_levels(manifest: Manifest, *variants: str) -> Cell:
    names = " or ".join(level_name(manifest.levels[variant]) for variant in variants)
    unit = {"heading": " deg", "range": " m", "occlusion": "%", "cut-in": " m"}.get(manifest.spec.factor, "")
    return Cell(name=f"{manifest.spec.factor} {names}{unit}", variants=variants)
