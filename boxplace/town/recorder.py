"""Records one scene of the town: sensor files, exact instance masks and table rows."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxplace.arrays import Floats, Ints
from boxplace.datasets.clouds import cloud_bytes
from boxplace.datasets.frames import exact_depth_file, exact_masks_file, visibility_level
from boxplace.datasets.nuscenes.tables import box_fields, linked, pose_fields, span
from boxplace.files import digest
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.meshes.caster import RayCaster
from boxplace.town.layout import Layout
from boxplace.town.sensors import (
    EGO_FROM_LIDAR,
    EGO_FROM_RADAR,
    HEIGHT_PX,
    LIDAR_CHANNEL,
    MOUNTS,
    RADAR_CHANNEL,
    WIDTH_PX,
    Mount,
)
from boxplace.town.stage import Stage, Weather
from boxplace.town.traffic import Vehicle, make_ego, make_traffic

Row = dict[str, Any]
CATEGORIES = {"car": "vehicle.car", "truck": "vehicle.truck", "bus": "vehicle.bus.rigid"}
VERSION = "v1.0-town"
SEGMENTS = ("noise", "flat.driveable_surface", "static.manmade", *CATEGORIES.values())  # By lidarseg index.
FRAME_INTERVAL_S = 0.5
SWEEPS_PER_FRAME = 10  # Of the lidar, the key frame's included. The other sensors have one half-way.
LABEL_MARGIN_M = 0.04  # Keeps a vehicle's noisy lidar points inside its box.
_ENDINGS = {LIDAR_CHANNEL: "pcd.bin", RADAR_CHANNEL: "pcd"}


class Recorder:
    def __init__(self, root: Path, layout: Layout, seed: int, number: int, frames: int) -> None:
        self.root, self.layout = root, layout
        self.name = f"town-{seed}-{number:04}"
        self.start_us = 1_700_000_000_000_000 + number * 3_600_000_000
        self.rng = np.random.default_rng([seed, 1, number])
        self.times_s = np.arange(frames) * FRAME_INTERVAL_S
        self.weather = Weather.draw(layout, self.rng)
        self.ego = make_ego(self.times_s[-1], self.rng)
        self.vehicles = make_traffic(layout, self.ego, self.times_s, self.rng)
        self.ego_poses: list[Row] = []
        self.lidarseg: list[Row] = []
        self.chains: dict[tuple[str, str], list[Row]] = defaultdict(list)  # Rows that link by `prev` and `next`.

    def record_frame(self, time_s: float) -> None:
        sample = digest(self.name, time_s)
        self.chains["sample", ""].append(
            {"token": sample, "timestamp": self._timestamp_us(time_s), "scene_token": digest(self.name)}
        )
        stage = Stage(self.layout, self.weather, self.vehicles, time_s)
        points_m, numbers = self._scan(stage, sample, time_s, "samples")
        self._write_lidarseg(numbers)
        echoes_m = self._listen(stage, sample, time_s, "samples")
        shots = [self._shoot(stage, sample, mount, time_s + mount.delay_s, "samples") for mount in MOUNTS]
        for number, vehicle in enumerate(self.vehicles, 1):
            box = vehicle.box(time_s).grown(LABEL_MARGIN_M)
            instance = digest(self.name, "vehicle", number)
            row = {
                "token": digest(sample, number),
                "sample_token": sample,
                "instance_token": instance,
                "visibility_token": str(visibility_level(_visible_share(vehicle, number, time_s, shots))),
                "attribute_tokens": [digest("vehicle.moving" if vehicle.drive.speed_m_s else "vehicle.parked")],
                "num_lidar_pts": int(box.contains(points_m).sum()),
                "num_radar_pts": int(box.contains(echoes_m).sum()),
            }
            self.chains["sample_annotation", instance].append(row | box_fields(box))

    def record_sweeps(self, key_time_s: float) -> None:
        """Those that lead up to a key frame."""
        sample = digest(self.name, key_time_s)
        for step in range(1, SWEEPS_PER_FRAME):
            time_s = key_time_s - FRAME_INTERVAL_S * (1 - step / SWEEPS_PER_FRAME)
            stage = Stage(self.layout, self.weather, self.vehicles, time_s)
            self._scan(stage, sample, time_s, "sweeps")
            if step == SWEEPS_PER_FRAME // 2:
                self._listen(stage, sample, time_s, "sweeps")
                for mount in MOUNTS:
                    self._shoot(stage, sample, mount, time_s, "sweeps")

    def _scan(self, stage: Stage, sample: str, time_s: float, folder: str) -> tuple[Floats, Ints]:
        world_from_lidar = self.ego.pose(time_s) @ EGO_FROM_LIDAR
        rows, numbers = stage.scan(world_from_lidar, self.rng)
        self._path(self._add_file(sample, LIDAR_CHANNEL, time_s, folder)).write_bytes(cloud_bytes(rows))
        return world_from_lidar.apply(rows[:, :3].astype(float)), numbers

    def _listen(self, stage: Stage, sample: str, time_s: float, folder: str) -> Floats:
        world_from_radar = self.ego.pose(time_s) @ EGO_FROM_RADAR
        rows = stage.listen(world_from_radar, self.ego.velocity_m_s, self.rng)
        self._path(self._add_file(sample, RADAR_CHANNEL, time_s, folder)).write_bytes(cloud_bytes(rows))
        return world_from_radar.apply(rows[:, :3].astype(float))

    def _shoot(self, stage: Stage, sample: str, mount: Mount, time_s: float, folder: str) -> tuple[Camera, Ints]:
        camera = mount.camera(self.ego.pose(time_s))
        picture, numbers, depth_m = stage.photograph(camera)
        file = self._add_file(sample, mount.channel, time_s, folder)
        Image.fromarray(picture).save(self._path(file), quality=92)
        Image.fromarray(numbers.astype(np.uint16)).save(self._path(exact_masks_file(file)))
        if folder == "samples":
            depth_cm = np.minimum(100 * depth_m, np.iinfo(np.uint16).max).astype(np.uint16)
            Image.fromarray(depth_cm).save(self._path(exact_depth_file(file)), compress_level=1)
        return camera, numbers

    def _write_lidarseg(self, numbers: Ints) -> None:
        token = self.chains["sample_data", LIDAR_CHANNEL][-1]["token"]
        segments = [1, *(SEGMENTS.index(CATEGORIES[vehicle.vehicle_class]) for vehicle in self.vehicles), 2]
        file = f"lidarseg/{VERSION}/{token}_lidarseg.bin"
        np.array(segments, np.uint8)[np.minimum(numbers, len(segments) - 1)].tofile(self._path(file))
        self.lidarseg.append({"token": token, "sample_data_token": token, "filename": file})

    def tables(self, log_token: str) -> dict[str, list[Row]]:
        tables: dict[str, list[Row]] = defaultdict(list, ego_pose=self.ego_poses, lidarseg=self.lidarseg)
        for (table, _), rows in self.chains.items():
            tables[table] += linked(rows)
        for number, vehicle in enumerate(self.vehicles, 1):
            token = digest(self.name, "vehicle", number)
            row = {"token": token, "category_token": digest(CATEGORIES[vehicle.vehicle_class])}
            tables["instance"].append(row | span("annotation", self.chains["sample_annotation", token]))
        scene = {"token": digest(self.name), "name": self.name, "log_token": log_token, "description": "Procedural"}
        tables["scene"].append(scene | span("sample", tables["sample"]))
        return tables

    def _timestamp_us(self, time_s: float) -> int:
        return self.start_us + round(time_s * 1e6)

    def _path(self, file: str) -> Path:
        (self.root / file).parent.mkdir(parents=True, exist_ok=True)
        return self.root / file

    def _add_file(self, sample: str, channel: str, time_s: float, folder: str) -> str:
        timestamp_us, ending = self._timestamp_us(time_s), _ENDINGS.get(channel, "jpg")
        token, is_camera = digest(sample, channel, timestamp_us), ending == "jpg"
        world_from_ego: Pose = self.ego.pose(time_s)
        self.ego_poses.append({"token": token, "timestamp": timestamp_us} | pose_fields(world_from_ego))
        file = f"{folder}/{channel}/{self.name}__{channel}__{timestamp_us}.{ending}"
        self.chains["sample_data", channel].append(
            {
                "token": token,
                "sample_token": sample,
                "ego_pose_token": token,
                "calibrated_sensor_token": digest("calibration", channel),
                "timestamp": timestamp_us,
                "fileformat": "jpg" if is_camera else "pcd",
                "is_key_frame": folder == "samples",
                "width": WIDTH_PX * is_camera,
                "height": HEIGHT_PX * is_camera,
                "filename": file,
            }
        )
        return file


def _visible_share(vehicle: Vehicle, number: int, time_s: float, shots: list[tuple[Camera, Ints]]) -> float:
    box = vehicle.box(time_s)
    alone = RayCaster(vehicle.shape.fitted(box))
    seen_px = whole_px = 0
    for camera, numbers in shots:
        if (outline := camera.outline(box)).area > 0:
            window = Window.around(outline) & camera.window
            faces, _ = alone.cast(camera.position_m, camera.rays(window.pixels()[::2, ::2].reshape(-1, 2)))
            whole_px += int((faces >= 0).sum())
            seen_px += int((numbers[window.slices()][::2, ::2] == number).sum())
    return seen_px / max(whole_px, 1)
