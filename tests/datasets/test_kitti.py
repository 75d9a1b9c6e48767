import shutil

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from boxplace.augmenting.validation import validate_store
from boxplace.datasets.ground import Ground
from boxplace.datasets.kitti.files import read_calibration, read_labels
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.geometry.cameras import Camera

P2 = np.array([[700, 0, 600, 45], [0, 700, 180, 0.2], [0, 0, 1, 0.003]])


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("kitti")


@given(st.floats(-15, 15), st.floats(8, 50), st.floats(-3.14, 3.14))
def test_a_label_projects_as_kittis_own_formula_says(scratch, x_m, z_m, turn_rad):
    (scratch / "calib.txt").write_text("P2: " + " ".join(map(str, P2.ravel())))
    (scratch / "label.txt").write_text(f"\ufeff\r\nCar\t0 0 0 0 0 0 0  1.5 1.7 4.2 {x_m} 1.6 {z_m} {turn_rad}\r\n\r\n")
    (label,), calibration = read_labels(scratch / "label.txt"), read_calibration(scratch / "calib.txt")
    camera = Camera(calibration.world_from_camera, calibration.intrinsic, 1242, 375)
    cos, sin = np.cos(turn_rad), np.sin(turn_rad)
    # The top corner at the front left: length along x, up along -y, and left along z.
    corner = P2 @ [x_m + 2.1 * cos + 0.85 * sin, 0.1, z_m - 2.1 * sin + 0.85 * cos, 1]
    assert camera.project(label.box.corners_m[7]) == pytest.approx(corner[:2] / corner[2])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Car 0 0", "expected 14"),
        ("Car" + " 1,5" * 14, "could not convert"),
        ("Car" + " nan" * 14, "finite"),
        ("Car" + " 0" * 14, "size"),
        ("Car" + " 450" * 14, "size"),
        ("DontCare" + " 1e30" * 14, "1e30 is far too large"),
    ],
)
def test_a_bad_label_is_named_by_line(scratch, line, message):
    (scratch / "bad.txt").write_text(f"\n{line}\n")
    with pytest.raises(BoxplaceError, match=f"bad.txt, line 2: .*{message}"):
        read_labels(scratch / "bad.txt")


def test_boxes_planes_and_lidar_agree_with_each_other(outside):
    dataset = open_dataset(outside / "data" / "kitti-object-png")
    frames, compared = dataset.frames(dataset.catalogue.scenes[0]), 0
    for frame in frames:
        labels = read_labels(dataset.dataroot / "training" / "label_2" / f"{frame.token}.txt")
        for label in (label for label in labels if label.category == "Car"):
            drawn, stated = shapely.envelope(frame.pictures[0].camera.outline(label.box)), shapely.box(*label.bounds_px)
            assert (drawn & stated).area / (drawn | stated).area > 0.85
        if frame.sweep:
            assert Ground(frame).at(np.array([8.0, 0])).height_m == pytest.approx(frame.plane @ [1, 8, 0], abs=0.12)
            compared += 1
    assert compared == 2 and len(frames) == 6


def test_kitti_is_a_source_and_its_lists_are_kept(outside, augment, tmp_path):
    source = shutil.copytree(
        outside / "data" / "kitti-object-jpeg" / "training", tmp_path / "kitti" / "training"
    ).parent
    (source / "ImageSets").mkdir()
    held_out = sorted(path.stem for path in source.glob("training/label_2/*.txt"))[::2]
    (source / "ImageSets" / "val.txt").write_text("\n".join(held_out))
    store = augment(source, tmp_path / "store", generator="render", edits=4)
    samples = {sample for key in store.provenance.shards for sample in store.table(key, "edits")["sample"]}
    assert validate_store(store.path) == 4 and not samples & set(held_out)
    export(store.path, tmp_path / "out")
    assert (tmp_path / "out" / "ImageSets" / "val.txt").read_text().split() == held_out


def test_lists_count_from_inside_training_too_and_a_bad_file_costs_only_its_frame(tmp_path):
    folder = tmp_path / "training"
    for name in ("label_2", "calib", "image_2", "../ImageSets"):
        (folder / name).mkdir(parents=True)
    for name in ("000001", "000002", "000003"):
        (folder / "label_2" / f"{name}.txt").write_text("Car 0 0 0 0 0 0 0 1.5 1.7 4.2 0 1.6 20 0")
        (folder / "calib" / f"{name}.txt").write_text("P2: " + " ".join(map(str, P2.ravel())))
        Image.new("RGB", (1242, 375)).save(folder / "image_2" / f"{name}.png")
    (folder / "calib" / "000002.txt").unlink()
    (tmp_path / "ImageSets" / "val.txt").write_text("3")
    dataset = open_dataset(folder)
    (scene,) = dataset.catalogue.select()
    first, second = dataset.frames(scene)
    assert first.fault is None and second.fault.startswith(f"{folder}/calib/000002.txt: cannot be read")
