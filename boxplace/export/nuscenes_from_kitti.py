"""A KITTI source with a store's edits, as nuScenes tables. Each frame stands alone, so each is a scene."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from boxplace.datasets.clouds import Cloud, cloud_bytes
from boxplace.datasets.frames import Annotation
from boxplace.datasets.nuscenes import tables as t
from boxplace.export.files import write_file, write_picture
from boxplace.export.lone_samples import LoneSamples
from boxplace.export.nuscenes_tables import side_rows
from boxplace.export.source import Edited
from boxplace.files import digest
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
_CAMERA, _LIDAR = "CAM_FRONT", "LIDAR_TOP"


def convert_to_nuscenes(edited: Edited, draft: Path, copy: bool, edited_only: bool) -> None:
    samples = LoneSamples("kitti", "karlsruhe", [*dict.fromkeys(_CATEGORIES.values()), _OTHER])
    splits, marks = defaultdict(list), {}
    for scene, frame, shard in edited.frames(edited_only):
        sample = samples.add_sample(frame.token, name := f"kitti-{frame.token}")
        splits["kitti_val" if scene.held_out else "kitti_train"].append(name)
        picture = frame.pictures[0]
        write_picture(picture, draft / (file := f"samples/{_CAMERA}/{picture.path.name}"), copy)
        samples.add_file(frame.token, frame, picture, _CAMERA, file)
        if frame.sweep:
            write_file(draft / (file := f"samples/{_LIDAR}/{frame.token}.pcd.bin"), _with_rings(frame.sweep))
            samples.add_file(frame.token, frame, frame.sweep, _LIDAR, file)
        for annotation in recounted(frame.annotations, frame.clouds):
            _add_annotation(samples.tables, sample, annotation)
        if shard and scene.number not in marks:
            marks[scene.number] = side_rows(shard, edited.store.provenance.generator)
    side_table = {t.SIDE_TABLE: [row for rows in marks.values() for row in rows]}
    samples.write(draft, VERSION, splits=splits, **side_table)


def _with_rings(sweep: Cloud) -> bytes:
    rows = sweep.read()
    # New returns are out of the order that tells the rings, so they take the ring of the nearest elevation.
    old = len(rows) - len(sweep.change.added)
    rings, rise = (
        rings_by_order(np.arctan2(rows[:old, 1], rows[:old, 0])),
        rows[:, 2] / np.linalg.norm(rows[:, :3], axis=1),
    )
    ring_rise = np.bincount(rings, rise[:old]) / np.maximum(np.bincount(rings), 1)
    rings = np.append(rings, np.abs(rise[old:, None] - ring_rise).argmin(1))
    return cloud_bytes(np.column_stack([rows * [1, 1, 1, 255], rings.max() - rings]))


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
