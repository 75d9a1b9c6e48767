"""The index: a catalogue, two Arrow files with one batch per scene, and each scene's piece of the map.

A worker maps the files into memory and reads only its own scene's batch.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from boxplace.datasets.catalogue import Catalogue, SceneEntry
from boxplace.datasets.frames import Annotation, Frame, Picture, Sweep
from boxplace.datasets.road import Road
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window

_TEXT, _COUNT, _NUMBERS = pa.string(), pa.int32(), pa.list_(pa.float64())
SCHEMAS = {
    "sensors": pa.schema(
        dict.fromkeys(("sample", "channel", "modality", "file"), _TEXT)
        | dict.fromkeys(("width_px", "height_px"), _COUNT)
        | dict.fromkeys(("intrinsic", "ego_wxyz", "ego_m", "mount_wxyz", "mount_m"), _NUMBERS)
        | {
            "fault": _TEXT,
            "time_s": pa.float64(),
            "lidar_fields": _COUNT,
            "plane": _NUMBERS,
            "unlabelled": pa.list_(pa.list_(_COUNT)),
        }
    ),
    "annotations": pa.schema(
        dict.fromkeys(("sample", "token", "instance", "category", "vehicle_class", "attribute"), _TEXT)
        | dict.fromkeys(("visibility", "lidar_points", "radar_points"), _COUNT)
        | dict.fromkeys(("wxyz", "centre_m", "size_lwh_m"), _NUMBERS)
    ),
}


def write_batches(index: Path, table: str, scenes: Iterable[list[dict[str, Any]]]) -> None:
    with pa.ipc.new_file(str(index / f"{table}.arrow"), SCHEMAS[table]) as writer:
        for rows in scenes:
            writer.write_batch(pa.RecordBatch.from_pylist(rows, SCHEMAS[table]))


def road_file(index: Path, scene_number: int) -> Path:
    return index / f"road-{scene_number}.npz"


@dataclass(frozen=True)
class Dataset:
    dataroot: Path
    index: Path

    def __reduce__(self) -> tuple[type, tuple[Path, Path]]:
        return Dataset, (self.dataroot, self.index)  # Workers read the catalogue themselves.

    @property
    def fingerprint(self) -> str:
        """The digest of the tables and maps."""
        return self.index.name

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.model_validate_json((self.index / "catalogue.json").read_bytes())

    def batch(self, table: str, scene: SceneEntry) -> pa.RecordBatch:
        return pa.ipc.open_file(pa.memory_map(str(self.index / f"{table}.arrow"))).get_batch(scene.number)

    def road(self, scene: SceneEntry) -> Road | None:
        """None for a source without maps."""
        path = road_file(self.index, scene.number)
        return Road.load(path) if path.exists() else None

    def frames(self, scene: SceneEntry) -> list[Frame]:
        """In time order."""
        sensors, annotations = defaultdict(list), defaultdict(list)
        for row in self.batch("sensors", scene).to_pylist():
            sensors[row["sample"]].append(row)
        for row in self.batch("annotations", scene).to_pylist():
            box = Box(Pose.from_wxyz(row.pop("wxyz"), row.pop("centre_m")), np.array(row.pop("size_lwh_m")))
            annotations[row.pop("sample")].append(Annotation(box=box, **row))
        return [self._frame(token, sensors[token], annotations[token]) for token in scene.samples]

    def _frame(self, token: str, sensors: list[dict[str, Any]], annotations: list[Annotation]) -> Frame:
        if fault := sensors[0]["fault"]:
            return Frame(token, Pose.from_yaw(0, [0, 0, 0]), (), None, (), unreadable=f"{self.dataroot}/{fault}")
        # The top lidar comes first: boxes are labelled at its time, so its ego pose is the frame's.
        sensors.sort(key=lambda row: (row["channel"] != "LIDAR_TOP", row["modality"] != "lidar", row["channel"]))
        egos = [Pose.from_wxyz(row["ego_wxyz"], row["ego_m"]) for row in sensors]
        pictures, sweep = [], None
        for row, world_from_ego in zip(sensors, egos, strict=True):
            pose = world_from_ego @ Pose.from_wxyz(row["mount_wxyz"], row["mount_m"])
            if row["modality"] == "camera":
                camera = Camera(pose, np.reshape(row["intrinsic"], (3, 3)), row["width_px"], row["height_px"])
                pictures.append(Picture(row["channel"], self.dataroot, row["file"], camera))
            elif sweep is None:
                sweep = Sweep(self.dataroot / row["file"], pose, row["lidar_fields"])
        first = sensors[0]
        plane = np.array(first["plane"]) if first["plane"] else None
        unlabelled = tuple(Window(*window) for window in first["unlabelled"] or ())
        return Frame(token, egos[0], tuple(pictures), sweep, tuple(annotations), first["time_s"], plane, unlabelled)
