"""Some of a nuScenes source's key frames, unedited, as a dataroot in which every link resolves."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import msgspec

from boxplace.datasets.index import Dataset
from boxplace.datasets.nuscenes import tables as t
from boxplace.export.files import write_file
from boxplace.export.nuscenes import carry_rest

Rows = list[t.Fields]


def write_excerpt(source: Dataset, samples: Collection[str], draft: Path) -> None:
    """In each scene the samples must follow one another."""
    folder = source.dataroot / source.catalogue.version
    kept = sorted(_rows(folder, "sample", "token", samples), key=lambda row: row["timestamp"])
    places = {row["token"]: place for place, row in enumerate(kept)}
    annotations = _rows(folder, "sample_annotation", "sample_token", places)
    readings = _between_key_frames(_rows(folder, "sample_data", "sample_token", places), kept, folder)
    tracks = _grouped(sorted(annotations, key=lambda row: places[row["sample_token"]]), "instance_token")
    drives = _grouped(kept, "scene_token")
    tables = {
        "scene": [row | t.span("sample", drives[row["token"]]) for row in _rows(folder, "scene", "token", drives)],
        "sample": _closed(kept),
        "sample_data": _closed(readings),
        "ego_pose": _rows(folder, "ego_pose", "token", {row["ego_pose_token"] for row in readings}),
        "sample_annotation": _closed(annotations),
        "instance": [r | t.span("annotation", tracks[r["token"]]) for r in _rows(folder, "instance", "token", tracks)],
    }
    for name, column, owners in (
        ("lidarseg", "sample_data_token", readings),
        ("panoptic", "sample_data_token", readings),
        (t.SIDE_TABLE, "token", annotations),
    ):
        if (folder / f"{name}.json").exists():
            tables[name] = _rows(folder, name, column, {row["token"] for row in owners})
    for name, rows in tables.items():
        write_file(draft / folder.name / f"{name}.json", msgspec.json.encode(rows))
    carry_rest(source.dataroot, source.dataroot, [folder], draft, copy=False)


def _rows(folder: Path, table: str, column: str, values: Collection[str]) -> Rows:
    """One at a time, since a whole table as dicts can take many gigabytes."""
    rows = map(msgspec.json.decode, t.read_json(folder / f"{table}.json", list[msgspec.Raw]))
    return [row for row in rows if row[column] in values]


def _grouped(rows: Rows, column: str) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _closed(rows: Rows) -> Rows:
    tokens = {row["token"] for row in rows}
    return [row | {way: "" for way in ("prev", "next") if row.get(way) not in tokens} for row in rows]


def _between_key_frames(readings: Rows, samples: Rows, folder: Path) -> Rows:
    """A scene starts and ends with a key frame: for a sweep beyond those the devkit has no boxes to interpolate."""
    scenes = {row["token"]: row["scene_token"] for row in samples}
    calibrations = t.read_table(folder, "calibrated_sensor", t.Calibration)
    chains = [
        (scenes[row["sample_token"]], calibrations[row["calibrated_sensor_token"]].sensor_token) for row in readings
    ]
    key_times = defaultdict(list)
    for chain, row in zip(chains, readings, strict=True):
        if row["is_key_frame"]:
            key_times[chain].append(row["timestamp"])
    return [
        row
        for chain, row in zip(chains, readings, strict=True)
        if (times := key_times[chain]) and min(times) <= row["timestamp"] <= max(times)
    ]
