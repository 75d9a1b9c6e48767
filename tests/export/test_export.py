import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from nuscenes import NuScenes
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes.utils.geometry_utils import points_in_box
from PIL import Image

from boxplace.augmenting.validation import validate_store
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.export.files import save_like
from boxplace.files import digest_files
from boxplace.labels.relabel import recounted


def files_of(folder):
    return {path.relative_to(folder): digest_files([path]) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def out(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "out"
    assert export(store.path, folder) == 40
    return folder


def test_the_devkit_loads_it_and_the_side_table_marks_the_new_boxes(town, out):
    source, exported = (NuScenes("v1.0-town", str(root), verbose=False) for root in (town.dataroot, out))
    new = {row["token"] for row in exported.sample_annotation} - {row["token"] for row in source.sample_annotation}
    assert new == {row["token"] for row in json.loads((out / "v1.0-town" / "boxplace_edits.json").read_text())}
    assert all(exported.get("sample_annotation", token)["num_lidar_pts"] > 0 for token in new)
    assert all(np.isnan(exported.box_velocity(token)).all() for token in new)  # As the docs say of a single frame.
    assert [scene["name"] for scene in exported.scene] == [scene["name"] for scene in source.scene]
    assert len(new) == len(exported.instance) - len(source.instance) == 40


def test_the_outside_checker_holds(town, out, check_export):
    check_export(town.dataroot, out, 40)


def test_edited_pictures_keep_their_jpeg_tables_and_the_others_their_bytes(town, store, out):
    edited = {file for key in store.provenance.shards for file in store.table(key, "patches")["file"]}
    before, after = files_of(town.dataroot / "samples"), files_of(out / "samples")
    clouds = {file for key in store.provenance.shards for file in store.table(key, "clouds")["file"]}
    assert {f"samples/{name}" for name in before if before[name] != after[name]} == edited | clouds
    for file in edited:
        old, new = Image.open(town.dataroot / file), Image.open(out / file)
        assert new.quantization == old.quantization and not (out / file).is_symlink()
        assert np.median(np.abs(np.asarray(new, int) - old)) == 0


def test_the_source_is_untouched_and_what_holds_old_labels_stays_behind(town_copy, augment, tmp_path):
    for name in (
        "nuscenes_infos_train.pkl",
        "nuscenes_gt_database/0.bin",
        "can_bus/pose.json",
        "v1.0-town/gt.pkl",
        "v1.0-town/image_annotations.json",
    ):
        (town_copy / name).parent.mkdir(exist_ok=True)
        (town_copy / name).write_text("{}")
    (town_copy / "v1.0-town" / "splits.json").write_text('{"mine": ["town-7-0000"]}')
    before = files_of(town_copy)
    validate_store(augment(town_copy, tmp_path / "store", edits=3, generator="render").path)
    export(tmp_path / "store", tmp_path / "out", copy=True)
    assert files_of(town_copy) == before
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "samples",
        "maps",
        "can_bus",
        "lidarseg",
        "v1.0-town",
    }
    assert {"splits.json", "image_annotations.json"} & {p.name for p in (tmp_path / "out").rglob("*")} == {
        "splits.json"
    }
    assert not any(path.is_symlink() or path.suffix == ".pkl" for path in (tmp_path / "out").rglob("*"))


def test_another_version_comes_along_only_if_it_shares_no_edited_picture(town, store, town_copy, tmp_path):
    shutil.copytree(town_copy / "v1.0-town", town_copy / "v1.0-mini")
    (town_copy / "v1.0-test").mkdir()
    (town_copy / "v1.0-test" / "sample_data.json").write_text("[]")
    shutil.rmtree(town_copy / "maps" / "expansion")
    (town_copy / "maps" / "expansion").symlink_to(town.dataroot / "maps" / "expansion")
    export(store.path, tmp_path / "out", dataroot=town_copy)
    assert {path.name for path in (tmp_path / "out").glob("v1*")} == {"v1.0-town", "v1.0-test"}
    assert (tmp_path / "out" / "maps" / "expansion" / "boxplace-town.json").is_file()


def test_a_taken_destination_or_a_changed_source_is_refused_and_leaves_nothing(
    town, store, out, town_copy, tmp_path, edit_table
):
    with pytest.raises(BoxplaceError, match="already exists"):
        export(store.path, out)
    with pytest.raises(BoxplaceError, match="inside the source"):
        export(store.path, town.dataroot / "out")
    (town_copy / store.table("default/2", "patches")["file"][0]).write_text("another picture")
    with pytest.raises(BoxplaceError, match="is gone or has changed since"):
        export(store.path, tmp_path / "out", dataroot=town_copy)
    edit_table(town_copy, "scene", lambda rows: rows[0].update(name="renamed"))
    with pytest.raises(BoxplaceError, match="tables or maps have changed"):
        export(store.path, tmp_path / "out", dataroot=town_copy)
    assert list(tmp_path.iterdir()) == [town_copy]


def test_what_an_earlier_run_put_in_is_known_as_synthetic(out):
    dataset = open_dataset(out)
    assert sum(a.is_synthetic for s in dataset.catalogue.scenes for f in dataset.frames(s) for a in f.annotations) == 40


def test_a_radar_that_is_not_on_disk_keeps_its_share_of_the_counts(town):
    frame = town.frames(town.catalogue.scenes[0])[0]
    doubled = [replace(annotation, radar_points=2 * annotation.radar_points) for annotation in frame.annotations]
    assert (
        [a.radar_points for a in recounted(doubled, frame.clouds)]
        == [a.radar_points for a in doubled]
        != [0] * len(doubled)
    )


def test_a_jpeg_that_is_written_again_keeps_its_values(real):
    picture = real.frames(real.catalogue.scenes[0])[0].pictures[0]
    save_like(picture.path, picture.read(), file := io.BytesIO())
    change = np.abs(np.asarray(Image.open(file), int) - picture.read())
    assert (change > 0).mean() < 0.004 and change.max() <= 8


def test_each_point_keeps_a_lidarseg_and_a_panoptic_label(town_copy, store, devkit, tmp_path):
    rows = json.loads((town_copy / "v1.0-town" / "lidarseg.json").read_text())
    (town_copy / "panoptic" / "v1.0-town").mkdir(parents=True)
    for row in rows:
        labels = np.fromfile(town_copy / row["filename"], np.uint8).astype(np.uint16) * 1000
        row["filename"] = f"panoptic/v1.0-town/{row['token']}_panoptic.npz"
        np.savez_compressed(town_copy / row["filename"], data=labels)
    (town_copy / "v1.0-town" / "panoptic.json").write_text(json.dumps(rows))
    export(store.path, tmp_path / "out", dataroot=town_copy)
    nusc, instances = devkit(tmp_path / "out"), set()
    for mark in json.loads((tmp_path / "out" / "v1.0-town" / "boxplace_edits.json").read_text()):
        annotation = nusc.get("sample_annotation", mark["token"])
        sample = nusc.get("sample", annotation["sample_token"])
        token = sample["data"]["LIDAR_TOP"]
        path, (box,), _ = nusc.get_sample_data(token, selected_anntokens=[mark["token"]])
        points = LidarPointCloud.from_file(path).points
        classes = np.fromfile(tmp_path / "out" / nusc.get("lidarseg", token)["filename"], np.uint8)
        panoptic = np.load(tmp_path / "out" / nusc.get("panoptic", token)["filename"])["data"]
        own = points_in_box(box, points[:3]) & (points[2] > box.center[2] - box.wlh[2] / 2 + 0.1)
        assert len(classes) == points.shape[1] and (panoptic // 1000 == classes).all()
        assert set(classes[own]) == {nusc.lidarseg_name2idx_mapping[annotation["category_name"]]}
        instances |= {(sample["scene_token"], value) for value in panoptic[own]}
    assert len(instances) == 40
