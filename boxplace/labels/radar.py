"""Gives new vehicles radar returns. Radar reaches under and round a vehicle, so those behind it stay."""

from collections.abc import Sequence

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.clouds import RADAR_FIELDS, Cloud, CloudChange, with_motion
from boxplace.edits.types import Edit
from boxplace.files import seeded
from boxplace.labels.habits import Habits, range_and_bearing

_DEPTH_M = 0.6  # How far into the vehicle a return lies, on average.
_ID = RADAR_FIELDS.index("id")


def radar_change(
    radar: Cloud, vehicles: Sequence[tuple[Edit, float]], ego_velocity_m_s: Floats, habits: Habits
) -> CloudChange:
    """Each vehicle comes with the share of it that nothing hides."""
    parts = [_returns(radar, edit, share, ego_velocity_m_s, habits) for edit, share in vehicles]
    owners = [edit.slot.edit_id for (edit, _), rows in zip(vehicles, parts, strict=True) for _ in rows]
    if not owners:
        return CloudChange()
    rows = np.vstack(parts)
    rows[:, _ID] = radar.read()[:, _ID].max(initial=-1) + 1 + np.arange(len(rows))
    return CloudChange(added=rows, owners=tuple(owners))


def _returns(radar: Cloud, edit: Edit, share: float, ego_velocity_m_s: Floats, habits: Habits) -> Floats:
    rng, pose, box = seeded(edit.seed, radar.file), radar.world_from_sensor, edit.box
    rows = habits.radar_returns(edit.slot.vehicle_class, *range_and_bearing(radar, box), rng)
    rows = rows[rng.random(len(rows)) < share]
    if not len(rows):
        return rows
    aims_m = box.world_from_box.apply(rng.uniform(-0.45, 0.45, (len(rows), 3)) * box.size_lwh_m) - pose.translation_m
    entry = box.entry(pose.translation_m, aims_m)
    deeper = rng.exponential(_DEPTH_M, len(rows)) / np.linalg.norm(aims_m, axis=1)
    rows[:, :2] = (aims_m * np.minimum(entry + deeper, 1)[:, None] @ pose.rotation)[:, :2]  # It measures no height.
    return with_motion(rows, edit.velocity_m_s @ pose.rotation, ego_velocity_m_s @ pose.rotation)
