"""Finds the donors that a spot sees from nearly their own angle."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from boxplace.arrays import Floats, Mask
from boxplace.bank.donors import Donor, angles_rad, px_per_m
from boxplace.edits.types import Edit
from boxplace.geometry.poses import wrap_rad
from boxplace.preparing.scene_cache import read_rows

MAX_ENLARGEMENT = 1.3
MAX_AZIMUTH_ERROR_RAD = math.radians(3)  # Between a label's heading and the one that its pixels show.
MAX_PASSING_ERROR_RAD = math.radians(5)  # In a track's other frames. A vehicle's views lie at least so far apart.
MAX_ELEVATION_ERROR_RAD = math.radians(3.5)
# A vehicle's near end looks larger than its far end by its depth over its distance; that may change by so much.
MAX_PERSPECTIVE_CHANGE = 0.25
SIZE_TOLERANCE = 0.05  # From a size that the user gave.


class Bank:
    """Each donor counts twice: entry n + len(table) is donor n, mirrored."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.table = read_rows(files)

        def column(name: str) -> Floats:
            return np.array(self.table[name].to_pylist() * 2)

        self.instance, self.vehicle_class, self.category = map(column, ("instance", "vehicle_class", "category"))
        self.kind = np.char.lower(self.category)
        self.scene, self.night, self.px_per_m, self.road = map(column, ("scene", "night", "px_per_m", "road"))
        self.size_lwh_m, camera_m = column("size_lwh_m").reshape(-1, 3), column("camera_m").reshape(-1, 3)
        self.side = np.repeat([1, -1], len(self.table))
        azimuth_rad, self.elevation_rad = angles_rad(camera_m)
        self.azimuth_rad, self.sun_azimuth_rad = self.side * azimuth_rad, self.side * column("sun_azimuth_rad")
        self.range_m = np.linalg.norm(camera_m, axis=1)
        self.depth_m = (self.size_lwh_m[:, :2] * np.abs([np.cos(azimuth_rad), np.sin(azimuth_rad)]).T).sum(1)

    def instances_by_class(self) -> Counter[str]:
        return Counter(dict(zip(self.instance.tolist(), self.vehicle_class.tolist(), strict=True)).values())

    def text(self, column: str, entry: int) -> str:
        return str(self.table[column][entry % len(self.table)].as_py())

    def donor(self, entry: int) -> Donor:
        donor = Donor.from_table(self.table, entry % len(self.table))
        return donor if self.side[entry] > 0 else donor.mirrored()


@lru_cache(maxsize=1)
def open_bank(files: tuple[Path, ...]) -> Bank:
    return Bank(files)


@dataclass(frozen=True, eq=False)
class Match:
    turn_rad: Floats  # Per entry: what would bring the edit's heading to the one that the donor shows.
    right_angle: Mask
    large_enough: Mask


def match(bank: Bank, edit: Edit, max_turn_rad: float) -> Match:
    cameras_m = edit.stance.local(np.array([view.camera.position_m for view in edit.views]))
    azimuths_rad, elevations_rad = (angles[:, None] for angles in angles_rad(cameras_m))
    errors_rad = wrap_rad(azimuths_rad - bank.azimuth_rad)
    turn_rad = np.clip(errors_rad.mean(0), -max_turn_rad, max_turn_rad)
    perspective = bank.depth_m * np.abs(1 / bank.range_m - 1 / np.linalg.norm(cameras_m[0]))
    right_angle = (
        (np.abs(errors_rad - turn_rad) <= (MAX_AZIMUTH_ERROR_RAD if edit.is_anchor else MAX_PASSING_ERROR_RAD)).all(0)
        & (np.abs(elevations_rad - bank.elevation_rad) <= MAX_ELEVATION_ERROR_RAD).all(0)
        & (perspective <= MAX_PERSPECTIVE_CHANGE)
    )
    scale = max(px_per_m(view.camera, edit.box) for view in edit.views)
    return Match(turn_rad, right_angle, scale <= MAX_ENLARGEMENT * bank.px_per_m)


def covers(bank: Bank, entry: int, edit: Edit, turn_rad: float) -> bool:
    """Whether the entry's vehicle was seen from all the directions of the edit's track."""
    errors_rad = (
        angles_rad(edit.viewpoints_m)[0][:, None] - turn_rad - bank.azimuth_rad[bank.instance == bank.instance[entry]]
    )
    return bool((np.abs(wrap_rad(errors_rad)) <= MAX_PASSING_ERROR_RAD).any(1).all())


def of_kind(bank: Bank, edit: Edit) -> Mask:
    """The entries of the class, category and size that the slot asks for."""
    slot = edit.slot
    fitting = (bank.vehicle_class == slot.vehicle_class) & ((bank.kind == slot.category) | (not slot.category))
    for axis, given_m in enumerate(slot.size_lwh_m):
        if given_m:
            fitting &= np.abs(bank.size_lwh_m[:, axis] / given_m - 1) <= SIZE_TOLERANCE
    return np.asarray(fitting)
