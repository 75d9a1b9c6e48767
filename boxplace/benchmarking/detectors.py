"""Lets the user's own camera detector be the judge: a dataroot with one sample per picture, and its results."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boxplace.benchmarking.cases import MAX_JUDGE_ERROR_RAD
from boxplace.benchmarking.figures import Line, judge_note, lines_of
from boxplace.benchmarking.painting import Painting
from boxplace.datasets.clouds import Cloud
from boxplace.datasets.frames import Picture
from boxplace.datasets.index import Dataset
from boxplace.errors import BoxplaceError
from boxplace.export.files import carry, new_file, save_like
from boxplace.export.lone_samples import LoneSamples
from boxplace.files import digest
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import wrap_rad
from boxplace.scoring.results import Detection, match, read_results

DATAROOT, CASES_FILE = "dataroot", "cases.json"
MATCH_WITHIN_M = 4.0  # The devkit's widest: the error of the centre is one of the figures.
_COLUMNS = ["case", "task", "painter", "seed", "reason", "vehicle_class", "sample", "labels"]


def write_picture_of(painting: Painting, dataroot: Path) -> dict[str, Any]:
    """Gives what the tables and the judging need to know of it."""
    case, key = painting.case, "/".join(map(str, (painting.case.task, painting.case.name, painting.seed)))
    source = painting.frame.picture(case.channel).path
    file = f"samples/{case.channel}/{digest(key)}{source.suffix}"
    assert painting.picture is not None
    with new_file(dataroot / file) as target:
        save_like(source, painting.picture, target)
    # The neighbours are there to claim their own detections.
    others = [
        (a.vehicle_class, a.box) for a in painting.frame.annotations if a.vehicle_class and a.token != case.target
    ]
    near = [(n, b) for n, b in others if np.linalg.norm(b.centre_m - painting.box.centre_m) < 3 * MATCH_WITHIN_M]
    labels = [[name, *box.centre_m.tolist(), box.yaw_rad] for name, box in [(case.vehicle_class, painting.box), *near]]
    origin = {"scene_number": case.scene_number, "source_sample": case.sample, "channel": case.channel}
    return {"key": key, "sample": digest(key), "file": file, "labels": labels} | origin


def write_tables(dataset: Dataset, rows: pd.DataFrame, out: Path) -> None:
    """They hold no annotation, so nothing can be trained on these unchecked pictures."""
    samples = LoneSamples("benchmark", dataset.catalogue.scenes[0].location, dataset.catalogue.categories)
    for number, group in rows.dropna(subset="sample").groupby("scene_number"):
        frames = {frame.token: frame for frame in dataset.frames(dataset.catalogue.scenes[int(number)])}
        for row in group.itertuples():
            frame = frames[row.source_sample]
            samples.add_sample(row.key, f"benchmark-{row.sample}")
            sensors: list[Picture | Cloud] = [*frame.pictures, *filter(None, [frame.sweep])]
            for sensor in sensors:
                is_edited = sensor.channel == row.channel
                samples.add_file(row.key, frame, sensor, sensor.channel, row.file if is_edited else sensor.file)
                carry([] if is_edited else [sensor.path], dataset.dataroot, out / DATAROOT, copy=False)
    samples.write(out / DATAROOT, dataset.catalogue.version)
    rows[_COLUMNS].to_json(out / CASES_FILE, orient="records")


def judge_by_results(out: Path, results: Path) -> tuple[list[Line], str]:
    """The figures, and how the detector does on the real pictures."""
    try:
        rows = pd.read_json(out / CASES_FILE, dtype=False)[_COLUMNS]
    except OSError, ValueError, KeyError:
        raise BoxplaceError(f"{out}: has no {CASES_FILE} from a benchmark with --for-detector") from None
    tokens = set(rows["sample"].dropna())
    found = read_results(results, tokens, tokens)
    errors = [_errors(row.labels, found[row.sample]) if row.sample in tokens else {} for row in rows.itertuples()]
    rows = rows.join(pd.DataFrame(errors, columns=["heading_error_rad", "centre_error_m"], dtype=float))
    real = rows[rows["task"] == "real"]
    if real["heading_error_rad"].isna().all():
        raise BoxplaceError(
            f"{results}: finds none of the {len(real):,} real vehicles; are its boxes in the world frame?"
        )
    selected = real.loc[real["heading_error_rad"] <= MAX_JUDGE_ERROR_RAD, "case"]
    note = judge_note(real["heading_error_rad"].dropna(), len(selected))
    return list(lines_of(rows[(rows["task"] == "place") | rows["case"].isin(selected)])), note


def _errors(labels: list[list[Any]], detections: list[Detection]) -> dict[str, float]:
    boxes = [(name, Box.standing(centre_m, (1, 1, 0), yaw_rad)) for name, *centre_m, yaw_rad in labels]
    if not (detection := match(boxes, detections, MATCH_WITHIN_M)[0]):
        return {}
    box, label = detection.box, boxes[0][1]
    return {
        "heading_error_rad": abs(wrap_rad(box.yaw_rad - label.yaw_rad)),
        "centre_error_m": float(np.hypot(*(box.centre_m - label.centre_m)[:2])),
    }
