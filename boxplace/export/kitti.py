"""KITTI object folders: a KITTI source with a store's edits, or a nuScenes source with a frame for each picture."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from boxplace.datasets.clouds import cloud_bytes
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.kitti import files as kitti
from boxplace.datasets.kitti.indexer import find_folder, split_lists
from boxplace.export.files import carry, new_file, write_edited, write_file
from boxplace.export.source import Edited
from boxplace.geometry.poses import Pose
from boxplace.progress import log

_FOLDERS = ("image_2", "calib", "label_2", "velodyne", "planes")
_OCCLUDED = {4: 0, 3: 1, 2: 1, 1: 2, 0: 3}  # By visibility.
_OCCLUSION_FIELD = re.compile(r"^(\s*\S+\s+\S+\s+)\S+")
# Trainers fail on an empty file.
_NOTHING = "DontCare -1 -1 -10 0.00 0.00 0.00 0.00 -1 -1 -1 -1000 -1000 -1000 -10"
_CAMERA_FROM_VELODYNE = Pose(kitti.WORLD_FROM_RECTIFIED.rotation.T, np.zeros(3))
_MIN_OUTLINE_PX = 16


def update_kitti(edited: Edited, draft: Path, copy: bool) -> None:
    source = edited.source.dataroot
    marks = kitti.read_marks(source)
    folder = find_folder(source) or source
    for number in edited.keys:
        shard = edited.shard(number)
        write_edited(shard, source, draft)
        for before in edited.source.frames(edited.source.catalogue.scenes[number]):
            if before.token in shard.samples:
                path = folder / "label_2" / f"{before.token}.txt"
                lines, places = _updated_lines(path, before, shard.applied(before))
                write_file(draft / path.relative_to(source), _text(lines))
                marks = {key: token for key, token in marks.items() if key[0] != before.token}
                marks |= {(before.token, line): token for token, line in places.items()}
    _write_csv(draft / kitti.SIDE_TABLE, [("frame", "line", "token"), *((*key, token) for key, token in marks.items())])
    if (folder / "image_3").exists():
        log.warning("image_3 is left out: the right camera's pictures are not edited.")
    parts = {folder, source / "testing"}
    carry((path for part in parts for name in _FOLDERS for path in (part / name).glob("*")), source, draft, copy)
    for path in split_lists(folder):
        if not (target := draft / "ImageSets" / path.name).exists():
            write_file(target, path.read_bytes())


def _updated_lines(path: Path, before: Frame, after: Frame) -> tuple[list[str], dict[str, int]]:
    """And the line of each synthetic one. New ones go before the DontCare lines, which trainers expect last."""
    old, now = ({a.number: a for a in frame.annotations if a.number} for frame in (before, after))
    lines = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        if number in now and _OCCLUDED[now[number].visibility] != _OCCLUDED[old[number].visibility]:
            line = _OCCLUSION_FIELD.sub(rf"\g<1>{_OCCLUDED[now[number].visibility]}", line)
        if line.strip() and (number in now or number not in old):
            lines.append((line, now.get(number)))
    place = next((n for n, (_, annotation) in enumerate(lines) if annotation is None), len(lines))
    new, rectified_from_world = [a for a in after.annotations if not a.number], kitti.WORLD_FROM_RECTIFIED.inverse()
    lines[place:place] = [(_line(a.category, a, after.pictures[0], rectified_from_world), a) for a in new]
    return [line for line, _ in lines], {a.token: n for n, (_, a) in enumerate(lines, 1) if a and a.is_synthetic}


def _line(kind: str, annotation: Annotation, picture: Picture, rectified_from_world: Pose) -> str:
    return kitti.label_line(
        kind, _OCCLUDED[annotation.visibility], annotation.box, picture.camera, rectified_from_world
    )


def convert_to_kitti(edited: Edited, draft: Path, edited_only: bool) -> None:
    lists, origins, marks = defaultdict(list), list[tuple[str, ...]](), list[tuple[str, int, str]]()
    for scene, frame, _ in edited.frames(edited_only):
        for picture in frame.pictures:
            name = f"{len(origins):06}"
            shown = [a for a in frame.annotations if _kind(a) and picture.camera.outline(a.box).area >= _MIN_OUTLINE_PX]
            _write_frame(draft / "training", name, frame, picture, shown)
            if not origins:  # mmdetection3d's converter fails on an empty list of test frames.
                _write_frame(draft / "testing", name, frame, picture, None)
                lists["test"].append(name)
            lists["val" if scene.held_out else "train"].append(name)
            origins.append((name, frame.token, picture.channel))
            marks += [(name, line, a.token) for line, a in enumerate(shown, 1) if a.is_synthetic]
    lists["trainval"] = sorted(lists["train"] + lists["val"])
    for split, names in lists.items():
        write_file(draft / "ImageSets" / f"{split}.txt", "".join(f"{name}\n" for name in names).encode())
    _write_csv(draft / "frames.csv", [("frame", "sample", "channel"), *origins])
    _write_csv(draft / kitti.SIDE_TABLE, [("frame", "line", "token"), *marks])


def _kind(annotation: Annotation) -> str:
    """Empty for cones, barriers and the like."""
    if annotation.attribute == "cycle.with_rider":
        return "Cyclist"
    if annotation.vehicle_class or annotation.category.startswith("vehicle"):
        return {"car": "Car", "truck": "Truck"}.get(annotation.vehicle_class, "Misc")
    return "Pedestrian" if "pedestrian" in annotation.category else ""


def _write_frame(folder: Path, name: str, frame: Frame, picture: Picture, shown: Sequence[Annotation] | None) -> None:
    camera_from_world = picture.camera.camera_from_world
    with new_file(folder / "image_2" / f"{name}.png") as file:  # Trainers take no other format.
        Image.fromarray(picture.read()).save(file, "PNG", compress_level=1)
    calibration = kitti.calibration_lines(picture.camera.intrinsic, _CAMERA_FROM_VELODYNE)
    write_file(folder / "calib" / f"{name}.txt", _text(calibration))
    if frame.sweep:
        rows = frame.sweep.read_returns()
        points_m = (_CAMERA_FROM_VELODYNE.inverse() @ camera_from_world).apply(frame.sweep.world_m(rows))
        write_file(folder / "velodyne" / f"{name}.bin", cloud_bytes(np.column_stack([points_m, rows[:, 3] / 255])))
    if shown is not None:
        write_file(
            folder / "label_2" / f"{name}.txt", _text([_line(_kind(a), a, picture, camera_from_world) for a in shown])
        )
        write_file(
            folder / "planes" / f"{name}.txt", _text(kitti.plane_lines(camera_from_world @ frame.world_from_ego))
        )


def _text(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines or [_NOTHING]).encode()


def _write_csv(path: Path, rows: Sequence[Sequence[object]]) -> None:
    csv.writer(text := io.StringIO()).writerows(rows)
    write_file(path, text.getvalue().encode())
