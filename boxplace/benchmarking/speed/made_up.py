"""Made-up tables in the shape of nuScenes trainval, for timing. They name sensor files that do not exist."""

import math
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from boxplace.datasets.frames import ATTRIBUTES
from boxplace.datasets.nuscenes.tables import TABLES, Fields, fixed_tables, linked, span
from boxplace.datasets.road import METRES_PER_PIXEL
from boxplace.drafts import staged
from boxplace.files import digest

VERSION = "v1.0-trainval"
SCENES, _SAMPLES = 850, 40
_INSTANCES, _STAY_SAMPLES = 78, 18  # In a scene.
_CATEGORIES = ("vehicle.car", "vehicle.truck", "vehicle.bus.rigid", "human.pedestrian.adult", "movable_object.barrier")
_CORNERS = ("FRONT", "FRONT_LEFT", "FRONT_RIGHT", "BACK_LEFT", "BACK_RIGHT")
_MODALITIES = {
    **{f"RADAR_{corner}": "radar" for corner in _CORNERS},
    "LIDAR_TOP": "lidar",
    **{f"CAM_{corner}": "camera" for corner in (*_CORNERS, "BACK")},
}
_READINGS = {"radar": (256, "pcd"), "lidar": (390, "pcd.bin"), "camera": (232, "jpg")}  # In a scene.
_MAPS_PX = {
    "boston-seaport": (29795, 21181),
    "singapore-onenorth": (15856, 20250),
    "singapore-hollandvillage": (28083, 29229),
    "singapore-queenstown": (32286, 36871),
}
_SCENE_US, _DRIVE_M = 20 * 10**6, 100.0
_BLOCK_PX, _ROAD_PX = 1200, 140


def write_made_up(folder: Path, share: float) -> None:
    """`share` scales the number of scenes and the maps' area."""
    maps_px = {name: [round(side * math.sqrt(share)) for side in sides] for name, sides in _MAPS_PX.items()}
    places = [fixed_tables(name, name, f"maps/{name}.png", _MODALITIES, _CATEGORIES, ATTRIBUTES) for name in maps_px]
    fixed = places[0] | {table: [place[table][0] for place in places] for table in ("log", "map")}
    with staged(folder) as root, ExitStack() as stack:
        for name in (VERSION, "maps"):
            (root / name).mkdir(parents=True)
        for name, size_px in maps_px.items():
            _write_map(root / "maps" / f"{name}.png", *size_px)
        files = {table: stack.enter_context((root / VERSION / f"{table}.json").open("wb")) for table in TABLES}
        for number in range(max(round(SCENES * share), 1)):
            location = list(maps_px)[number % len(maps_px)]
            tables = _Scene(number, location, maps_px[location]).tables
            for table, rows in (tables if number else tables | fixed).items():
                files[table].write((b"," if number else b"[") + _one_value_a_line(rows)[1:-2])
        for file in files.values():
            file.write(b"\n]")


def _one_value_a_line(rows: list[Fields]) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(rows), indent=1)
    return text.replace(b"\n   ", b"\n").replace(b"\n  ", b"\n").replace(b"\n ", b"\n")


def _write_map(path: Path, width_px: int, height_px: int) -> None:
    image = Image.new("L", (width_px, height_px))
    pen = ImageDraw.Draw(image)
    for start_px in range(0, max(width_px, height_px), _BLOCK_PX):
        pen.line([(start_px, 0), (start_px + _BLOCK_PX, height_px)], 255, _ROAD_PX)
        pen.line([(0, start_px), (width_px, start_px + _BLOCK_PX)], 255, _ROAD_PX)
    image.save(path)


class _Scene:
    def __init__(self, number: int, location: str, map_px: list[int]) -> None:
        self.tables: dict[str, list[Fields]] = defaultdict(list)
        self._rng, self._start_us = np.random.default_rng(number), 1_531_883_530_449_377 + 2 * number * _SCENE_US
        self._start_m = np.append(self._rng.uniform(0.1, 0.8, 2) * map_px * METRES_PER_PIXEL, 0)
        (scene,), self._samples = self._tokens(1), self._tokens(_SAMPLES)
        self.tables["sample"] = linked(
            [
                {"token": token, "timestamp": self._start_us + place * _SCENE_US // _SAMPLES, "scene_token": scene}
                for place, token in enumerate(self._samples)
            ]
        )
        facts = {"token": scene, "log_token": digest(location), "name": f"scene-{number + 1:04}", "description": ""}
        self.tables["scene"] = [facts | span("sample", self.tables["sample"])]
        for channel, modality in _MODALITIES.items():
            self._record(channel, modality)
        for instance in self._tokens(_INSTANCES):
            self._label(instance)

    def _tokens(self, count: int) -> list[str]:
        return self._rng.bytes(16 * count).hex(" ", 16).split()

    def _rotations(self, count: int) -> list[list[float]]:
        wxyz = self._rng.normal(size=(count, 4)) * [1, 0.005, 0.005, 1]
        return list((wxyz / np.linalg.norm(wxyz, axis=1, keepdims=True)).tolist())

    def _record(self, channel: str, modality: str) -> None:
        (count, suffix), (mount,), is_camera = _READINGS[modality], self._tokens(1), modality == "camera"
        pose = {"translation": self._rng.uniform(0, 2, 3).tolist(), "rotation": self._rotations(1)[0]}
        intrinsic = [[1266.417203046554, 0.0, 816.2670197447984], [0.0, 1266.417203046554, 491.507], [0.0, 0.0, 1.0]]
        self.tables["calibrated_sensor"].append(
            {"token": mount, "sensor_token": digest(channel), **pose, "camera_intrinsic": intrinsic * is_camera}
        )
        way_m = (self._start_m + np.linspace(0, _DRIVE_M, count)[:, None] * [0.8, 0.6, 0]).tolist()
        rows = []
        for place, (token, wxyz) in enumerate(zip(self._tokens(count), self._rotations(count), strict=True)):
            sample, rest = divmod(place * _SAMPLES, count)
            time_us, is_key = self._start_us + place * _SCENE_US // count, rest < _SAMPLES
            name = f"n015-2018-07-18-11-07-57+0800__{channel}__{time_us}.{suffix}"
            self.tables["ego_pose"].append(
                {"token": token, "timestamp": time_us, "rotation": wxyz, "translation": way_m[place]}
            )
            rows.append(
                {
                    "token": token,
                    "sample_token": self._samples[sample],
                    "ego_pose_token": token,
                    "calibrated_sensor_token": mount,
                    "timestamp": time_us,
                    "fileformat": suffix[:3],
                    "is_key_frame": is_key,
                    "height": 900 * is_camera,
                    "width": 1600 * is_camera,
                    "filename": f"{'samples' if is_key else 'sweeps'}/{channel}/{name}",
                }
            )
        self.tables["sample_data"] += linked(rows)

    def _label(self, instance: str) -> None:
        first, category = self._rng.integers(_SAMPLES - _STAY_SAMPLES + 1), str(self._rng.choice(_CATEGORIES))
        centres_m = self._start_m + self._rng.uniform([-20, -20, 0.5], [_DRIVE_M, _DRIVE_M, 1], (_STAY_SAMPLES, 3))
        size_m = self._rng.uniform([1.7, 4, 1.4], [2.1, 5, 1.9]).round(3).tolist()
        yaw_rad = self._rng.uniform(-math.pi, math.pi)
        rows = [
            {
                "token": token,
                "sample_token": self._samples[first + place],
                "instance_token": instance,
                "visibility_token": str(place % 4 + 1),
                "attribute_tokens": [digest(ATTRIBUTES[first % 3])] if "barrier" not in category else [],
                "translation": centre_m,
                "size": size_m,
                "rotation": [math.cos(yaw_rad / 2), 0.0, 0.0, math.sin(yaw_rad / 2)],
                "num_lidar_pts": 7 * place,
                "num_radar_pts": place % 3,
            }
            for place, (token, centre_m) in enumerate(
                zip(self._tokens(_STAY_SAMPLES), centres_m.round(3).tolist(), strict=True)
            )
        ]
        self.tables["sample_annotation"] += linked(rows)
        self.tables["instance"].append(
            {"token": instance, "category_token": digest(category)} | span("annotation", rows)
        )
