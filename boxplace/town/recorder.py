"""Records one scene of the town: sensor files, exact instance masks and table rows."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxplace.arrays import Ints
from boxplace.datasets.frames import exact_masks_file, visibility_level
from boxplace.datasets.nuscenes.tables import box_fields, pose_fields
from boxplace.files import digest
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.meshes.caster import RayCaster
from boxplace.town.layout import Layout
from boxplace.town.sensors import EGO_FROM_LIDAR, HEIGHT_PX, LIDAR_CHANNEL, MOUNTS, WIDTH_PX
from boxplace.town.stage import Stage, Weather
from boxplace.town.traffic import Vehicle, make_ego, make_traffic

Row = dict[str, Any]
CATEGORIES = {"car": "vehicle.car", "truck": "vehicle.truck", "bus": "vehicle.bus.rigid"}
FRAME_INTERVAL_S = 0.5
LABEL_MARGIN_M = 0.04  # Keeps a vehicle's noisy lidar points inside its box.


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
        self.chains: dict[tuple[str, str], list[Row]] = defaultdict(list)  # Rows that link by `prev` and `next`.

    def record_frame(self, time_s: float) -> None:
        sample = digest(self.name, time_s)
        self.chains["sample", ""].append(
            {"token": sample, "timestamp": self._timestamp_us(time_s), "scene_token": digest(self.name)}
        )
        stage = Stage(self.layout, self.weather, self.vehicles, time_s)
        world_from_lidar = self.ego.pose(time_s) @ EGO_FROM_LIDAR
        points = stage.scan(world_from_lidar, self.rng)
        points.tofile(self._path(self._add_file(sample, LIDAR_CHANNEL, time_s)))
        points_m = world_from_lidar.apply(points[:, :3].astype(float))
        shots = []
        for mount in MOUNTS:
            camera = mount.camera(self.ego.pose(time_s + mount.delay_s))
            picture, numbers = stage.photograph(camera)
            file = self._add_file(sample, mount.channel, time_s + mount.delay_s)
            Image.fromarray(picture).save(self._path(file), quality=92)
            Image.fromarray(numbers.astype(np.uint8)).save(self._path(exact_masks_file(file)))
            shots.append((camera, numbers))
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
                "num_radar_pts": 0,
            }
            self.chains["sample_annotation", instance].append(row | box_fields(box))

    def tables(self, log_token: str) -> dict[str, list[Row]]:
        tables: dict[str, list[Row]] = defaultdict(list, ego_pose=self.ego_poses)
        for (table, _), rows in self.chains.items():
            rows[0]["prev"] = rows[-1]["next"] = ""
            for earlier, later in pairwise(rows):
                earlier["next"], later["prev"] = later["token"], earlier["token"]
            tables[table] += rows
        for number, vehicle in enumerate(self.vehicles, 1):
            token = digest(self.name, "vehicle", number)
            row = {"token": token, "category_token": digest(CATEGORIES[vehicle.vehicle_class])}
            tables["instance"].append(row | _span("annotation", self.chains["sample_annotation", token]))
        scene = {"token": digest(self.name), "name": self.name, "log_token": log_token, "description": "Procedural"}
        tables["scene"].append(scene | _span("sample", tables["sample"]))
        return tables

    def _timestamp_us(self, time_s: float) -> int:
        return self.start_us + round(time_s * 1e6)

    def _path(self, file: str) -> Path:
        (self.root / file).parent.mkdir(parents=True, exist_ok=True)
        return self.root / file

    def _add_file(self, sample: str, channel: str, time_s: float) -> str:
        token, timestamp_us, is_camera = digest(sample, channel), self._timestamp_us(time_s), channel != LIDAR_CHANNEL
        world_from_ego: Pose = self.ego.pose(time_s)
        self.ego_poses.append({"token": token, "timestamp": timestamp_us} | pose_fields(world_from_ego))
        file = f"samples/{channel}/{self.name}__{channel}__{timestamp_us}.{'jpg' if is_camera else 'pcd.bin'}"
        self.chains["sample_data", channel].append(
            {
                "token": token,
                "sample_token": sample,
                "ego_pose_token": token,
                "calibrated_sensor_token": digest("calibration", channel),
                "timestamp": timestamp_us,
                "fileformat": "jpg" if is_camera else "pcd",
                "is_key_frame": True,
                "width": WIDTH_PX * is_camera,
                "height": HEIGHT_PX * is_camera,
                "filename": file,
            }
        )
        return file


def _span(kind: str, rows: list[Row]) -> Row:
    return {f"nbr_{kind}s": len(rows), f"first_{kind}_token": rows[0]["token"], f"last_{kind}_token": rows[-1]["token"]}


def _visible_share(vehicle: Vehicle, number: int, time_s: float, shots: list[tuple[Camera, Ints]]) -> float:
    box = vehicle.box(time_s)
    alone = RayCaster(vehicle.shape.fitted(box))
    seen_px = whole_px = 0
    for camera, numbers in shots:
        if (outline := camera.outline(box)).area > 0:
            window = Window.around(outline) & camera.window
            faces, _ = alone.cast(camera.position_m, camera.rays(window.pixels()[::2, ::2].reshape(-1, 2)))
            whole_px += (faces >= 0).sum()
            seen_px += (numbers[window.slices()][::2, ::2] == number).sum()
    return seen_px / max(whole_px, 1)
