"""How the dataset's real vehicles answer its lidar and its radars. New ones answer as one of them did."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from boxplace.arrays import Floats, Ints
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.clouds import RADAR_FIELDS, Cloud
from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.index import Dataset
from boxplace.geometry.boxes import Box
from boxplace.labels.rays import Rays
from boxplace.meshes.surfaces import Surface, likely_shapes
from boxplace.preparing.scene_cache import Prepare, ScenePart, cached_rows, read_rows

HABITS_FORMAT = 1
HABIT_SCENES = 20
BELT_SHARE = 0.6  # Of the height. Above it are windows, which send less back.
_QUANTILES = np.linspace(0, 100, 17)
_MIN_RAYS, _ALIKE = 3, 16
_WHEEL_M = 0.1  # Returns lower than this are the road's.
_RADAR_REACH_RAD = math.radians(80)
_NUMBERS = pa.list_(pa.float32())
_SCHEMA = pa.schema(
    {"vehicle_class": pa.string(), "is_radar": pa.bool_()}
    | dict.fromkeys(("range_m", "bearing_rad", "noise_m"), pa.float32())
    | dict.fromkeys(("kept", "intensities", "returns"), _NUMBERS)
)


@dataclass(frozen=True, eq=False)
class Paintwork:
    kept: Floats  # The share of rays that come back, below and above the belt.
    intensities: Floats  # Their quantiles, likewise.


def usual_surface(vehicle_class: str) -> Surface:
    return Surface(likely_shapes(vehicle_class)[0], 0.1, 0.05)


def is_above_belt(box: Box, points_m: Floats) -> Ints:
    return np.asarray(box.local(points_m)[:, 2] / box.size_lwh_m[2] + 0.5 > BELT_SHARE, int)


def range_and_bearing(cloud: Cloud, box: Box) -> tuple[float, float]:
    x_m, y_m, _ = cloud.world_from_sensor.inverse().apply(box.centre_m)
    return math.hypot(x_m, y_m), abs(math.atan2(y_m, x_m))


def measure_habits(dataset: Dataset, scene: SceneEntry, advance: Callable[[int], None]) -> ScenePart:
    return cached_rows(f"habits-{HABITS_FORMAT}", _SCHEMA, dataset, scene, lambda frames: map(_rows, frames), advance)


def habit_files(dataset: Dataset, edited: Sequence[SceneEntry], prepare: Prepare) -> tuple[Path, ...]:
    scenes = dataset.catalogue.donors_for(edited, HABIT_SCENES)
    return tuple(prepare(measure_habits, dataset, scenes, "lidar and radar samples"))


def _rows(frame: Frame) -> list[dict[str, Any]]:
    vehicles = [a for a in frame.annotations if a.vehicle_class and a.visibility in (0, 4) and not a.is_synthetic]
    rows = list(_radar_rows(frame, vehicles))
    if frame.sweep and vehicles:
        rays = Rays(frame.sweep, [annotation.box for annotation in frame.annotations])
        rows += [row for vehicle in vehicles if (row := _lidar_row(rays, vehicle))]
    return rows


def _lidar_row(rays: Rays, vehicle: Annotation) -> dict[str, Any] | None:
    box = vehicle.box
    chosen, directions = rays.towards(box)
    surface_m = usual_surface(vehicle.vehicle_class).entry(box, rays.origin_m, directions)
    free_m = rays.free_m(chosen, directions, box)
    reaching = np.isfinite(surface_m) & (free_m >= box.entry(rays.origin_m, directions) - 0.2)
    if reaching.sum() < _MIN_RAYS:
        return None
    returned = rays.rows[chosen] >= 0
    points_m = rays.origin_m + directions * np.where(returned, free_m, 0)[:, None]
    own = returned & box.grown(0, -_WHEEL_M).contains(points_m)
    fired = np.bincount(
        is_above_belt(box, rays.origin_m + directions[reaching] * surface_m[reaching, None]), minlength=2
    )
    bands, intensities = is_above_belt(box, points_m[own]), rays.source[rays.rows[chosen[own]], 3]
    by_band = [intensities[bands == band] if (bands == band).any() else intensities for band in (0, 1)]
    # A band that no ray of ours met goes by the whole vehicle.
    kept = np.where(fired > 0, np.bincount(bands, minlength=2) / np.maximum(fired, 1), own.sum() / fired.sum())
    return {
        "vehicle_class": vehicle.vehicle_class,
        "is_radar": False,
        "range_m": range_and_bearing(rays.cloud, box)[0],
        "kept": kept,
        "intensities": np.ravel([np.percentile(values if own.any() else [0], _QUANTILES) for values in by_band]),
        "noise_m": _noise_m(rays, chosen[own]),
    }


def _noise_m(rays: Rays, own: Ints) -> float:
    """From second differences along each ring, which a smooth body leaves near zero."""
    own = own[np.argsort(rays.rings[own], kind="stable")]
    rings = rays.rings[own]
    is_on_one_ring = rings[2:] == rings[:-2]
    bends_m = np.diff(rays.range_m[own], 2)[is_on_one_ring]
    return float(1.4826 * np.median(np.abs(bends_m)) / math.sqrt(6)) if len(bends_m) >= 30 else math.nan


def _radar_rows(frame: Frame, vehicles: Sequence[Annotation]) -> Iterator[dict[str, Any]]:
    for radar in frame.radars:
        rows = radar.read()
        points_m = radar.world_m(rows)
        for vehicle in vehicles:
            range_m, bearing_rad = range_and_bearing(radar, vehicle.box)
            if bearing_rad < _RADAR_REACH_RAD:
                place = {"vehicle_class": vehicle.vehicle_class, "range_m": range_m, "bearing_rad": bearing_rad}
                # Whether a return's height falls in the box depends on the slope, for new vehicles too.
                yield place | {"is_radar": True, "returns": rows[vehicle.box.grown(0, 9, 9).contains(points_m)].ravel()}


class Habits:
    def __init__(self, files: Sequence[Path]) -> None:
        self._table = read_rows(files)
        self._class, self._is_radar, self._range_m, self._bearing_rad, noise_m = (
            self._table[name].to_numpy() for name in ("vehicle_class", "is_radar", "range_m", "bearing_rad", "noise_m")
        )
        self.noise_m = float(np.median(noise_m[np.isfinite(noise_m)])) if np.isfinite(noise_m).any() else 0.02

    def paintwork(self, vehicle_class: str, range_m: float, rank: float) -> Paintwork | None:
        """Among real vehicles at a like range. `rank`, from 0 to 1, goes from the dullest to the brightest."""
        kept = {row: self._table["kept"][row].as_py() for row in self._alike(False, vehicle_class, range_m, None)}
        if not kept:
            return None
        row = sorted(kept, key=lambda row: sum(kept[row]))[int(rank * len(kept))]
        return Paintwork(np.array(kept[row]), np.reshape(self._table["intensities"][row].as_py(), (2, -1)))

    def radar_returns(self, vehicle_class: str, range_m: float, bearing_rad: float, rng: np.random.Generator) -> Floats:
        """Those of a real vehicle at a like range and bearing; often there are none."""
        alike = self._alike(True, vehicle_class, range_m, bearing_rad)
        values = (
            self._table["returns"][rng.choice(alike)].as_py() if len(alike) and bearing_rad < _RADAR_REACH_RAD else []
        )
        return np.array(values, np.float32).reshape(-1, len(RADAR_FIELDS))

    def _alike(self, is_radar: bool, vehicle_class: str, range_m: float, bearing_rad: float | None) -> Ints:
        rows = np.flatnonzero(self._is_radar == is_radar)
        unlike = np.abs(np.log((self._range_m[rows] + 1) / (range_m + 1))) + 0.5 * (self._class[rows] != vehicle_class)
        if bearing_rad is not None:
            unlike += np.abs(self._bearing_rad[rows] - bearing_rad)
        closest = np.argsort(unlike, kind="stable")[:_ALIKE]
        return np.asarray(rows[closest])


@lru_cache(maxsize=1)
def open_habits(files: tuple[Path, ...]) -> Habits:
    return Habits(files)
