"""The paper's metrics from judged paintings: means over classes and seeds, with 95% intervals over the seeds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, stats

from boxplace.arrays import Floats

_MIN_FID_SAMPLES = 8
_COLUMNS = {
    "maoe_rad": ("mAOE (rad)", ".3f"),
    "flips": ("Flips", ".1%"),
    "mate_m": ("mATE (m)", ".2f"),
    "fid": ("FID", ".0f"),
    "similarity": ("Exemplar similarity", ".3f"),
}


@dataclass(frozen=True)
class Figure:
    mean: float
    error: float = math.nan  # The standard error over the seeds.
    seeds: int = 1

    @classmethod
    def over(cls, values: Sequence[float]) -> Figure:
        known = [value for value in values if math.isfinite(value)]
        error = float(stats.sem(known)) if len(known) > 1 else math.nan
        return cls(float(np.mean(known)) if known else math.nan, error, len(known))

    @property
    def spread(self) -> float:
        """The standard deviation of the seeds."""
        return self.error * math.sqrt(self.seeds)

    @property
    def margin(self) -> float:
        return float(stats.t.ppf(0.975, self.seeds - 1)) * self.error

    def __format__(self, spec: str) -> str:
        if math.isnan(self.mean):
            return ""
        return f"{self.mean:{spec}}" + f" ± {self.margin:{spec}}" * math.isfinite(self.error)


@dataclass(frozen=True)
class Line:
    """One painter's task, before or after verification. Real pictures have no painter."""

    painter: str
    task: str
    stage: str
    asked: int
    judged: int
    figures: dict[str, Figure]


def frechet_distance(first: Floats, second: Floats) -> float:
    """Between the Gaussians of two sets of rows. The root's trace is a nuclear norm, which is exact for few rows."""
    a, b = ((rows - rows.mean(0)) / math.sqrt(len(rows) - 1) for rows in (first.astype(float), second.astype(float)))
    root = linalg.svdvals(linalg.qr(a, mode="economic")[1] @ linalg.qr(b, mode="economic")[1].T).sum()
    return float(np.square(first.mean(0) - second.mean(0)).sum() + np.square(a).sum() + np.square(b).sum() - 2 * root)


def lines_of(rows: pd.DataFrame, reference: Floats | None = None) -> Iterator[Line]:
    """`rows` has one row per case, painter and seed. `reference` has the Inception features of other real vehicles."""
    for (painter, task), group in rows.groupby(["painter", "task"], sort=False):
        judged = group[group["heading_error_rad"].notna()]
        kept = {"before": judged, "after": judged[judged["reason"] == ""]} if painter else {"": judged}
        for stage, chosen in kept.items():
            by_seed = pd.DataFrame([_metrics(one, reference) for _, one in chosen.groupby("seed")], columns=[*_COLUMNS])
            figures = {name: Figure.over(list(by_seed[name])) for name in _COLUMNS}
            yield Line(painter, task, stage, len(group), len(chosen), figures)


def _metrics(rows: pd.DataFrame, reference: Floats | None) -> dict[str, float]:
    values = pd.DataFrame(
        {
            "maoe_rad": rows["heading_error_rad"],
            "flips": rows["heading_error_rad"] > math.pi / 2,
            "mate_m": rows["centre_error_m"],
            "similarity": rows.get("similarity", math.nan),
        }
    )
    features, fid = rows["inception"].dropna() if "inception" in rows else (), math.nan
    if reference is not None and min(len(reference), len(features)) >= _MIN_FID_SAMPLES:
        fid = frechet_distance(np.stack(list(features)), reference)
    return dict(values.groupby(rows["vehicle_class"]).mean().mean()) | {"fid": fid}


def judge_note(errors_rad: pd.Series[float], well_read: int) -> str:
    return (
        f"On all {len(errors_rad):,} real views that are large and clear enough, the judge errs by "
        f"{errors_rad.mean():.3f} rad, with {(errors_rad > math.pi / 2).mean():.1%} flips. It reads {well_read:,} "
        "within 3 degrees, and only those become cases."
    )


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))


def table(lines: Sequence[Line]) -> str:
    rows = [
        [line.painter or "real pictures", line.task, line.stage, f"{line.judged:,} of {line.asked:,}"]
        + [format(line.figures[name], spec) for name, (_, spec) in _COLUMNS.items()]
        for line in lines
    ]
    return markdown(["Painter", "Task", "Verification", "Judged", *(title for title, _ in _COLUMNS.values())], rows)


def flat(lines: Sequence[Line], by_painter: bool = False) -> dict[str, float]:
    """For MLflow."""
    values = {}
    for line in lines:
        prefix = "/".join(filter(None, [line.painter * by_painter, line.task, line.stage]))
        values[f"{prefix}/judged_share"] = line.judged / line.asked
        for name, figure in line.figures.items():
            values |= {f"{prefix}/{name}": figure.mean, f"{prefix}/{name}_error": figure.error}
    return {name: value for name, value in values.items() if math.isfinite(value)}
