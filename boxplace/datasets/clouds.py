"""Lidar and radar files as rows of numbers that start with x, y and z in the sensor's frame, and changes to them."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from boxplace.arrays import Floats, Ints, Mask
from boxplace.errors import BadFrameError, raise_if_outage
from boxplace.geometry.poses import Pose
from boxplace.progress import timed

LIDAR_FIELDS = ("x", "y", "z", "intensity", "ring")  # KITTI has the first four.
RADAR_ROW = np.dtype(
    [
        *((name, "<f4") for name in "xyz"),
        ("dyn_prop", "i1"),
        ("id", "<i2"),
        *((name, "<f4") for name in ("rcs", "vx", "vy", "vx_comp", "vy_comp")),
        *((name, "i1") for name in ("is_quality_valid", "ambig_state", "x_rms", "y_rms")),
        *((name, "i1") for name in ("invalid_state", "pdh0", "vx_rms", "vy_rms")),
    ]
)
RADAR_FIELDS: tuple[str, ...] = RADAR_ROW.names or ()
BACKGROUND = ""  # The owner of a return from what a removed vehicle hid.
_EGO_RETURNS_M = 2.5  # Nearer rows are the ego vehicle's own body, or stand for rays that had no return.
_CHECKED_ROWS = 4096
_RADAR_LAYOUT = (
    f"FIELDS {' '.join(RADAR_FIELDS)}\n"
    f"SIZE {' '.join(str(RADAR_ROW[name].itemsize) for name in RADAR_FIELDS)}\n"
    f"TYPE {' '.join(RADAR_ROW[name].kind.upper() for name in RADAR_FIELDS)}\n"
)


@dataclass(frozen=True, eq=False)
class CloudChange:
    """Some rows go, and others are appended."""

    removed: Ints = field(default_factory=lambda: np.zeros(0, int))
    added: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    owners: tuple[str, ...] = ()  # Per added row: the edit whose vehicle it lies on.

    def __bool__(self) -> bool:
        return bool(len(self.removed) or len(self.added))

    def applied(self, rows: Floats) -> Floats:
        return np.vstack([np.delete(rows, self.removed, 0), self.added.reshape(-1, rows.shape[1])]) if self else rows


@dataclass(frozen=True, eq=False)
class Cloud:
    channel: str
    dataroot: Path
    file: str
    world_from_sensor: Pose
    fields: int = len(LIDAR_FIELDS)
    change: CloudChange = field(default_factory=CloudChange)  # Against the file.

    @property
    def path(self) -> Path:
        return self.dataroot / self.file

    @property
    def is_radar(self) -> bool:
        return self.fields == len(RADAR_FIELDS)

    @property
    def size_bytes(self) -> int:
        return self.path.stat().st_size if self.path.is_file() else 0

    def read(self) -> Floats:
        return self.change.applied(read_cloud(self.path, self.fields))

    def check(self) -> None:
        """A lidar file has no header. Rows of another length show as coordinates in the columns after z."""
        rest = self.read()[:_CHECKED_ROWS, 3:]
        rest = rest[np.isfinite(rest).all(1)]
        if not self.is_radar and ((rest[:, 0] < -1).any() or (rest[:, 1:] % 1).any()):  # Some write -1 for unknown.
            raise BadFrameError(f"{self.path}: lidar sweep is not rows of {', '.join(LIDAR_FIELDS[: self.fields])}")

    def world_m(self, rows: Floats) -> Floats:
        return self.world_from_sensor.apply(rows[:, :3].astype(float))

    def read_returns(self) -> Floats:
        """The rows of a lidar sweep that lie on the scene."""
        rows = self.read()
        return rows[are_returns(rows)]

    def read_world_m(self) -> Floats:
        return self.world_m(self.read_returns())

    def changed(self, later: CloudChange) -> Cloud:
        """`later` counts the rows as `read` gives them."""
        earlier = self.change
        if not (earlier and later):
            return replace(self, change=earlier or later)
        kept = np.delete(np.arange(len(read_cloud(self.path, self.fields))), earlier.removed)
        is_old = later.removed < len(kept)
        left = np.delete(np.arange(len(earlier.added)), later.removed[~is_old] - len(kept))
        added = np.vstack([rows.reshape(-1, self.fields) for rows in (earlier.added[left], later.added)])
        owners = (*(earlier.owners[row] for row in left), *later.owners)
        return replace(
            self, change=CloudChange(np.union1d(earlier.removed, kept[later.removed[is_old]]), added, owners)
        )


def are_returns(rows: Floats) -> Mask:
    """Which rows of a lidar sweep lie on the scene."""
    range_m2 = np.einsum("ij,ij->i", rows[:, :3], rows[:, :3])
    return np.asarray(np.isfinite(range_m2) & (range_m2 > _EGO_RETURNS_M**2))


def with_motion(rows: Floats, own_m_s: Floats, ego_m_s: Floats) -> Floats:
    """Radar rows with the motion of what they lie on. Both velocities are in the radar's frame."""
    outward = rows[:, :2] / np.linalg.norm(rows[:, :2], axis=1, keepdims=True)
    radial_m_s, rows = (outward * own_m_s[..., :2]).sum(1), rows.copy()
    speeds = RADAR_FIELDS.index("vx")
    rows[:, speeds : speeds + 2] = outward * radial_m_s[:, None] - ego_m_s[:2]
    rows[:, speeds + 2 : speeds + 4] = outward * radial_m_s[:, None]  # Less the ego vehicle's own motion.
    # Moving, oncoming or stationary.
    rows[:, RADAR_FIELDS.index("dyn_prop")] = np.select([radial_m_s > 0.5, radial_m_s < -0.5], [0, 2], 1)
    return rows


@timed("reading")
def read_cloud(path: Path, fields: int) -> Floats:
    kind = "radar" if fields == len(RADAR_FIELDS) else "lidar"
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise_if_outage(error, path)
        raise BadFrameError(f"{path}: unreadable {kind} sweep ({error.strerror})") from None
    if kind == "radar":
        return _radar_rows(raw, path)
    if not raw or len(raw) % (4 * fields):
        raise BadFrameError(f"{path}: lidar sweep is cut off, or not rows of {fields} float32")
    return np.frombuffer(raw, "<f4").reshape(-1, fields)


def _radar_rows(raw: bytes, path: Path) -> Floats:
    header, _, body = raw.partition(b"DATA binary\n")
    count = re.search(rb"^POINTS (\d{1,9})$", header, re.MULTILINE)
    if _RADAR_LAYOUT.encode() not in header or not count or len(body) < int(count[1]) * RADAR_ROW.itemsize:
        raise BadFrameError(f"{path}: radar sweep is cut off, or not in the binary PCD layout of nuScenes")
    records = np.frombuffer(body, RADAR_ROW, int(count[1]))
    rows = np.column_stack([records[name] for name in RADAR_FIELDS]).astype(np.float32)
    return np.asarray(rows[np.isfinite(rows[:, :3]).all(1)])


def cloud_bytes(rows: Floats) -> bytes:
    """The file that holds these rows."""
    if rows.shape[1] != len(RADAR_FIELDS):
        return rows.astype("<f4").tobytes()
    # The devkit takes one row of NaN for an empty sweep, and wants a byte after the last row.
    records = np.zeros(max(len(rows), 1), RADAR_ROW)
    records["x"] = np.nan
    for name, values in zip(RADAR_FIELDS, rows.T, strict=True):
        records[name][: len(rows)] = values
    header = (
        f"# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\n{_RADAR_LAYOUT}COUNT{' 1' * len(RADAR_FIELDS)}\n"
        f"WIDTH {len(records)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(records)}\nDATA binary\n"
    )
    return header.encode() + records.tobytes() + b"\n"
