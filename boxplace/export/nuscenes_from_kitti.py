"""A KITTI source with a store's edits, as nuScenes tables. Each frame stands alone, so each is a scene."""

from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from boxplace.datasets.clouds import Cloud, cloud_bytes
from boxplace.datasets.frames import ATTRIBUTES, Annotation, Frame, Picture
from boxplace.datasets.nuscenes import tables as t
from boxplace.export.files import new_file, write_file, write_picture
from boxplace.export.nuscenes_tables import side_rows
from boxplace.export.source import Edited
from boxplace.files import digest
from boxplace.geometry.poses import Pose
from boxplace.labels.rays import rings_by_order
from boxplace.labels.relabel import recounted
from boxplace.store.tables import Row

VERSION = "v1.0-kitti"
_CATEGORIES = {
    "car": "vehicle.car",
    "van": "vehicle.car",
    "truck": "vehicle.truck",
    "cyclist": "vehicle.bicycle",
    "pedestrian": "human.pedestrian.adult",
    "person_sitting": "human.pedestrian.adult",
}
_OTHER = "static.other"  # Trams and Misc: no detection class.
_CAMERA, _LIDAR, _MAP = "CAM_FRONT", "LIDAR_TOP", "maps/none.png"


def convert_to_nuscenes(edited: Edited, draft: Path, copy: bool, edited_only: bool) -> None:
    sensors, categories = {_CAMERA: "camera", _LIDAR: "lidar"}, [*dict.fromkeys(_CATEGORIES.values()), _OTHER]
    tables = defaultdict(list, t.fixed_tables("kitti", "karlsruhe", _MAP, sensors, categories, ATTRIBUTES))
    splits, marks = defaultdict(list), {}
    for scene, frame, shard in edited.frames(edited_only):
        sample, name = digest(frame.token), f"kitti-{frame.token}"
        own = t.linked([{"token": sample, "timestamp": 0, "scene_token": digest(name)}])
        tables["sample"] += own
        tables["scene"].append(
            {"token": digest(name), "name": name, "log_token": digest("kitti"), "description": ""}
            | t.span("sample", own)
        )
        splits["kitti_val" if scene.held_out else "kitti_train"].append(name)
        _add_picture(tables, frame, frame.pictures[0], draft, copy)
        if frame.sweep:
            _add_sweep(tables, frame, frame.sweep, draft)
        for annotation in recounted(frame.annotations, frame.clouds):
            _add_annotation(tables, sample, annotation)
        if shard and scene.number not in marks:
            marks[scene.number] = side_rows(shard, edited.store.provenance.generator)
    with new_file(draft / _MAP) as file:  # The devkit wants one.
        Image.new("L", (1, 1)).save(file, "PNG")
    extra = {"splits": splits, t.SIDE_TABLE: [row for rows in marks.values() for row in rows]}
    for table, content in ({name: tables[name] for name in t.TABLES} | extra).items():
        write_file(draft / VERSION / f"{table}.json", msgspec.json.encode(content))


def _add_picture(tables: dict[str, list[Row]], frame: Frame, picture: Picture, draft: Path, copy: bool) -> None:
    camera, file = picture.camera, f"samples/{_CAMERA}/{picture.path.name}"
    write_picture(picture, draft / file, copy)
    size = {"width": camera.width_px, "height": camera.height_px, "fileformat": picture.path.suffix[1:]}
    _add_file(tables, frame, _CAMERA, camera.world_from_camera, camera.intrinsic.tolist(), {"filename": file} | size)


def _add_sweep(tables: dict[str, list[Row]], frame: Frame, sweep: Cloud, draft: Path) -> None:
    rows, file = sweep.read(), f"samples/{_LIDAR}/{frame.token}.pcd.bin"
    # New returns are out of the order that tells the rings, so they take the ring of the nearest elevation.
    old = len(rows) - len(sweep.change.added)
    rings, rise = (
        rings_by_order(np.arctan2(rows[:old, 1], rows[:old, 0])),
        rows[:, 2] / np.linalg.norm(rows[:, :3], axis=1),
    )
    ring_rise = np.bincount(rings, rise[:old]) / np.maximum(np.bincount(rings), 1)
    rings = np.append(rings, np.abs(rise[old:, None] - ring_rise).argmin(1))
    write_file(draft / file, cloud_bytes(np.column_stack([rows * [1, 1, 1, 255], rings.max() - rings])))
    _add_file(
        tables,
        frame,
        _LIDAR,
        sweep.world_from_sensor,
        [],
        {"filename": file, "width": 0, "height": 0, "fileformat": "pcd"},
    )


def _add_file(
    tables: dict[str, list[Row]], frame: Frame, channel: str, mount: Pose, intrinsic: object, fields: Row
) -> None:
    token = digest(frame.token, channel)
    tables["ego_pose"].append({"token": token, "timestamp": 0} | t.pose_fields(frame.world_from_ego))
    tables["calibrated_sensor"].append(
        {"token": token, "sensor_token": digest(channel), "camera_intrinsic": intrinsic} | t.pose_fields(mount)
    )
    links = {
        "token": token,
        "sample_token": digest(frame.token),
        "ego_pose_token": token,
        "calibrated_sensor_token": token,
    }
    tables["sample_data"] += t.linked([links | {"timestamp": 0, "is_key_frame": True} | fields])


def _add_annotation(tables: dict[str, list[Row]], sample: str, annotation: Annotation) -> None:
    instance = digest(annotation.token, "instance")
    row = {
        "token": annotation.token,
        "sample_token": sample,
        "instance_token": instance,
        "visibility_token": str(annotation.visibility or ""),
        "attribute_tokens": [digest(annotation.attribute)] if annotation.attribute == "cycle.with_rider" else [],
        "num_lidar_pts": annotation.lidar_points,
        "num_radar_pts": 0,
    }
    tables["sample_annotation"] += t.linked([row | t.box_fields(annotation.box)])
    category = digest(_CATEGORIES.get(annotation.category.lower(), _OTHER))
    tables["instance"].append({"token": instance, "category_token": category} | t.span("annotation", [row]))
