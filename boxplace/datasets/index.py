"""The index: a catalogue, three Arrow files with one batch per scene, and each scene's piece of the map.

A worker maps the files into memory and reads only its own scene's batch.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from boxplace.datasets.catalogue import Catalogue, SceneEntry
from boxplace.datasets.clouds import Cloud
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.nuscenes.maps import cut_roads
from boxplace.datasets.road import Road
from boxplace.datasets.timeline import Reading, Timeline
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import remembered_digest
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window

Absent = tuple[tuple[int, str], ...]  # Scene numbers, each with a modality whose files are not on disk.
_TEXT, _COUNT, _NUMBERS = pa.string(), pa.int32(), pa.list_(pa.float64())
_READINGS = pa.schema(
    dict.fromkeys(("sample", "channel", "modality", "file"), _TEXT)
    | dict.fromkeys(("width_px", "height_px"), _COUNT)
    | dict.fromkeys(("intrinsic", "ego_wxyz", "ego_m", "mount_wxyz", "mount_m"), _NUMBERS)
    | {"fault": _TEXT, "time_s": pa.float64(), "fields": _COUNT}
    | {"plane": _NUMBERS, "unlabelled": pa.list_(pa.list_(_COUNT))}
)
SCHEMAS = {
    "sensors": _READINGS,  # Of key frames.
    "sweeps": _READINGS,
    "annotations": pa.schema(
        dict.fromkeys(("sample", "token", "instance", "category", "vehicle_class", "attribute"), _TEXT)
        | dict.fromkeys(("visibility", "lidar_points", "radar_points", "number"), _COUNT)
        | dict.fromkeys(("wxyz", "centre_m", "size_lwh_m"), _NUMBERS)
        | {"is_synthetic": pa.bool_()}
    ),
}


def write_batches(index: Path, table: str, scenes: Iterable[pa.RecordBatch | list[dict[str, Any]]]) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4" if table == "sweeps" else None)  # Most of the index's size.
    with pa.ipc.new_file(str(index / f"{table}.arrow"), SCHEMAS[table], options=options) as writer:
        for rows in scenes:
            writer.write_batch(pa.RecordBatch.from_pylist(rows, SCHEMAS[table]) if isinstance(rows, list) else rows)


@lru_cache(maxsize=4)
def _catalogue(index: Path, absent: Absent) -> Catalogue:
    """Each task brings a new Dataset, and an index never changes."""
    if not absent:
        return Catalogue.model_validate_json((index / "catalogue.json").read_bytes())
    whole = _catalogue(index, ())
    scenes = list(whole.scenes)
    for number, modality in absent:
        scenes[number] = scenes[number].without_files(modality)
    return whole.model_copy(update={"scenes": tuple(scenes)})


@dataclass(frozen=True)
class Dataset:
    dataroot: Path
    index: Path
    absent: Absent = ()

    def __reduce__(self) -> tuple[type, tuple[Path, Path, Absent]]:
        return Dataset, (self.dataroot, self.index, self.absent)  # Workers read the catalogue themselves.

    def as_on_disk(self) -> Dataset:
        """The index is of the tables alone, and a download can hold only some of their scenes."""
        absent = []
        for scene in self.catalogue.scenes:
            gone = (kind for kind, files in scene.ends.items() if not any((self.dataroot / f).is_file() for f in files))
            if modality := next(gone, None):
                absent.append((scene.number, modality))
        return replace(self, absent=tuple(absent))

    @property
    def fingerprint(self) -> str:
        """The digest of the tables and maps."""
        return self.index.name

    @property
    def catalogue(self) -> Catalogue:
        return _catalogue(self.index, self.absent)

    def batch(self, table: str, scene: SceneEntry) -> pa.RecordBatch:
        return pa.ipc.open_file(pa.memory_map(str(self.index / f"{table}.arrow"))).get_batch(scene.number)

    def road(self, scene: SceneEntry) -> Road | None:
        """None for a source without maps."""
        own = self.catalogue.scenes[scene.number]
        self.cut_roads([own])
        return Road.load(self._road_file(own)) if own.map_file else None

    def cut_roads(self, scenes: Iterable[SceneEntry]) -> None:
        """A map takes seconds and a gigabyte to read, so all its roads are cut when one is first needed."""
        for name in sorted({s.map_file for s in scenes if s.map_file and not self._road_file(s).exists()}):
            path, on_it = self.dataroot / name, [scene for scene in self.catalogue.scenes if scene.map_file == name]
            if not path.is_file() or remembered_digest([path]) != self.catalogue.map_digests[name]:
                raise BoxplaceError(f"{path}: is gone or has changed since the dataset was opened")
            paths_m = [np.asarray(self.batch("sensors", scene)["ego_m"].flatten()).reshape(-1, 3) for scene in on_it]
            for scene, road in zip(on_it, cut_roads(path, paths_m), strict=True):
                with staged(self._road_file(scene)) as draft:
                    road.save(draft)

    def frames(self, scene: SceneEntry) -> list[Frame]:
        """In time order."""
        sensors, annotations = defaultdict(list), defaultdict(list)
        for row in self.batch("sensors", scene).to_pylist():
            sensors[row["sample"]].append(row)
        for row in self.batch("annotations", scene).to_pylist():
            box = Box(Pose.from_wxyz(row.pop("wxyz"), row.pop("centre_m")), np.array(row.pop("size_lwh_m")))
            annotations[row.pop("sample")].append(Annotation(box=box, **row))
        return [self._frame(token, sensors[token], annotations[token]) for token in scene.samples]

    def timeline(self, scene: SceneEntry) -> Timeline:
        """With the sweeps that are on disk. Downloads of key frames alone list them all the same."""
        rows = [row for row in self.batch("sweeps", scene).to_pylist() if (self.dataroot / row["file"]).is_file()]
        return Timeline.of(self.frames(scene), [self._reading(row) for row in rows])

    def has_sweeps(self, scene: SceneEntry) -> bool:
        """Downloads come by sensor, so one file of each channel tells."""
        batch = self.batch("sweeps", scene)
        files = dict(zip(batch["channel"].to_pylist(), batch["file"].to_pylist(), strict=True))
        return any((self.dataroot / file).is_file() for file in files.values())

    def _road_file(self, scene: SceneEntry) -> Path:
        return self.index / f"road-{scene.number}.npz"

    def _reading(self, row: dict[str, Any]) -> Reading:
        world_from_ego = Pose.from_wxyz(row["ego_wxyz"], row["ego_m"])
        pose, place = world_from_ego @ Pose.from_wxyz(row["mount_wxyz"], row["mount_m"]), (self.dataroot, row["file"])
        if row["modality"] != "camera":
            return Reading(row["time_s"] or 0, world_from_ego, Cloud(row["channel"], *place, pose, row["fields"]))
        camera = Camera(pose, np.reshape(row["intrinsic"], (3, 3)), row["width_px"], row["height_px"])
        return Reading(row["time_s"] or 0, world_from_ego, Picture(row["channel"], *place, camera))

    def _frame(self, token: str, rows: list[dict[str, Any]], annotations: list[Annotation]) -> Frame:
        if fault := rows[0]["fault"]:
            return Frame(token, Pose.from_yaw(0, [0, 0, 0]), (), None, (), unreadable=f"{self.dataroot}/{fault}")
        # The top lidar comes first: boxes are labelled at its time, so its ego pose is the frame's.
        rows.sort(key=lambda row: (row["channel"] != "LIDAR_TOP", row["modality"] != "lidar", row["channel"]))
        readings, first = [self._reading(row) for row in rows], rows[0]
        clouds = [reading.sensor for reading in readings if isinstance(reading.sensor, Cloud)]
        return Frame(
            token,
            readings[0].world_from_ego,
            tuple(reading.sensor for reading in readings if isinstance(reading.sensor, Picture)),
            next((cloud for cloud in clouds if not cloud.is_radar), None),
            tuple(annotations),
            readings[0].time_s,
            np.array(first["plane"]) if first["plane"] else None,
            tuple(Window(*window) for window in first["unlabelled"] or ()),
            radars=tuple(cloud for cloud in clouds if cloud.is_radar and cloud.path.is_file()),
        )
