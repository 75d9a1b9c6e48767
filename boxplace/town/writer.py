"""Writes the town as a nuScenes dataroot."""

import json
from collections import defaultdict
from pathlib import Path

from boxplace.datasets.frames import ATTRIBUTES
from boxplace.datasets.nuscenes.tables import fixed_tables, pose_fields
from boxplace.destinations import refuse_occupied
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.progress import Progress
from boxplace.town.layout import LOCATION, layout_of
from boxplace.town.maps import write_expansion, write_raster
from boxplace.town.recorder import SEGMENTS, VERSION, Recorder, Row
from boxplace.town.sensors import EGO_FROM_LIDAR, EGO_FROM_RADAR, LIDAR_CHANNEL, MOUNTS, RADAR_CHANNEL


def write_town(
    folder: Path, scenes: int = 2, frames: int = 6, seed: int = 0, sweeps: bool = False, val_scenes: int = 0
) -> None:
    """Each seed is another town, with other scene names. The last `val_scenes` of the scenes are for validation."""
    if val_scenes >= scenes:
        raise BoxplaceError(f"val_scenes: {val_scenes} of {scenes} scenes leave none to train on")
    refuse_occupied(folder, "town")
    layout = layout_of(seed)
    log = f"town-{seed}"
    tables = defaultdict(list, _fixed_tables(log))
    progress = Progress("Town", scenes * frames, "frames")
    with staged(folder.resolve()) as root:
        for name in ("maps/expansion", VERSION):
            (root / name).mkdir(parents=True)
        write_raster(layout, root / tables["map"][0]["filename"])
        write_expansion(layout, root / "maps" / "expansion" / f"{LOCATION}.json")
        for number in range(scenes):
            recorder = Recorder(root, layout, seed, number, frames)
            for time_s in recorder.times_s:
                if sweeps and time_s:
                    recorder.record_sweeps(time_s)
                recorder.record_frame(time_s)
                progress.advance()
            for name, rows in recorder.tables(digest(log)).items():
                tables[name] += rows
        for name, rows in tables.items():
            (root / VERSION / f"{name}.json").write_text(json.dumps(rows))
        if val_scenes:
            names = [scene["name"] for scene in tables["scene"]]
            splits = {"town_train": names[:-val_scenes], "town_val": names[-val_scenes:]}
            (root / VERSION / "splits.json").write_text(json.dumps(splits))


def _fixed_tables(log: str) -> dict[str, list[Row]]:
    rig = [(mount.channel, "camera", mount.ego_from_camera, mount.intrinsic.tolist()) for mount in MOUNTS]
    rig += [(LIDAR_CHANNEL, "lidar", EGO_FROM_LIDAR, []), (RADAR_CHANNEL, "radar", EGO_FROM_RADAR, [])]
    modalities = {channel: modality for channel, modality, *_ in rig}
    return fixed_tables(log, LOCATION, "maps/town.png", modalities, SEGMENTS, ATTRIBUTES[:3]) | {
        "calibrated_sensor": [
            {"token": digest("calibration", channel), "sensor_token": digest(channel), "camera_intrinsic": intrinsic}
            | pose_fields(ego_from_sensor)
            for channel, _, ego_from_sensor, intrinsic in rig
        ],
    }
