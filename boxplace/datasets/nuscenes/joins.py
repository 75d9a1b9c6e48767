"""Joins the large nuScenes tables into the index's rows, column by column."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxplace.arrays import Floats, Ints
from boxplace.datasets.catalogue import vehicle_class
from boxplace.datasets.clouds import LIDAR_FIELDS, RADAR_FIELDS
from boxplace.datasets.index import SCHEMAS
from boxplace.datasets.lenses import lens_fault
from boxplace.datasets.nuscenes import tables as t
from boxplace.datasets.nuscenes.columns import Columns, follow
from boxplace.errors import BoxplaceError

_FIELDS = {"camera": 0, "lidar": len(LIDAR_FIELDS), "radar": len(RADAR_FIELDS)}


class Readings:
    """The rows of `sample_data`. `scenes` has each scene's number, by token."""

    def __init__(self, tables: Path, samples: t.ByToken[t.Sample], scenes: Mapping[str, int]) -> None:
        sensors = t.read_table(tables, "sensor", t.Sensor)
        calibrations = t.read_table(tables, "calibrated_sensor", t.Calibration)
        egos, files = Columns(tables, "ego_pose", t.Posed), Columns(tables, "sample_data", t.SampleData)
        names = files["filename"]
        for name in names.filter(pc.match_substring_regex(names, r"^/|\.\.|\x00")).to_pylist():
            t.checked_file(name, files.path)
        mounts, of_mount = follow(files["calibrated_sensor_token"], calibrations)
        used = [sensors[mount.sensor_token] for mount in mounts]
        self.unread_channels = tuple(sorted({sensor.channel for sensor in used if sensor.modality not in _FIELDS}))
        if self.unread_channels:
            files.keep(np.flatnonzero(np.array([sensor.modality in _FIELDS for sensor in used])[of_mount]))
            mounts, of_mount = follow(files["calibrated_sensor_token"], calibrations)
        _check_lenses(mounts, sensors, calibrations.path)
        rigs = [_mount_row(mount, sensors[mount.sensor_token], calibrations.path) for mount in mounts]
        own, of_sample = follow(files["sample_token"], samples)
        of_ego = egos.find(files["ego_pose_token"])
        _check_rotations(egos, of_ego)
        self._is_key = files["is_key_frame"].to_numpy(zero_copy_only=False)
        self._of_scene = np.array([scenes[sample.scene_token] for sample in own], int)[of_sample]
        self._scenes = len(scenes)
        times_us = np.where(self._is_key, np.array([sample.timestamp for sample in own])[of_sample], files["timestamp"])
        direct = {"sample": "sample_token", "file": "filename", "width_px": "width", "height_px": "height"}
        self._parts = [
            ({name: files[field] for name, field in direct.items()} | {"time_s": times_us / 1e6}, None),
            ({"ego_wxyz": egos["rotation"], "ego_m": egos["translation"]}, of_ego),
            (_by_column(rigs, "sensors", "channel modality intrinsic mount_wxyz mount_m fields"), of_mount),
        ]

    def batches(self, of_key_frames: bool) -> Iterator[pa.RecordBatch]:
        of_scene = np.where(self._is_key == of_key_frames, self._of_scene, -1)
        return _batches("sensors", self._parts, of_scene, self._scenes)


def _check_lenses(mounts: Sequence[t.Calibration], sensors: t.ByToken[t.Sensor], table: Path) -> None:
    """By all the fields of their rows, which dialects add to."""
    of_mount, of_sensor = (
        {row["token"]: row for row in t.read_json(path, list[t.Fields])} for path in (table, sensors.path)
    )
    for mount in mounts:
        sensor = sensors[mount.sensor_token]
        fields = of_sensor[sensor.token] | of_mount[mount.token]
        if sensor.modality == "camera" and (fault := lens_fault(np.array(mount.camera_intrinsic), fields)):
            raise BoxplaceError(f"{table}: {sensor.channel} {fault}")


def _mount_row(mount: t.Calibration, sensor: t.Sensor, table: Path) -> dict[str, Any]:
    if not any(mount.rotation):
        raise _no_rotation(table, mount.token)
    return {
        "channel": sensor.channel,
        "modality": sensor.modality,
        "intrinsic": [value for line in mount.camera_intrinsic for value in line],
        "mount_wxyz": mount.rotation,
        "mount_m": mount.translation,
        "fields": _FIELDS[sensor.modality],
    }


def annotation_batches(
    tables: Path, samples: t.ByToken[t.Sample], scenes: Mapping[str, int]
) -> Iterator[pa.RecordBatch]:
    categories, boxes = (
        t.read_table(tables, "category", t.Named),
        Columns(tables, "sample_annotation", t.SampleAnnotation),
    )
    instances, of_instance = follow(boxes["instance_token"], t.read_table(tables, "instance", t.Instance))
    names = [categories[instance.category_token].name for instance in instances]
    classes = {name: vehicle_class(name) for name in set(names)}
    own, of_sample = follow(boxes["sample_token"], samples)
    _check_rotations(boxes, np.arange(len(of_sample)))
    is_side = (tables / f"{t.SIDE_TABLE}.json").exists()
    made = Columns(tables, t.SIDE_TABLE, t.Row)["token"] if is_side else boxes["token"][:0]
    direct = {"sample": "sample_token", "token": "token", "instance": "instance_token", "wxyz": "rotation"}
    direct |= {"centre_m": "translation", "lidar_points": "num_lidar_pts", "radar_points": "num_radar_pts"}
    derived = {
        "attribute": _attributes(tables, boxes["attribute_tokens"]),
        "visibility": _visibilities(tables, boxes["visibility_token"]),
        "number": _places_within(of_sample) + 1,
        "is_synthetic": pc.is_in(boxes["token"], made),
        "size_lwh_m": pa.FixedSizeListArray.from_arrays(_numbers(boxes["size"])[:, [1, 0, 2]].ravel(), 3),
    }
    parts = [
        ({name: boxes[field] for name, field in direct.items()} | derived, None),
        ({"category": names, "vehicle_class": [classes[name] for name in names]}, of_instance),
    ]
    of_scene = np.array([scenes[sample.scene_token] for sample in own], int)[of_sample]
    return _batches("annotations", parts, of_scene, len(scenes))


def _attributes(tables: Path, lists: pa.Array) -> pa.Array:
    """The name of each list's first."""
    has_one = pc.list_value_length(lists).to_numpy() > 0
    firsts = lists.values.take(lists.offsets.to_numpy()[:-1][has_one])
    attributes, of_attribute = follow(firsts, t.read_table(tables, "attribute", t.Named))
    places = np.zeros(len(lists), int)
    places[has_one] = of_attribute + 1
    return pa.array(["", *(attribute.name for attribute in attributes)]).take(places)


def _visibilities(tables: Path, tokens: pa.Array) -> Ints:
    levels, encoded = t.visibility_levels(tables), tokens.dictionary_encode()
    return np.asarray(np.take([levels.get(token, 0) for token in encoded.dictionary.to_pylist()], encoded.indices), int)


def _places_within(groups: Ints) -> Ints:
    """How many earlier rows each row's group has."""
    order, places = np.argsort(groups, kind="stable"), np.zeros(len(groups), int)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


def _numbers(column: pa.Array) -> Floats:
    return np.asarray(column.flatten()).reshape(-1, column.type.list_size)


def _check_rotations(table: Columns, used: Ints) -> None:
    if len(zeros := used[~_numbers(table["rotation"]).any(1)[used]]):
        raise _no_rotation(table.path, table["token"][zeros[0]].as_py())


def _no_rotation(table: Path, token: str) -> BoxplaceError:
    return BoxplaceError(f"{table}: the rotation of '{token}' is all zeros")


def _by_column(rows: list[dict[str, Any]], table: str, names: str) -> dict[str, Any]:
    return {name: pa.array([row[name] for row in rows], SCHEMAS[table].field(name).type) for name in names.split()}


def _batches(
    table: str, parts: Sequence[tuple[Mapping[str, Any], Ints | None]], of_scene: Ints, scenes: int
) -> Iterator[pa.RecordBatch]:
    """One for each scene. A part is some columns and each row's place in them; rows of scene -1 are left out."""
    schema, order = SCHEMAS[table], np.argsort(of_scene, kind="stable")
    sources = [(pa.record_batch(dict(columns)), places) for columns, places in parts]
    for rows in np.split(order, np.searchsorted(of_scene[order], np.arange(scenes)))[1:]:
        taken = [source.take(rows if places is None else places[rows]) for source, places in sources]
        found = {name: batch[name] for batch in taken for name in batch.column_names}
        yield pa.record_batch(
            [found[f.name].cast(f.type) if f.name in found else pa.nulls(len(rows), f.type) for f in schema], schema
        )
