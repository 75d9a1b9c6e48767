"""A detector's score on a suite: one HTML file that needs nothing else, and the same figures as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boxplace.destinations import refuse_foreign, refuse_inside
from boxplace.drafts import staged
from boxplace.report.examples import SIZE_PX, Example, Line, box_lines, examples
from boxplace.report.outcome import Outcome
from boxplace.report.page import MAX_LISTED, render
from boxplace.report.polar import polar_plot
from boxplace.scoring.cells import BANDS_M
from boxplace.scoring.outcomes import HIDDEN_SHARE, Judge, Suite, nearby
from boxplace.scoring.score import ASKEW_DEG, FALSE_ALARM_RATE, Score, case_table, degrees, percent

MAX_WORST = 12
DETECTED = (255, 60, 255)
_STARTS = {"score.html": "<!doctype html><!-- boxplace score -->", "score.json": '{\n "format_version": 1,\n "suite": '}


@dataclass(frozen=True, eq=False)
class _Failure:
    case: Any  # Its row of the case table.
    example: Example
    detected: list[Line]


def write_score(suite: Suite, judge: Judge, score: Score, folder: Path) -> Path:
    """Gives the page."""
    refuse_inside(folder, suite.source.dataroot)
    for name, start in _STARTS.items():
        refuse_foreign(folder / name, start, "score")
    cases = case_table(score.cases)
    text = render(
        "robustness.html",
        score=score,
        manifest=suite.manifest,
        polar=polar_plot(cases),
        worst=list(_worst(suite, judge, score, cases)),
        lost=sorted(score.lost, key=lambda lost: lost.is_hidden)[:MAX_LISTED],
        bands_m=BANDS_M,
        size_px=SIZE_PX,
        most_listed=MAX_LISTED,
        limits={"askew_deg": ASKEW_DEG, "false_alarms": FALSE_ALARM_RATE, "hidden": HIDDEN_SHARE},
        rate=percent,
        degrees=degrees,
    )
    for name, content in {
        "score.json": score.model_dump_json(indent=1),
        "score.html": _STARTS["score.html"] + text,
    }.items():
        with staged(folder / name) as draft:
            draft.write_text(content, "utf-8")
    return folder / "score.html"


def _worst(suite: Suite, judge: Judge, score: Score, cases: pd.DataFrame) -> Iterator[_Failure]:
    """Those in weak cells first; then misses, the plainest first; then the largest heading errors."""
    is_weak = np.any([np.zeros(len(cases), bool), *(w.cell.holds(cases) for w in score.weaknesses)], axis=0)
    cases = cases.assign(weak=is_weak, plainness=cases["visible_share"] / cases["range_m"])
    failures = cases[(cases[["missed", "flipped", "askew"]] == 1).any(axis=1)]
    worst = failures.sort_values(["weak", "missed", "heading_error_deg", "plainness"], ascending=False).head(MAX_WORST)
    edits = Outcome.of_store(suite.store).edits
    shown = {
        e.edit.token: e
        for e in examples(suite.store, suite.source, edits[edits["token"].isin(worst["token"])], MAX_WORST)
    }
    for case in worst.itertuples():
        example = shown[case.token]
        near = nearby(example.box, judge.detections[case.variant][case.sample])
        boxes = [detection.box for detection in near if detection.detection_score >= score.threshold]
        yield _Failure(case, example, box_lines(example.camera, boxes, DETECTED))
