import csv
import shutil

import cv2
import numpy as np
import pytest
import torch
from nuscenes.utils.geometry_utils import points_in_box
from PIL import Image
from pycocotools.coco import COCO
from torch.utils.data import DataLoader

from boxplace.augmenting.validation import validate_store
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.export.torch_dataset import EditedFrames


def projected_corners(words, calibration):
    """By the formulae of KITTI's own devkit."""
    height, width, length, x, y, z, turn = map(float, words[8:15])
    local = np.array([[a * length / 2, -b * height, c * width / 2] for a in (-1, 1) for b in (0, 1) for c in (-1, 1)])
    rotation = np.array([[np.cos(turn), 0, np.sin(turn)], [0, 1, 0], [-np.sin(turn), 0, np.cos(turn)]])
    projection = np.array(calibration.read_text().splitlines()[2].split()[1:], float).reshape(3, 4)
    scaled = np.column_stack([local @ rotation.T + [x, y, z], np.ones(8)]) @ projection.T
    return scaled[:, :2] / scaled[:, 2:]


def new_lines(out):
    for mark in csv.DictReader((out / "boxplace_edits.csv").read_text().splitlines()):
        lines = (out / "training" / "label_2" / f"{mark['frame']}.txt").read_text().splitlines()
        yield mark, lines[int(mark["line"]) - 1].split(" ")


def patches_by_token(store):
    shards = map(store.read, store.provenance.shards)
    return {
        (row.token, row.channel): patch
        for shard in shards
        for row, patch in zip(shard.patches.itertuples(), shard.patches_of(shard.patches), strict=True)
    }


def assert_frames_the_painting(words, calibration, patch, size_px):
    corners = projected_corners(words, calibration)
    hull = cv2.fillConvexPoly(np.zeros(size_px[::-1], np.uint8), cv2.convexHull(corners.round().astype(np.int32)), 1)
    inside = cv2.dilate(hull, np.ones((5, 5)))[patch.window.slices()][patch.silhouette]
    assert inside.mean() > 0.97 and inside.sum() > 0.45 * hull.sum()


@pytest.fixture(scope="module")
def kitti(outside, augment, tmp_path_factory):
    source = outside / "data" / "kitti-object-png"
    store = augment(source, tmp_path_factory.mktemp("kitti") / "store", generator="render", edits=12)
    validate_store(store.path)
    return source, store


def test_a_kitti_source_keeps_its_lines_and_the_new_ones_frame_the_painted_vehicles(kitti, tmp_path):
    (source, store), out = kitti, tmp_path / "out"
    count, patches, new = export(store.path, out), patches_by_token(store), list(new_lines(out))
    for mark, words in new:
        picture, patch = (
            Image.open(out / "training" / "image_2" / f"{mark['frame']}.png"),
            patches[mark["token"], "image_2"],
        )
        assert_frames_the_painting(words, out / "training" / "calib" / f"{mark['frame']}.txt", patch, picture.size)
        assert (
            len(words) == 15
            and (np.asarray(picture)[patch.window.slices()] == patch.pixels)[patch.visible].mean() > 0.9
        )
    for path in (source / "training" / "label_2").iterdir():
        lines = [line.split(" ") for line in (out / path.relative_to(source)).read_text().splitlines()]
        kept = [words for words in lines if words not in [added for _, added in new]]
        assert [w[:2] + w[3:] for w in kept] == [
            (w := line.split(" "))[:2] + w[3:] for line in path.read_text().splitlines()
        ]
        assert (kinds := [words[0] == "DontCare" for words in lines]) == sorted(kinds)
    again = open_dataset(out)
    assert (
        sum(a.is_synthetic for f in again.frames(again.catalogue.scenes[0]) for a in f.annotations)
        == count
        == len(new)
        >= 8
    )


def test_kitti_becomes_tables_that_the_devkit_loads_with_true_point_counts(kitti, devkit, tmp_path):
    count, scanned = export(kitti[1].path, tmp_path / "out", "nuscenes"), 0
    nusc, patches = devkit(tmp_path / "out"), patches_by_token(kitti[1])
    assert len(nusc.sample) == 6 and len(nusc.sample_annotation) == 17 + count
    for token, _ in patches:
        row = nusc.get("sample_annotation", token)
        data = nusc.get("sample", row["sample_token"])["data"]
        _, (box,), intrinsic = nusc.get_sample_data(data["CAM_FRONT"], 2, [token])
        column, line, _ = (intrinsic @ box.center / box.center[2]).round().astype(int)
        window = patches[token, "image_2"].window
        assert window.left < column < window.left + window.width and window.top < line < window.top + window.height
        if "LIDAR_TOP" in data:
            path, (box,), _ = nusc.get_sample_data(data["LIDAR_TOP"], selected_anntokens=[token])
            rows = np.fromfile(path, np.float32).reshape(-1, 5)
            assert abs(points_in_box(box, rows[:, :3].T).sum() - row["num_lidar_pts"]) <= 1 < row["num_lidar_pts"]
            assert 60 <= rows[:, 4].max() <= 66
            scanned += 1
    assert scanned


def test_a_kitti_row_names_its_target_by_line(kitti, augment, tmp_path):
    (tmp_path / "plan.csv").write_text("sample,action,target\n3,flip,1\n")
    validate_store(augment(kitti[0], tmp_path / "store", generator="render", plan=tmp_path / "plan.csv").path)
    export(tmp_path / "store", tmp_path / "out")
    old, new = (
        (root / "training/label_2/000003.txt").read_text().splitlines() for root in (kitti[0], tmp_path / "out")
    )
    before, after = (np.array(lines[0].split()[8:], float) for lines in (old, new))
    assert new[1:] == old[1:] and after[:6] == pytest.approx(before[:6], abs=0.2)
    assert np.cos(after[6] - before[6]) == pytest.approx(-1, abs=1e-3)


def test_nuscenes_becomes_kitti_frames_whose_labels_fit_picture_and_lidar(store, tmp_path):
    out, patches = tmp_path / "out", patches_by_token(store)
    export(store.path, out, "kitti", edited_only=True)
    channels = {row["frame"]: row["channel"] for row in csv.DictReader((out / "frames.csv").read_text().splitlines())}
    whole = [(mark, words) for mark, words in new_lines(out) if float(words[1]) == 0]
    for mark, words in whole:
        patch = patches[mark["token"], channels[mark["frame"]]]
        assert_frames_the_painting(words, out / "training" / "calib" / f"{mark['frame']}.txt", patch, (640, 360))
    dataset = open_dataset(out)
    frames = {frame.token: frame for scene in dataset.catalogue.scenes for frame in dataset.frames(scene)}
    for mark, _ in whole:
        frame = frames[mark["frame"]]
        box = frame.annotations[int(mark["line"]) - 1].box
        assert box.grown(0.02, -0.15).contains(frame.points_m).any()
        assert box.bottom_m[2] == pytest.approx(frame.plane @ [1, *box.bottom_m[:2]], abs=0.1)
    assert len(whole) > 20 and (out / "ImageSets" / "test.txt").read_text() == "000000\n"


def test_coco_has_the_painted_masks_and_takes_them_out_of_the_real_ones(store, tmp_path):
    export(store.path, tmp_path / "out", "coco")
    coco, patches, new = COCO(tmp_path / "out" / "annotations" / "instances_train.json"), patches_by_token(store), set()
    covered = 0
    for image in coco.imgs.values():
        labels = coco.imgToAnns[image["id"]]
        assert Image.open(tmp_path / "out" / "images" / image["file_name"]).size == (image["width"], image["height"])
        assert np.max(sum(coco.annToMask(label) for label in labels)) <= 1
        for label in (label for label in labels if label["synthetic"]):
            patch, mask = patches[label["token"], image["file_name"].split("/")[1]], coco.annToMask(label)
            assert (mask[patch.window.slices()] == patch.visible).all() and list(cv2.boundingRect(mask)) == label[
                "bbox"
            ]
            whole = coco.annToMask(label | {"segmentation": label["amodal_segmentation"]})
            assert (whole[patch.window.slices()] == patch.silhouette).all() and whole.sum() == label["amodal_area"]
            covers = [other for other in labels if other is not label and (coco.annToMask(other) & whole).sum() > 50]
            assert all(other["id"] in label["occluded_by"] and other["order"] < label["order"] for other in covers)
            covered += len(covers)
            new.add(label["token"])
    assert len(new) == 40 and len(coco.imgs) == 72 and len(coco.anns) > 200 and covered > 3


def test_coco_of_kitti_can_do_without_masks(kitti, tmp_path):
    count = export(kitti[1].path, tmp_path / "out", "coco", boxes_only=True, copy=True)
    labels = COCO(tmp_path / "out" / "annotations" / "instances_train.json").anns.values()
    assert sum(label["synthetic"] for label in labels) == count < len(labels)
    with pytest.raises(BoxplaceError, match="is whole; leave out --edited-only"):
        export(kitti[1].path, tmp_path / "other", edited_only=True)


def test_the_torch_dataset_reads_what_an_export_holds(store, devkit, tmp_path):
    export(store.path, tmp_path / "out")
    nusc, frames = devkit(tmp_path / "out"), EditedFrames(shutil.copytree(store.path, tmp_path / "store"))
    items = [item for batch in DataLoader(frames, 4, num_workers=1, collate_fn=list) for item in batch]
    for item in items:
        sample = nusc.get("sample", item["sample"])
        picture = torch.tensor(np.asarray(Image.open(nusc.get_sample_data_path(sample["data"]["CAM_FRONT"]))))
        assert (item["images"]["CAM_FRONT"].permute(1, 2, 0).float() - picture).abs().mean() < 1
        assert sorted(item["tokens"]) == sorted(sample["anns"])
        for (*centre, length, width, height, yaw), count in zip(
            item["boxes"].tolist(), item["lidar_points"], strict=True
        ):
            x, y, z = (item["points"][:, :3] - torch.tensor(centre)).T
            along, across = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
            inside = (along.abs() <= length / 2) & (across.abs() <= width / 2) & (z.abs() <= height / 2)
            assert abs(inside.sum() - count) <= 2
    assert sum(item["synthetic"].sum() for item in items) == 40
