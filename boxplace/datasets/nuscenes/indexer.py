"""Joins the nuScenes tables into the index."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boxplace.datasets.catalogue import Catalogue, SceneEntry, is_held_out
from boxplace.datasets.clouds import LIDAR_FIELDS, RADAR_FIELDS
from boxplace.datasets.frames import VISIBILITY_NAMES
from boxplace.datasets.index import road_file, write_batches
from boxplace.datasets.nuscenes import tables as t
from boxplace.datasets.nuscenes.maps import cut_roads
from boxplace.datasets.nuscenes.splits import Splits
from boxplace.errors import BoxplaceError
from boxplace.files import digest, digest_files
from boxplace.settings import VEHICLE_CLASSES

Rows = dict[str, list[dict[str, Any]]]  # By scene token.
_FIELDS = {"camera": 0, "lidar": len(LIDAR_FIELDS), "radar": len(RADAR_FIELDS)}


def vehicle_class(category: str) -> str:
    """`vehicle.bus.rigid` and a dialect's plain `bus` are both a bus; an ambulance is no detection class."""
    name = category.removeprefix("vehicle.").split(".")[0]
    name = {"construction": "construction_vehicle", "van": "car", "cyclist": "bicycle"}.get(name, name)
    return name if name in VEHICLE_CLASSES else ""


def _map_files(dataroot: Path, tables: Path) -> dict[str, Path]:
    """By log token: the map expansion where there is one, else the raster mask."""
    maps = t.read_table(tables, "map", t.Map)
    rasters = {log: t.checked_file(row.filename, maps.path) for row in maps.values() for log in row.log_tokens}
    logs = t.read_table(tables, "log", t.Log)
    files = {}
    for log in logs.values():
        expansion = dataroot / t.checked_file(f"maps/expansion/{log.location}.json", logs.path)
        raster = dataroot / rasters.get(log.token, "")
        if expansion.is_file():
            files[log.token] = expansion
        elif raster.suffix == ".png" and raster.is_file():
            files[log.token] = raster
    return files


def fingerprint(dataroot: Path, tables: Path) -> str:
    """Of all that the index is made from."""
    maps = sorted(set(_map_files(dataroot, tables).values()))
    return digest(
        tables.name, digest_files([*(tables / f"{name}.json" for name in t.TABLES), *tables.glob("splits.json"), *maps])
    )


def write_index(dataroot: Path, tables: Path, index: Path) -> None:
    scenes, samples = t.read_table(tables, "scene", t.Scene), t.read_table(tables, "sample", t.Sample)
    tokens = defaultdict(list)
    for sample in sorted(samples.values(), key=lambda sample: sample.timestamp):
        tokens[scenes[sample.scene_token].token].append(sample.token)
    used = [scene for scene in scenes.values() if tokens[scene.token]]
    if not used:
        raise BoxplaceError(f"{samples.path}: holds no samples")
    readings = _Readings(tables, samples)
    sensors = {scene.token: readings.rows(scene.token, of_key_frames=True) for scene in used}
    if bare := samples.keys() - {row["sample"] for rows in sensors.values() for row in rows}:
        raise BoxplaceError(f"{tables / 'sample_data.json'}: has no key frame for the sample '{min(bare)}'")
    index.mkdir()
    write_batches(index, "sweeps", (readings.rows(scene.token, of_key_frames=False) for scene in used))
    for name, rows in (("sensors", sensors), ("annotations", _annotation_rows(tables, samples))):
        write_batches(index, name, (rows[scene.token] for scene in used))
    maps, logs, splits = _map_files(dataroot, tables), t.read_table(tables, "log", t.Log), Splits(tables)
    for path in set(maps.values()):
        numbers = [number for number, scene in enumerate(used) if maps.get(scene.log_token) == path]
        paths_m = [np.array([row["ego_m"] for row in sensors[used[number].token]]) for number in numbers]
        for number, road in zip(numbers, cut_roads(path, paths_m), strict=True):
            road.save(road_file(index, number))
    entries = [
        SceneEntry(
            number=number,
            name=scene.name,
            samples=tuple(tokens[scene.token]),
            splits=splits.of(scene.name),
            held_out=is_held_out(splits.of(scene.name)),
            location=logs[scene.log_token].location,
            lacks=" and ".join(_lacks(scene.log_token in maps, sensors[scene.token])),
        )
        for number, scene in enumerate(used)
    ]
    attributes, categories = (
        tuple(row.name for row in t.read_table(tables, name, t.Named).values()) for name in ("attribute", "category")
    )
    catalogue = Catalogue(version=tables.name, scenes=tuple(entries), attributes=attributes, categories=categories)
    (index / "catalogue.json").write_text(catalogue.model_dump_json())


def _lacks(has_map: bool, sensors: list[dict[str, Any]]) -> Iterator[str]:
    if not has_map:
        yield "a map (maps/expansion/<location>.json, or the PNG that map.json names)"
    for modality in {"camera", "lidar"} - {row["modality"] for row in sensors}:
        yield f"a {modality}"


def _pose(row: t.Posed, table: Path) -> tuple[t.Wxyz, t.Triple]:
    if not any(row.rotation):
        raise BoxplaceError(f"{table}: the rotation of '{row.token}' is all zeros")
    return row.rotation, row.translation


class _Readings:
    """The rows of `sample_data`, joined one scene at a time, since the sweeps run into millions."""

    def __init__(self, tables: Path, samples: t.ByToken[t.Sample]) -> None:
        self._samples, self._sensors = samples, t.read_table(tables, "sensor", t.Sensor)
        self._mounts = t.read_table(tables, "calibrated_sensor", t.Calibration)
        self._egos, files = t.read_table(tables, "ego_pose", t.Posed), t.read_table(tables, "sample_data", t.SampleData)
        self._files: dict[tuple[str, bool], list[t.SampleData]] = defaultdict(list)
        for data in files.values():
            t.checked_file(data.filename, files.path)
            self._files[samples[data.sample_token].scene_token, data.is_key_frame].append(data)

    def rows(self, scene: str, of_key_frames: bool) -> list[dict[str, Any]]:
        return [row for data in self._files[scene, of_key_frames] if (row := self._row(data))]

    def _row(self, data: t.SampleData) -> dict[str, Any] | None:
        mount = self._mounts[data.calibrated_sensor_token]
        sensor, where = self._sensors[mount.sensor_token], self._mounts.path
        if sensor.modality not in _FIELDS:
            return None
        if any(mount.camera_distortion):
            raise BoxplaceError(f"{where}: {sensor.channel} has lens distortion; undistort its pictures first")
        if sensor.modality == "camera" and len(mount.camera_intrinsic) != 3:
            raise BoxplaceError(f"{where}: {sensor.channel} has no 3x3 camera_intrinsic")
        ego_wxyz, ego_m = _pose(self._egos[data.ego_pose_token], self._egos.path)
        mount_wxyz, mount_m = _pose(mount, where)
        return {
            "sample": data.sample_token,
            "channel": sensor.channel,
            "modality": sensor.modality,
            "file": data.filename,
            "width_px": data.width,
            "height_px": data.height,
            "intrinsic": [value for line in mount.camera_intrinsic for value in line],
            "ego_wxyz": ego_wxyz,
            "ego_m": ego_m,
            "mount_wxyz": mount_wxyz,
            "mount_m": mount_m,
            "time_s": (self._samples[data.sample_token] if data.is_key_frame else data).timestamp / 1e6,
            "fields": _FIELDS[sensor.modality],
        }


def _annotation_rows(tables: Path, samples: t.ByToken[t.Sample]) -> Rows:
    instances, categories = t.read_table(tables, "instance", t.Instance), t.read_table(tables, "category", t.Named)
    attributes = t.read_table(tables, "attribute", t.Named)
    visibilities = t.read_table(tables, "visibility", t.Visibility).values()
    levels = {row.token: VISIBILITY_NAMES.index(row.level) + 1 for row in visibilities if row.level in VISIBILITY_NAMES}
    classes = {token: vehicle_class(row.name) for token, row in categories.items()}
    annotations = t.read_table(tables, "sample_annotation", t.SampleAnnotation)
    rows: Rows = defaultdict(list)
    made = t.read_table(tables, t.SIDE_TABLE, t.Row).keys() if (tables / f"{t.SIDE_TABLE}.json").exists() else ()
    counts: Counter[str] = Counter()
    for row in annotations.values():
        counts[row.sample_token] += 1
        category = categories[instances[row.instance_token].category_token]
        wxyz, centre_m = _pose(row, annotations.path)
        rows[samples[row.sample_token].scene_token].append(
            {
                "sample": row.sample_token,
                "token": row.token,
                "instance": row.instance_token,
                "category": category.name,
                "vehicle_class": classes[category.token],
                "attribute": attributes[row.attribute_tokens[0]].name if row.attribute_tokens else "",
                "visibility": levels.get(row.visibility_token, 0),
                "lidar_points": row.num_lidar_pts,
                "radar_points": row.num_radar_pts,
                "number": counts[row.sample_token],
                "is_synthetic": row.token in made,
                "wxyz": wxyz,
                "centre_m": centre_m,
                "size_lwh_m": (row.size[1], row.size[0], row.size[2]),
            }
        )
    return rows
