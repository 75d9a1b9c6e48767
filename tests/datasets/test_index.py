import json
import pickle
import shutil

import numpy as np
import pytest
from nuscenes import NuScenes
from nuscenes.map_expansion import arcline_path_utils
from nuscenes.map_expansion.map_api import NuScenesMap
from nuscenes.utils.geometry_utils import view_points
from nuscenes.utils.splits import create_splits_scenes
from PIL import Image

from boxplace.datasets.nuscenes import columns
from boxplace.datasets.nuscenes.lanes import LanePath
from boxplace.datasets.nuscenes.maps import cut_roads
from boxplace.datasets.nuscenes.splits import official_scenes
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.planning.site import Site


@pytest.mark.parametrize("name", ["town", "real"])
def test_boxes_project_as_in_the_devkit_through_each_cameras_own_ego_pose(name, request):
    dataset = request.getfixturevalue(name)
    nusc, compared = NuScenes(dataset.catalogue.version, str(dataset.dataroot), verbose=False), 0
    for scene in dataset.catalogue.scenes:
        frame = dataset.frames(scene)[2]
        boxes = {annotation.token: annotation.box for annotation in frame.annotations}
        for picture in frame.pictures:
            _, seen, intrinsic = nusc.get_sample_data(nusc.get("sample", frame.token)["data"][picture.channel])
            for box in seen:
                front_px = view_points(box.corners()[:, :4], intrinsic, True)[:2].mean(1)
                assert picture.camera.project(boxes[box.token].corners_m[4:]).mean(0) == pytest.approx(front_px)
                compared += 1
    assert compared > 40


def test_the_map_expansion_is_preferred_and_agrees_with_the_raster_and_the_devkit(town, town_copy):
    expansion = town_copy / "maps" / "expansion"
    (expansion / "boxplace-town.json").rename(expansion / "boston-seaport.json")  # A name that the devkit takes.
    scene, devkit = town.catalogue.scenes[0], NuScenesMap(str(town_copy), "boston-seaport")
    vector, raster = town.road(scene), open_dataset(town_copy).road(scene)
    assert len(vector.lanes) > 100 and len(raster.lanes) == 0
    points_m = town.frames(scene)[0].world_from_ego.translation_m + np.random.default_rng(0).uniform(-50, 50, (200, 3))
    theirs = [bool(devkit.record_on_point(x_m, y_m, "drivable_area")) for x_m, y_m, _ in points_m]
    assert 0.1 < np.mean(theirs) < 0.95
    for road in (vector, raster):
        assert (road.contains(points_m) == theirs).mean() > 0.98


def test_a_piece_of_a_raster_map_is_exact_also_over_its_edge(tmp_path):
    mask = np.random.default_rng(0).random((90, 40_000)) < 0.5
    Image.fromarray(mask).save(tmp_path / "map.png", compress_level=0)
    (road,) = cut_roads(tmp_path / "map.png", [np.array([[3950.0, 30, 0]])])
    rows, columns = np.mgrid[:90, 39_000:40_000].reshape(2, -1)
    points_m = np.column_stack([columns, 90 - rows]) / 10
    assert np.array_equal(road.contains(points_m), mask[rows, columns])
    assert not road.contains(points_m + np.array([100, 0])).any()


@pytest.mark.parametrize("shape", ["LSL", "LSR", "RSL", "RSR", "LRL", "RLR"])
def test_a_lanes_poses_lie_where_the_devkit_puts_them(shape):
    random = np.random.default_rng(0)
    for _ in range(20):
        lengths_m = random.uniform(0, 20, 3) * [random.integers(2), 1, random.integers(2)]
        path = {"start_pose": random.uniform(-3, 3, 3), "radius": random.uniform(3, 99), "segment_length": lengths_m}
        poses = LanePath(shape=shape, **path).poses()
        along_m = np.linspace(1e-6, lengths_m.sum(), len(poses))
        theirs = [arcline_path_utils.pose_at_length(path | {"shape": shape}, at_m) for at_m in along_m]
        assert poses == pytest.approx(np.array(theirs), abs=1e-5)
        assert along_m[1] <= 1.001


@pytest.mark.parametrize("split", ["train", "val", "test", "mini_train", "mini_val"])
def test_the_official_splits_are_the_devkits(split):
    assert official_scenes(split) == sorted(create_splits_scenes()[split])


def test_the_measured_ground_is_where_real_cars_stand_on_a_slope(real):
    scene, gaps_m, heights_m = real.catalogue.scenes[1], [], []
    for frame in real.frames(scene)[::4]:
        ground = Site(frame, real.road(scene)).ground
        for car in frame.annotations:
            if car.vehicle_class == "car" and car.lidar_points > 50 and (patch := ground.at(car.box.centre_m[:2])):
                gaps_m.append(abs(patch.height_m - car.box.bottom_m[2]))
                heights_m.append(patch.height_m)
    assert len(gaps_m) > 30 and np.ptp(heights_m) > 1 and np.median(gaps_m) < 0.15


def test_the_index_is_keyed_by_content_and_made_once(town, town_copy, edit_table):
    made_ns = town.index.stat().st_mtime_ns
    assert open_dataset(town_copy).index == town.index
    assert town.index.stat().st_mtime_ns == made_ns
    edit_table(town_copy, "sample_annotation", lambda rows: rows[0].update(size=[1, 2, 3]))
    assert open_dataset(town_copy).index != town.index


def test_validation_scenes_are_left_out_unless_asked_for(town_copy):
    splits = {"train_latest": ["town-7-0000"], "my_val": ["town-7-0001"]}
    (town_copy / "v1.0-town" / "splits.json").write_text(json.dumps(splits))
    catalogue = open_dataset(town_copy).catalogue
    assert [scene.number for scene in catalogue.select()] == [0, 2]
    assert [scene.number for scene in catalogue.select("my_val")] == [1]
    with pytest.raises(BoxplaceError, match="did you mean 'town-7-000"):
        catalogue.select(names=["town-7-000"])


def test_a_source_with_only_validation_scenes_is_used_whole(real):
    assert [(scene.splits, scene.held_out) for scene in real.catalogue.select()] == [(("val",), True)] * 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tables: shutil.rmtree(tables), "town: not a dataset"),
        (lambda tables: (tables / "instance.json").unlink(), r"instance\.json: this table is missing"),
        (lambda tables: (tables / "ego_pose.json").write_text('[{"token": "a'), r"ego_pose\.json: cut off"),
        (lambda tables: (tables / "sample.json").write_text("[{}]"), r"sample\.json: .*missing required field"),
        (lambda tables: (tables / "instance.json").write_text("[]"), r"instance\.json: has no row with the token"),
        (lambda tables: shutil.copytree(tables, tables.with_name("v2")), r"several versions \(v1.0-town, v2\)"),
    ],
)
def test_a_broken_dataroot_is_named_with_its_cause(town_copy, damage, message):
    damage(town_copy / "v1.0-town")
    with pytest.raises(BoxplaceError, match=message):
        open_dataset(town_copy)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("sample_data", {"filename": "../other.jpg"}, "leads out of the dataroot"),
        ("calibrated_sensor", {"camera_distortion": [0.1, 0, 0, 0]}, "lens distortion"),
    ],
)
def test_rows_that_would_give_wrong_results_are_refused(town_copy, edit_table, table, change, message):
    edit_table(town_copy, table, lambda rows: rows[0].update(change))
    with pytest.raises(BoxplaceError, match=message):
        open_dataset(town_copy)


def test_a_worker_is_sent_no_tables_and_needs_none_to_read_its_scene(town, town_copy):
    sent = pickle.dumps(open_dataset(town_copy))
    shutil.rmtree(town_copy / "v1.0-town")
    scene = town.catalogue.scenes[1]
    assert len(sent) < 1000 and [frame.token for frame in pickle.loads(sent).frames(scene)] == list(scene.samples)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("sample_data", {"ego_pose_token": "lost"}, r"ego_pose\.json: has no row with the token 'lost'"),
        ("sample_data", {"sample_token": "lost"}, r"sample\.json: has no row with the token 'lost'"),
        ("sample_data", {"width": "wide"}, r"sample_data\.json: unexpected content .*\$\[0\]\.width"),
        ("sample_annotation", {"attribute_tokens": ["lost"]}, r"attribute\.json: has no row with the token 'lost'"),
        ("sample_annotation", {"rotation": [0, 0, 0, 0]}, r"sample_annotation\.json: the rotation of .* is all zeros"),
        ("ego_pose", {"rotation": [0, 0, 0, 0]}, r"ego_pose\.json: the rotation of .* is all zeros"),
    ],
)
def test_a_bad_row_of_a_large_table_is_named(town_copy, edit_table, table, change, message):
    edit_table(town_copy, table, lambda rows: rows[0].update(change))
    with pytest.raises(BoxplaceError, match=message):
        open_dataset(town_copy)


def test_the_order_of_ego_poses_does_not_matter_and_the_last_row_of_a_token_counts(town, town_copy, edit_table):
    edit_table(town_copy, "ego_pose", lambda rows: rows.reverse())
    edit_table(town_copy, "sample_annotation", lambda rows: rows.append(rows[0] | {"num_lidar_pts": 12345}))
    changed, scene = open_dataset(town_copy), town.catalogue.scenes[0]
    assert changed.batch("sensors", scene) == town.batch("sensors", scene)
    first, *others = town.batch("annotations", scene).to_pylist()
    assert changed.batch("annotations", scene).to_pylist() == [first | {"lidar_points": 12345}, *others]


@pytest.mark.parametrize("name", ["plain", "}, {" * 40])
def test_a_table_reads_the_same_in_pieces_even_if_its_text_looks_like_rows(tmp_path, monkeypatch, name):
    rows = [{"token": str(number), "name": name if number > 200 else ""} for number in range(400)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    monkeypatch.setattr(columns, "_PIECE_BYTES", 640)
    pieces = list(columns.read_pieces(tmp_path / "rows.json", dict))
    assert len(pieces) > 5 and [row for piece in pieces for row in piece] == rows


def test_no_road_is_cut_from_a_map_that_changed_after_opening(town_copy):
    path = town_copy / "maps" / "expansion" / "boxplace-town.json"
    path.write_text(path.read_text() + " ")
    dataset = open_dataset(town_copy)
    path.write_text(path.read_text() + " ")
    with pytest.raises(BoxplaceError, match=r"boxplace-town\.json: is gone or has changed"):
        dataset.road(dataset.catalogue.scenes[0])
