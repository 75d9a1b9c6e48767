"""KITTI's text files. Their coordinates are the rectified camera's; ours stand on the road below it, with z up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxplace.arrays import Floats
from boxplace.errors import BoxplaceError
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose, wrap_rad

SIDE_TABLE = "boxplace_edits.csv"
CAMERA_HEIGHT_M = 1.65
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
    return numbers


def read_list(path: Path) -> set[str]:
    """Frame numbers, without the zeros that spreadsheets drop."""
    return {word.lstrip("0") for _, words in _lines(path) for word in words}


def read_marks(dataroot: Path) -> dict[tuple[str, int], str]:
    """In an export: the tokens of the new vehicles, by frame and line."""
    path = dataroot / SIDE_TABLE
    rows = [words[0].split(",") for _, words in _lines(path)][1:] if path.exists() else []
    if any(len(row) != 3 or not row[1].isdecimal() for row in rows):
        raise BoxplaceError(f"{path}: expected rows of frame,line,token")
    return {(frame, int(line)): token for frame, line, token in rows}


def read_labels(path: Path) -> list[Label]:
    labels = []
    for line, (category, *words) in _lines(path):
        values = _numbers(words, (14, 15), f"{path}, line {line}")  # A detector's results add a score.
        height_m, width_m, length_m = values[7:10]
        box = None
        if category.lower() != "dontcare":
            if min(values[7:10]) <= 0:
                raise BoxplaceError(f"{path}, line {line}: a {category} needs a size above zero")
            box = Box.standing(
                WORLD_FROM_RECTIFIED.apply(values[10:13]), (length_m, width_m, height_m), -values[13] - math.pi / 2
            )
        labels.append(Label(line, category, int(values[1]), values[3:7], box))
    return labels


def read_calibration(path: Path) -> Calibration:
    rows = {words[0].removesuffix(":"): words[1:] for _, words in _lines(path)}

    def matrix(name: str, count: int) -> Floats:
        return _numbers(rows.get(name, []), (count,), f"{path}, {name}").reshape(3, -1)

    projection = matrix("P2", 12)
    intrinsic = projection[:, :3]
    if np.linalg.det(intrinsic) <= 0:
        raise BoxplaceError(f"{path}, P2: is no camera's projection")
    # The colour camera sits beside the reference one: that is P2's fourth column.
    rectified_from_camera = Pose(np.eye(3), -np.linalg.solve(intrinsic, projection[:, 3]))
    world_from_lidar = None
    if "Tr_velo_to_cam" in rows:
        rectified_from_lidar = matrix("R0_rect", 9) @ matrix("Tr_velo_to_cam", 12)
        world_from_lidar = WORLD_FROM_RECTIFIED @ Pose(rectified_from_lidar[:, :3], rectified_from_lidar[:, 3])
    return Calibration(intrinsic, WORLD_FROM_RECTIFIED @ rectified_from_camera, world_from_lidar)


def read_plane(path: Path) -> list[float]:
    """The road's height as factors of 1, x and y."""
    rows = [words for _, words in _lines(path)]
    plane = _numbers(rows[-1] if rows else [], (4,), f"{path}, last line")
    normal = WORLD_FROM_RECTIFIED.rotation @ plane[:3]
    if abs(normal[2]) <= 0.9 * np.linalg.norm(normal):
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
