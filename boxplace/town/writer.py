"""Writes the town as a nuScenes dataroot."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from boxplace.datasets.frames import VISIBILITY_NAMES
from boxplace.datasets.nuscenes.tables import pose_fields
from boxplace.files import digest, refuse_occupied, staged
from boxplace.progress import Progress
from boxplace.town.layout import LOCATION, make_layout
from boxplace.town.maps import write_expansion, write_raster
from boxplace.town.recorder import CATEGORIES, Recorder, Row
from boxplace.town.sensors import EGO_FROM_LIDAR, LIDAR_CHANNEL, MOUNTS

VERSION = "v1.0-town"


def write_town(folder: Path, scenes: int = 2, frames: int = 6, seed: int = 0) -> None:
    """Each seed is another town, with other scene names."""
    refuse_occupied(folder, "town")
    layout = make_layout(np.random.default_rng([seed, 0]))
    log_token = digest(LOCATION, seed)
    tables = defaultdict(list, _fixed_tables(log_token))
    progress = Progress("Town", scenes * frames, "frames")
    with staged(folder.resolve()) as root:
        for name in ("maps/expansion", VERSION):
            (root / name).mkdir(parents=True)
        write_raster(layout, root / tables["map"][0]["filename"])
        write_expansion(layout, root / "maps" / "expansion" / f"{LOCATION}.json")
        for number in range(scenes):
            recorder = Recorder(root, layout, seed, number, frames)
            for time_s in recorder.times_s:
                recorder.record_frame(time_s)
                progress.advance()
            for name, rows in recorder.tables(log_token).items():
                tables[name] += rows
        for name, rows in tables.items():
            (root / VERSION / f"{name}.json").write_text(json.dumps(rows))


def _fixed_tables(log_token: str) -> dict[str, list[Row]]:
    def named(*names: str) -> list[Row]:
        return [{"token": digest(name), "name": name, "description": ""} for name in names]

    rig = [(mount.channel, "camera", mount.ego_from_camera, mount.intrinsic.tolist()) for mount in MOUNTS]
    rig.append((LIDAR_CHANNEL, "lidar", EGO_FROM_LIDAR, []))
    return {
        "category": named(*CATEGORIES.values()),
        "attribute": named("vehicle.moving", "vehicle.stopped", "vehicle.parked"),
        "visibility": [
            {"token": str(n), "level": name, "description": ""} for n, name in enumerate(VISIBILITY_NAMES, 1)
        ],
        "log": [
            {"token": log_token, "logfile": "", "vehicle": "ego", "date_captured": "2023-11-14", "location": LOCATION}
        ],
        "map": [
            {"token": log_token, "category": "semantic_prior", "filename": "maps/town.png", "log_tokens": [log_token]}
        ],
        "sensor": [
            {"token": digest(channel), "channel": channel, "modality": modality} for channel, modality, *_ in rig
        ],
        "calibrated_sensor": [
            {"token": digest("calibration", channel), "sensor_token": digest(channel), "camera_intrinsic": intrinsic}
            | pose_fields(ego_from_sensor)
            for channel, _, ego_from_sensor, intrinsic in rig
        ],
    }
