"""nuScenes tables for samples that each stand alone, as a scene of their own."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
from PIL import Image

from boxplace.datasets.clouds import Cloud
from boxplace.datasets.frames import ATTRIBUTES, Frame, Picture
from boxplace.datasets.nuscenes import tables as t
from boxplace.export.files import new_file, write_file
from boxplace.files import digest
from boxplace.store.tables import Row


class LoneSamples:
    def __init__(self, log: str, location: str, categories: Iterable[str]) -> None:
        self._log, self._location, self._categories = log, location, categories
        self._modalities: dict[str, str] = {}
        self.tables: dict[str, list[Row]] = defaultdict(list)

    def add_sample(self, key: str, scene_name: str) -> str:
        """Gives its token, which is the key's digest."""
        own = t.linked([{"token": digest(key), "timestamp": 0, "scene_token": digest(scene_name)}])
        scene = {"token": digest(scene_name), "name": scene_name, "log_token": digest(self._log), "description": ""}
        self.tables["sample"] += own
        self.tables["scene"].append(scene | t.span("sample", own))
        return digest(key)

    def add_file(self, key: str, frame: Frame, sensor: Picture | Cloud, channel: str, file: str) -> None:
        if isinstance(sensor, Picture):
            camera, self._modalities[channel] = sensor.camera, "camera"
            pose, intrinsic = camera.world_from_camera, camera.intrinsic.tolist()
            fields = {"width": camera.width_px, "height": camera.height_px, "fileformat": Path(file).suffix[1:]}
        else:
            pose, intrinsic, self._modalities[channel] = sensor.world_from_sensor, [], "lidar"
            fields = {"width": 0, "height": 0, "fileformat": "pcd"}
        token, mount = digest(key, channel), t.pose_fields(frame.world_from_ego.inverse() @ pose)
        self.tables["ego_pose"].append({"token": token, "timestamp": 0} | t.pose_fields(frame.world_from_ego))
        self.tables["calibrated_sensor"].append(
            {"token": token, "sensor_token": digest(channel), "camera_intrinsic": intrinsic} | mount
        )
        links = dict.fromkeys(("token", "ego_pose_token", "calibrated_sensor_token"), token)
        self.tables["sample_data"] += t.linked(
            [links | {"sample_token": digest(key), "timestamp": 0, "is_key_frame": True, "filename": file} | fields]
        )

    def write(self, dataroot: Path, version: str, **extra: object) -> None:
        with new_file(dataroot / t.NO_MAP) as file:
            Image.new("L", (1, 1)).save(file, "PNG")
        fixed = t.fixed_tables(self._log, self._location, t.NO_MAP, self._modalities, self._categories, ATTRIBUTES)
        for table, content in ({name: self.tables[name] for name in t.TABLES} | fixed | extra).items():
            write_file(dataroot / version / f"{table}.json", msgspec.json.encode(content))
