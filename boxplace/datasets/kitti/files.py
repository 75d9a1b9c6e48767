"""KITTI's text files. Their coordinates are the rectified camera's; ours stand on the road below it, with z up."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.lenses import lens_fault
from boxplace.errors import BoxplaceError
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose, wrap_rad

SIDE_TABLE = "boxplace_edits.csv"
CAMERA_HEIGHT_M = 1.65
MAX_TEXT_BYTES = 10_000_000
_MAX_SIDE_M, _MAX_NUMBER = 100, 1e6
_TRACKING_NAMES = {"r_rect": "r0_rect", "tr_velo_cam": "tr_velo_to_cam"}  # As the tracking set has them.
WORLD_FROM_RECTIFIED = Pose(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.array([0, 0, CAMERA_HEIGHT_M]))


@dataclass(frozen=True, eq=False)
class Label:
    line: int
    category: str
    occluded: int
    bounds_px: Floats  # Left, top, right, bottom.
    box: Box | None  # None for DontCare.


@dataclass(frozen=True, eq=False)
class Calibration:
    intrinsic: Floats
    world_from_camera: Pose
    world_from_lidar: Pose | None


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise BoxplaceError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 10**6} MB for a KITTI text file")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise BoxplaceError(f"{path}: cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise BoxplaceError(f"{path}: not UTF-8 text") from None
    return ((number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip())


def _numbers(words: list[str], counts: tuple[int, ...], where: str) -> Floats:
    try:
        numbers = np.array(words, float)
    except ValueError as error:
        raise BoxplaceError(f"{where}: {error}") from None
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        raise BoxplaceError(f"{where}: expected {counts[0]} finite numbers, separated by spaces")
    if np.abs(numbers).max() > _MAX_NUMBER:
        raise BoxplaceError(f"{where}: {words[np.abs(numbers).argmax()]} is far too large")
    return numbers


def read_list(path: Path) -> set[str]:
    """Frame numbers, without the zeros that spreadsheets drop. A file's name or path stands for its frame."""
    names = (name for _, words in _lines(path) for name in re.split('[,;"]', ",".join(words)) if name)
    return {re.sub(r"^.*[/\\]|\.(png|jpe?g|txt|bin)$", "", name).lstrip("0") for name in names}


def read_marks(dataroot: Path) -> dict[tuple[str, int], str]:
    """In an export: the tokens of the new vehicles, by frame and line."""
    path = dataroot / SIDE_TABLE
    rows = [words[0].split(",") for _, words in _lines(path)][1:] if path.exists() else []
    if any(len(row) != 3 or not re.fullmatch("[0-9]{1,9}", row[1]) for row in rows):
        raise BoxplaceError(f"{path}: expected rows of frame,line,token")
    return {(frame, int(line)): token for frame, line, token in rows}


def read_labels(path: Path) -> list[Label]:
    labels, first_lines = [], dict[tuple[float, ...], int]()
    for line, (category, *words) in _lines(path):
        values = _numbers(words, (14, 15), f"{path}, line {line}")  # A detector's results add a score.
        height_m, width_m, length_m = values[7:10]
        box = None
        if category.lower() != "dontcare":
            if not 0 < min(values[7:10]) <= max(values[7:10]) <= _MAX_SIDE_M:
                raise BoxplaceError(f"{path}, line {line}: a {category} needs a size above 0 and up to {_MAX_SIDE_M} m")
            if (first := first_lines.setdefault(tuple(values[7:14]), line)) != line:
                raise BoxplaceError(f"{path}, line {line}: repeats the box of line {first}")
            box = Box.standing(
                WORLD_FROM_RECTIFIED.apply(values[10:13]), (length_m, width_m, height_m), -values[13] - math.pi / 2
            )
        labels.append(Label(line, category, int(values[1]), values[3:7], box))
    return labels


def read_calibration(path: Path, with_lidar: bool = False) -> Calibration:
    rows: dict[str, list[str]] = {}
    lines: dict[str, int] = {}
    for line, words in _lines(path):
        name, *numbers = " ".join(words).replace(":", " ").split() or ["#"]
        key = _TRACKING_NAMES.get(name.lower(), name.lower())
        if not key.startswith("#") and rows.setdefault(key, numbers) != numbers:
            raise BoxplaceError(f"{path}, line {line}: {name} has other numbers in line {lines[key]}")
        lines.setdefault(key, line)

    def matrix(name: str, count: int) -> Floats:
        if name.lower() not in rows:
            raise BoxplaceError(f"{path}: has no line for {name}")
        return _numbers(rows[name.lower()], (count,), f"{path}, line {lines[name.lower()]}").reshape(3, -1)

    projection = matrix("P2", 12)
    intrinsic = projection[:, :3]
    if fault := lens_fault(intrinsic, rows):
        raise BoxplaceError(f"{path}, line {lines['p2']}: P2 {fault}")
    # The colour camera sits beside the reference one: that is P2's fourth column.
    rectified_from_camera = Pose(np.eye(3), -np.linalg.solve(intrinsic, projection[:, 3]))
    world_from_lidar = None
    if with_lidar:
        rectified_from_lidar = matrix("R0_rect", 9) @ matrix("Tr_velo_to_cam", 12)
        rotation = rectified_from_lidar[:, :3]
        if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02) or np.linalg.det(rotation) < 0:
            raise BoxplaceError(f"{path}, line {lines['tr_velo_to_cam']}: with R0_rect, this is no rigid transform")
        world_from_lidar = WORLD_FROM_RECTIFIED @ Pose(rotation, rectified_from_lidar[:, 3])
    return Calibration(intrinsic, WORLD_FROM_RECTIFIED @ rectified_from_camera, world_from_lidar)


def read_plane(path: Path) -> list[float]:
    """The road's height as factors of 1, x and y."""
    rows = [words for _, words in _lines(path)]
    plane = _numbers(rows[-1] if rows else [], (4,), f"{path}, last line")
    normal = WORLD_FROM_RECTIFIED.rotation @ plane[:3]
    if abs(normal[2]) <= max(0.9 * np.linalg.norm(normal), 1e-6):
        raise BoxplaceError(f"{path}: this plane is no road")
    return [float(value / -normal[2]) for value in (plane[3] - normal[2] * CAMERA_HEIGHT_M, *normal[:2])]


def label_line(kind: str, occluded: int, box: Box, camera: Camera, rectified_from_world: Pose) -> str:
    outline = camera.outline(box)
    truncated = 1 - outline.envelope.area / camera.hull(box).envelope.area
    bounds_px = np.clip(outline.bounds, 0, [camera.width_px - 1, camera.height_px - 1] * 2)
    seen = rectified_from_world @ box.world_from_box
    # KITTI's boxes stand upright in the camera's frame, so a tilted one is turned about its middle.
    bottom_m = seen.translation_m + np.array([0, box.size_lwh_m[2] / 2, 0])
    turn_rad = math.atan2(-seen.rotation[2, 0], seen.rotation[0, 0])
    alpha_rad = wrap_rad(turn_rad - math.atan2(bottom_m[0], bottom_m[2]))
    numbers = (alpha_rad, *bounds_px, *box.size_lwh_m[::-1], *bottom_m, turn_rad)
    return " ".join([kind, f"{max(truncated, 0):.2f}", str(occluded), *(f"{number:.2f}" for number in numbers)])


def calibration_lines(intrinsic: Floats, camera_from_lidar: Pose) -> list[str]:
    """Trainers read these by their order."""
    matrices = {f"P{number}": intrinsic @ np.eye(3, 4) for number in range(4)} | {
        "R0_rect": np.eye(3),
        "Tr_velo_to_cam": np.column_stack([camera_from_lidar.rotation, camera_from_lidar.translation_m]),
        "Tr_imu_to_velo": np.eye(3, 4),
    }
    return [f"{name}: {' '.join(f'{value:.12e}' for value in matrix.ravel())}" for name, matrix in matrices.items()]


def plane_lines(rectified_from_ground: Pose) -> list[str]:
    up = rectified_from_ground.rotation[:, 2]
    return [
        "# Plane",
        "Width 4",
        "Height 1",
        " ".join(f"{v:.6e}" for v in (*up, -up @ rectified_from_ground.translation_m)),
    ]
