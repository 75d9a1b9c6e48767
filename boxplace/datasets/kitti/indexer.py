"""Indexes a KITTI object folder. Each frame is a world of its own, and a scene is a fixed block of frames."""

from collections import defaultdict
from collections.abc import Container
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from boxplace.datasets.catalogue import Catalogue, SceneEntry, is_held_out, vehicle_class
from boxplace.datasets.frames import ATTRIBUTES
from boxplace.datasets.index import write_batches
from boxplace.datasets.kitti.files import (
    SIDE_TABLE,
    Label,
    read_calibration,
    read_labels,
    read_list,
    read_marks,
    read_plane,
)
from boxplace.datasets.pictures import opened_picture
from boxplace.errors import BadFrameError, BoxplaceError
from boxplace.files import digest, remembered_digest
from boxplace.geometry.poses import Pose
from boxplace.progress import log
from boxplace.settings import VEHICLE_CLASSES

KITTI = "KITTI"  # In place of a version.
BLOCK_FRAMES = 25
_VISIBILITY = {0: 4, 1: 2, 2: 1, 3: 1}  # Fully visible, partly and largely occluded, and too hidden to tell.
_ORIGIN = {"ego_wxyz": [1, 0, 0, 0], "ego_m": [0, 0, 0]}
_CLASSES = {*VEHICLE_CLASSES, "van", "cyclist", "pedestrian", "person_sitting", "tram", "misc", "dontcare"}
Row = dict[str, Any]


def find_folder(dataroot: Path) -> Path | None:
    return next((folder for folder in (dataroot / "training", dataroot) if (folder / "label_2").is_dir()), None)


def fingerprint(dataroot: Path, folder: Path) -> str:
    """Of all that the index is made from. The pictures and sweeps count by name and size."""
    texts = sorted(path for name in ("label_2", "calib", "planes") for path in (folder / name).glob("*.txt"))
    sensors = sorted(path for name in ("image_2", "velodyne") for path in (folder / name).glob("[!.]*"))
    # An export's links lead nowhere once its source has moved.
    names = [(str(path.relative_to(dataroot)), path.is_file() and path.stat().st_size) for path in texts + sensors]
    readable = filter(Path.is_file, [*texts, *split_lists(folder), dataroot / SIDE_TABLE])
    return digest(names, [path.name for path in split_lists(folder)], remembered_digest(readable))


def split_lists(folder: Path) -> list[Path]:
    """They lie beside `training`, also when that folder itself is given as the dataroot."""
    return sorted(path for parent in (folder, folder.resolve().parent) for path in parent.glob("ImageSets/*.txt"))


def write_index(dataroot: Path, folder: Path, index: Path) -> None:
    names = sorted(path.stem for path in folder.glob("label_2/[!.]*.txt"))
    pictures, sweeps = _by_frame(folder / "image_2"), _by_frame(folder / "velodyne")
    if not names or not pictures:
        raise BoxplaceError(f"{folder / ('image_2' if names else 'label_2')}: is missing or empty")
    lists = {path.stem.lower(): read_list(path) for path in split_lists(folder)}
    by_splits = defaultdict(list)
    for name in names:
        # The numbers in test.txt are those of the folder `testing`.
        by_splits[
            tuple(split for split, listed in lists.items() if name.lstrip("0") in listed and split != "test")
        ].append(name)
    scenes: list[SceneEntry] = []
    for splits, group in by_splits.items():
        for block in (group[start : start + BLOCK_FRAMES] for start in range(0, len(group), BLOCK_FRAMES)):
            facts = {"splits": splits, "held_out": is_held_out(splits), "location": ""}
            scenes.append(SceneEntry(number=len(scenes), name=f"{block[0]}-{block[-1]}", samples=tuple(block), **facts))
    sensors, annotations, marks = {}, {}, read_marks(dataroot)
    for name in names:
        try:
            labels = read_labels(folder / "label_2" / f"{name}.txt")
            picture = _only(pictures[name]) or folder / "image_2" / f"{name}.png"
            sensors[name], annotations[name] = (
                _sensor_rows(dataroot, folder, name, picture, _only(sweeps[name]), labels),
                _annotation_rows(name, labels, marks),
            )
        except BoxplaceError as error:  # The frame is skipped and counted wherever it is used.
            sensors[name], annotations[name] = (
                [{"sample": name, "fault": str(error).removeprefix(f"{dataroot}/")} | _ORIGIN],
                [],
            )
    _warn_of_misspelt_classes(folder, [row for rows in annotations.values() for row in rows])
    index.mkdir()
    for table, rows in (("sensors", sensors), ("annotations", annotations), ("sweeps", {})):
        write_batches(index, table, ([row for name in scene.samples for row in rows.get(name, ())] for scene in scenes))
    catalogue = Catalogue(format="kitti", version=KITTI, scenes=tuple(scenes), attributes=ATTRIBUTES)
    (index / "catalogue.json").write_text(catalogue.model_dump_json())


def _by_frame(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in sorted(folder.glob("[!.]*")):
        files[path.stem].append(path)
    return files


def _only(files: list[Path]) -> Path | None:
    """A second one would go into the export unedited."""
    if len(files) > 1:
        raise BoxplaceError(f"{files[0]}: is of the same frame as {files[1].name}; keep one")
    return files[0] if files else None


def _warn_of_misspelt_classes(folder: Path, annotations: list[Row]) -> None:
    """Converted datasets have classes of their own, so an unknown one is no fault."""
    for category, row in {row["category"]: row for row in reversed(annotations) if not row["vehicle_class"]}.items():
        if category.lower() not in _CLASSES and (close := get_close_matches(category.lower(), _CLASSES, 1, 0.75)):
            where = f"{folder / 'label_2' / row['sample']}.txt, line {row['number']}"
            log.warning(f"{where}: no such class '{category}', so it is only an obstacle; did you mean '{close[0]}'?")


def _sensor_rows(
    dataroot: Path, folder: Path, name: str, picture: Path, sweep: Path | None, labels: list[Label]
) -> list[Row]:
    if sweep and sweep.suffix != ".bin":
        raise BoxplaceError(f"{sweep}: a lidar sweep must be a .bin file of float32 rows")
    calibration = read_calibration(folder / "calib" / f"{name}.txt", with_lidar=sweep is not None)
    plane = folder / "planes" / f"{name}.txt"
    corners = [label.bounds_px.round().astype(int).tolist() for label in labels if label.box is None]
    shared = {
        "sample": name,
        **_ORIGIN,
        "plane": read_plane(plane) if plane.exists() else None,
        "unlabelled": [[left, top, right - left, bottom - top] for left, top, right, bottom in corners],
    }

    def row(path: Path, modality: str, pose: Pose) -> Row:
        mount = {"mount_wxyz": pose.wxyz, "mount_m": pose.translation_m.tolist()}
        return (
            shared
            | mount
            | {"channel": path.parent.name, "modality": modality, "file": path.relative_to(dataroot).as_posix()}
        )

    try:
        with opened_picture(picture) as image:
            width_px, height_px = image.size
    except BadFrameError:
        width_px = height_px = 1  # The frame is skipped, and the cause named, when it is first used.
    optics = {"width_px": width_px, "height_px": height_px, "intrinsic": calibration.intrinsic.ravel().tolist()}
    rows = [row(picture, "camera", calibration.world_from_camera) | optics]
    if sweep and calibration.world_from_lidar:
        rows.append(row(sweep, "lidar", calibration.world_from_lidar) | {"fields": 4})
    return rows


def _annotation_rows(name: str, labels: list[Label], marks: Container[tuple[str, int]]) -> list[Row]:
    return [
        {
            "sample": name,
            "token": digest(name, label.line),
            # There are no ids, but one vehicle has one size in every frame of a drive.
            "instance": digest(label.category.lower(), label.box.size_lwh_m.round(2).tolist()),
            "category": label.category,
            "vehicle_class": vehicle_class(label.category.lower()),
            "attribute": "cycle.with_rider" if label.category.lower() == "cyclist" else "",
            "visibility": _VISIBILITY.get(label.occluded, 0),
            "lidar_points": -1,
            "radar_points": -1,
            "number": label.line,
            "is_synthetic": (name, label.line) in marks,
            "wxyz": label.box.world_from_box.wxyz,
            "centre_m": label.box.centre_m.tolist(),
            "size_lwh_m": label.box.size_lwh_m.tolist(),
        }
        for label in labels
        if label.box
    ]
