import json
import shutil

import numpy as np
import pytest
from nuscenes.utils.geometry_utils import BoxVisibility, view_points
from PIL import Image

from boxplace.augmenting.job import plan_job
from boxplace.augmenting.validation import validate_store
from boxplace.datasets.frames import exact_depth_file, exact_masks_file
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.export.nuscenes import carry_rest
from boxplace.export.point_labels import PointLabels
from boxplace.settings import AugmentSettings

SCENE = "town-7-0000"
LINKED = ("sample_data", "calibrated_sensor")


def plan(dataroot):
    return plan_job(AugmentSettings(dataroot=dataroot, store=dataroot.with_name("store"), generator="render"))


def keep(is_kept):
    def change(rows):
        rows[:] = filter(is_kept, rows)

    return change


@pytest.fixture
def add_sensor(town_copy, edit_table):
    """A second one like the town's own, under another name."""

    def add(like, channel, modality):
        tables = {name: json.loads((town_copy / f"v1.0-town/{name}.json").read_text()) for name in LINKED}
        readings = [row for row in tables["sample_data"] if f"/{like}/" in row["filename"]]
        mount = next(r for r in tables["calibrated_sensor"] if r["token"] == readings[0]["calibrated_sensor_token"])
        links = {"calibrated_sensor_token": channel, "prev": "", "next": ""}
        new = {
            "sensor": [{"token": channel, "channel": channel, "modality": modality}],
            "calibrated_sensor": [mount | {"token": channel, "sensor_token": channel}],
            "sample_data": [
                row | links | {"token": row["token"] + "b", "filename": row["filename"].replace(like, channel, 1)}
                for row in readings
            ],
        }
        for name, rows in new.items():
            edit_table(town_copy, name, lambda old, rows=rows: old.extend(rows))
        for folder in list(town_copy.glob(f"**/samples/{like}")):
            shutil.copytree(folder, folder.with_name(channel))

    return add


def views_that_changed(nusc, source, out):
    """The channels that have a new box's middle in view. Each must show something new there."""
    channels = []
    for row in json.loads((out / nusc.version / "boxplace_edits.json").read_text()):
        sample = nusc.get("sample", nusc.get("sample_annotation", row["token"])["sample_token"])
        for channel, token in sample["data"].items():
            if (data := nusc.get("sample_data", token))["sensor_modality"] != "camera":
                continue
            _, boxes, intrinsic = nusc.get_sample_data(token, BoxVisibility.ALL, [row["token"]])
            for box in boxes:
                corners_px = view_points(box.corners(), intrinsic, True)[:2].T
                bounds_px = (*corners_px.min(0), *corners_px.max(0))
                old, new = (np.array(Image.open(r / data["filename"]).crop(bounds_px), int) for r in (source, out))
                assert (np.abs(new - old).max(2) > 12).mean() > 0.15
                channels.append(channel)
    return channels


def test_another_rig_behind_a_link_beside_another_version_and_then_its_export(
    town_copy, add_sensor, edit_table, augment, devkit, tmp_path
):
    """Seven cameras with other names and odd sizes, and T4's visibility levels."""
    add_sensor("CAM_FRONT", "zoomed", "camera")

    def cut(rows):
        for row in (row for row in rows if row["width"] and SCENE in row["filename"]):
            row.update(width=601, height=333 if "zoomed" in row["filename"] else 359)
            for file in (row["filename"], exact_masks_file(row["filename"]), exact_depth_file(row["filename"])):
                Image.open(town_copy / file).crop((0, 0, row["width"], row["height"])).save(town_copy / file)

    levels = iter(["none", "partial", "most", "full"])
    edit_table(town_copy, "sample_data", cut)
    edit_table(town_copy, "sensor", lambda rows: [row.update(channel=f"my {row['channel'].lower()}") for row in rows])
    edit_table(town_copy, "visibility", lambda rows: [row.update(level=next(levels)) for row in rows])
    (town_copy / "v1.0-town" / "lidarseg.json").unlink()  # Its files lie in a folder of the version's name.
    shutil.copytree(town_copy / "v1.0-town", town_copy / "v 2")
    (town_copy / "samples").symlink_to((town_copy / "samples").rename(tmp_path / "other disk"))
    before = {path: path.read_bytes() for path in (tmp_path / "other disk").glob("*/*")}
    out, values = tmp_path / "my export", {"generator": "render", "scenes": [SCENE]}
    store = augment(town_copy, tmp_path / "my store", version="v 2", edits=4, seed=1, **values)
    assert validate_store(store.path) == 4 == export(store.path, out)
    assert before == {path: path.read_bytes() for path in (tmp_path / "other disk").glob("*/*")}
    assert not (out / "v1.0-town").exists()  # It names the edited pictures, without their labels.
    assert {"my zoomed", "my cam_front"} <= set(views_that_changed(nusc := devkit(out), town_copy, out))
    assert all(nusc.get("visibility", row["visibility_token"]) for row in nusc.sample_annotation)
    assert validate_store(augment(out, tmp_path / "second", edits=1, **values).path) == 1
    export(tmp_path / "second", tmp_path / "twice")
    again = open_dataset(tmp_path / "twice")
    assert sum(a.is_synthetic for frame in again.frames(again.catalogue.scenes[0]) for a in frame.annotations) == 5


def test_a_partial_download_with_one_camera_gives_all_its_edits(
    town_copy, edit_table, augment, devkit, tmp_path, caplog
):
    edit_table(town_copy, "sample_data", keep(lambda row: not row["width"] or "/CAM_FRONT/" in row["filename"]))
    for path in town_copy.glob("samples/*/*"):
        if SCENE not in path.name:
            path.unlink()
    store = augment(town_copy, tmp_path / "store", generator="render", edits=3, two_camera_share=1)
    assert "town-7-0001 lacks its camera files, such as samples/CAM_FRONT/" in caplog.text
    assert validate_store(store.path) == 3 == export(store.path, tmp_path / "out")
    assert set(views_that_changed(devkit(tmp_path / "out"), town_copy, tmp_path / "out")) == {"CAM_FRONT"}
    catalogue = open_dataset(town_copy).catalogue
    assert set(catalogue.donors_for(catalogue.scenes)) == {catalogue.scenes[0]}


@pytest.mark.parametrize(
    ("name", "message"), [("dialect-lyft", "lacks a single lidar .* its camera files"), ("dialect-t4", "lacks a map")]
)
def test_a_dialect_is_told_what_it_lacks(outside, tmp_path, name, message):
    with pytest.raises(BoxplaceError, match=message):
        plan_job(AugmentSettings(dataroot=outside / "data" / name, store=tmp_path / "store"))


@pytest.mark.parametrize(("folder", "message"), [("maps", "lacks a map"), ("samples/LIDAR_TOP", "its lidar files")])
def test_a_source_without_a_folder_is_told_so(town_copy, folder, message):
    shutil.rmtree(town_copy / folder)
    with pytest.raises(BoxplaceError, match=message):
        plan(town_copy)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("sample_data", keep(lambda row: "LIDAR" not in row["filename"]), "a lidar"),
        ("sample_data", lambda rows: rows.append(rows[0] | {"token": "b"}), "a single key frame per sample and sensor"),
        ("sample_data", lambda rows: rows[0].update(filename=rows[1]["filename"]), "a file per key frame"),
        ("ego_pose", lambda rows: rows[0].update(translation=[9e6, 9e6, 0]), "ego poses within 2,000 m"),
    ],
)
def test_a_scene_that_cannot_be_edited_says_why(town_copy, edit_table, table, change, message):
    edit_table(town_copy, table, change)
    assert message in open_dataset(town_copy).catalogue.scenes[0].lacks


def test_a_sensor_that_would_stay_unedited_is_refused_or_named(town_copy, add_sensor, caplog):
    add_sensor("LIDAR_TOP", "LIDAR_LEFT", "lidar")
    add_sensor("CAM_BACK", "HEAT", "thermal")
    with pytest.raises(BoxplaceError, match=r"lacks a single lidar .*LIDAR_LEFT, LIDAR_TOP"):
        plan(town_copy)
    assert "left unedited: HEAT" in caplog.text


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("calibrated_sensor", {"distortion_coefficients": [0, 0, 1e-3, 0]}, "CAM_FRONT_LEFT has lens distortion"),
        ("calibrated_sensor", {"distortion": {"k1": -0.3}}, "lens distortion"),
        ("calibrated_sensor", {"D": ["-0.3", "0"]}, "lens distortion"),
        ("sensor", {"camera_model": "Fisheye"}, "lens distortion"),
        ("calibrated_sensor", {"camera_intrinsic": [[0, 0, 0]] * 3}, "no pinhole matrix"),
        ("calibrated_sensor", {"camera_intrinsic": [[505, 0, 0], [0, 505, 0], [320, 180, 1]]}, "no pinhole matrix"),
        ("sample", {"timestamp": 1.7e18}, r"sample\.json: .*timestamp"),
        ("sample_annotation", {"size": [2, -4, 1]}, r"sample_annotation\.json: .*\[0\]\.size"),
        ("sample_data", {"filename": "/samples/a.jpg"}, "leads out of the dataroot"),
        ("sample_data", {"filename": "samples/\0.jpg"}, "is no file name"),
        ("map", {"filename": "maps/../../a.png"}, "leads out of the dataroot"),
        ("log", {"location": "../../../a"}, "leads out of the dataroot"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(town_copy, edit_table, table, change, message):
    edit_table(town_copy, table, lambda rows: rows[0].update(change))
    with pytest.raises(BoxplaceError, match=message):
        open_dataset(town_copy)


def test_coefficients_of_zero_are_a_pinhole(town_copy, edit_table):
    none = {"camera_distortion": None, "D": [0, "0.0e+01"], "distortion_model": "radtan8", "is_undistorted": True}
    edit_table(town_copy, "calibrated_sensor", lambda rows: rows[0].update(none))
    assert not open_dataset(town_copy).catalogue.scenes[0].lacks


@pytest.mark.parametrize("kind", ["lidarseg", "panoptic"])
def test_point_labels_outside_the_dataroot_are_neither_read_nor_carried(town_copy, tmp_path, kind):
    tables, draft = town_copy / "v1.0-town", tmp_path / "deep" / "draft"
    sweep = json.loads((tables / "sample_data.json").read_text())[0]["token"]
    (tables / f"{kind}.json").write_text(json.dumps([{"token": "a", "sample_data_token": sweep, "filename": "../a"}]))
    (tmp_path / "a").touch()
    for use in (lambda: PointLabels(tables), lambda: carry_rest(town_copy, town_copy, [tables], draft, False)):
        with pytest.raises(BoxplaceError, match=f"{kind}.json: the file name '../a' leads out"):
            use()
    assert list(draft.parent.iterdir()) == [draft]


def test_a_file_that_is_not_what_its_table_says_costs_its_frame(town_copy):
    dataset = open_dataset(town_copy)
    frames = dataset.frames(dataset.catalogue.scenes[0])
    Image.new("RGB", (320, 180)).save(frames[0].pictures[0].path)
    Image.new("I;16", (640, 360)).save(frames[1].pictures[0].path, "PNG")
    Image.new("L", (320, 180)).save(town_copy / exact_masks_file(frames[2].pictures[0].file))
    frames[3].sweep.path.write_bytes(frames[3].sweep.read()[:5000, :4].tobytes())
    causes = ("tables say (640, 360)", "not 8-bit RGB", "png: its size is", "not rows of x, y, z, intensity, ring")
    for frame, cause in zip(frames, causes, strict=True):
        assert cause in frame.fault
