import json

import numpy as np
import pytest
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes.utils.geometry_utils import points_in_box, transform_matrix
from PIL import Image
from pyquaternion import Quaternion

from boxplace.augmenting.validation import validate_store
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.report.outcome import Outcome


@pytest.fixture(scope="module")
def make(augment, devkit, tmp_path_factory):
    def run(source, **values):
        store = augment(source.dataroot, tmp_path_factory.mktemp("tracks") / "store", **values)
        validate_store(store.path)
        export(store.path, out := store.path.parent / "out")
        nusc = devkit(out)
        marks = json.loads((out / nusc.version / "boxplace_edits.json").read_text())
        return store, nusc, [nusc.get("sample_annotation", mark["token"]) for mark in marks]

    return run


@pytest.fixture(scope="module")
def tracks(swept, make):
    return make(swept, generator="render", edits=4, max_range_m=25)


def stack(nusc, sample_token, boxes):
    """The key scan and the ten before it, as mmdetection3d stacks them: per scan, the raised points in any box."""
    data, counts = nusc.get("sample_data", nusc.get("sample", sample_token)["data"]["LIDAR_TOP"]), []
    while data and len(counts) < 11:
        cloud = LidarPointCloud.from_file(nusc.get_sample_data_path(data["token"]))
        for row in (nusc.get(table, data[f"{table}_token"]) for table in ("calibrated_sensor", "ego_pose")):
            cloud.transform(transform_matrix(row["translation"], Quaternion(row["rotation"])))
        raised = cloud.points[:3, cloud.points[2] > 0.2]
        counts.append(int(np.any([points_in_box(box, raised, 1.05) for box in boxes], 0).sum()))
        data = data["prev"] and nusc.get("sample_data", data["prev"])
    return counts


def test_a_source_with_sweeps_gets_tracks_that_pass_the_outside_checker(swept, tracks, check_export):
    store, _, new = tracks
    assert store.provenance.settings["tracks"] and list(Outcome.of_store(store).edits["frames"]) == [6] * 4
    check_export(swept.dataroot, store.path.parent / "out", len(new))


def test_each_has_the_attribute_and_the_velocity_of_its_motion_and_stays_off_the_ego_path(swept, tracks):
    store, nusc, new = tracks
    speeds = Outcome.of_store(store).edits.set_index("instance")["speed_m_s"]
    ego_m = np.array([pose["translation"] for pose in nusc.ego_pose])
    for row in new:
        box, velocity = nusc.get_box(row["token"]), nusc.box_velocity(row["token"])[:2]
        speed = speeds[row["instance_token"]]
        assert velocity == pytest.approx(speed * box.rotation_matrix[:2, 0], abs=0.3)
        assert (nusc.get("attribute", row["attribute_tokens"][0])["name"] == "vehicle.moving") == (speed > 0.5)
        assert not points_in_box(box, (ego_m + np.array([0, 0, 0.5])).T, 1.3).any()
    assert speeds.min() == 0 and speeds.max() >= 2


def test_stacks_of_sweeps_hold_no_thin_vehicle_and_no_ghost(swept, tracks):
    _, nusc, new = tracks
    for row in (row for row in new if row["prev"] and row["num_lidar_pts"] >= 20 and row["visibility_token"] == "4"):
        counts = stack(nusc, row["sample_token"], [nusc.get_box(row[key]) for key in ("token", "prev")])
        assert len(counts) == 11 and min(counts) > 0 and sum(counts) > 6 * counts[0]
    # A ghost is what the stack holds of a vehicle that has no label in its key frame.
    assert all(row["next"] or not nusc.get("sample", row["sample_token"])["next"] for row in new)


def test_camera_and_radar_sweeps_show_it_where_the_devkit_interpolates_it(swept, tracks):
    (store, nusc, new), shown = tracks, 0
    for data in (row for row in nusc.sample_data if row["sensor_modality"] == "camera" and not row["is_key_frame"]):
        path, boxes, intrinsic = nusc.get_sample_data(data["token"], 0)
        changed = np.abs(np.asarray(Image.open(path), int) - Image.open(swept.dataroot / data["filename"])).max(2) > 10
        for box in boxes:
            if any(row["token"] == box.token and row["visibility_token"] == "4" for row in new):
                column, line, _ = (intrinsic @ box.center / box.center[2]).astype(int)
                assert changed[max(line - 12, 0) : line + 12, max(column - 12, 0) : column + 12].any()
                shown += 1
    assert shown >= 5 and store.table("default/0", "clouds").query("channel == 'RADAR_FRONT'")["added"].min() > 0


def test_a_single_frame_fills_its_own_stack_but_haunts_the_next(swept, make):
    _, nusc, new = make(
        swept, generator="render", edits=6, tracks=False, hidden_share=0, max_range_m=20, max_per_frame=1
    )
    samples = [nusc.get("sample", row["sample_token"]) for row in new]
    row, sample = max(
        ((row, sample) for row, sample in zip(new, samples, strict=True) if sample["prev"] and sample["next"]),
        key=lambda pair: pair[0]["num_lidar_pts"],
    )
    own, following = (stack(nusc, token, [nusc.get_box(row["token"])]) for token in (sample["token"], sample["next"]))
    assert min(own[:10]) > 0.3 * own[0] and following[10] == own[0]


def test_the_rows_of_one_track_are_its_waypoints(swept, tracks, make, tmp_path):
    _, nusc, new = tracks
    rows, frames = ["sample,category,x_m,y_m,yaw_deg,track"], swept.frames(swept.catalogue.scenes[0])
    path = [
        row
        for row in new
        if row["instance_token"]
        == max(new, key=lambda r: np.hypot(*nusc.box_velocity(r["token"])[:2]))["instance_token"]
    ]
    best = max(range(6), key=lambda n: path[n]["num_lidar_pts"])
    for number in (best, (best + 3) % 6):
        ego, box = frames[number].world_from_ego, nusc.get_box(path[number]["token"])
        x_m, y_m, _ = ego.inverse().apply(box.center)
        rows.append(
            f"{frames[number].token},car,{x_m},{y_m},{np.degrees(box.orientation.yaw_pitch_roll[0] - ego.yaw_rad)},a"
        )
    (tmp_path / "plan.csv").write_text("\n".join(rows))
    _, _, again = make(swept, generator="render", plan=tmp_path / "plan.csv")
    assert np.array([row["translation"][:2] for row in again]) == pytest.approx(
        np.array([row["translation"][:2] for row in path]), abs=0.2
    )


def test_a_transplanted_track_is_one_donor(town, make):
    store, _, new = make(town, edits=3, tracks=True)
    edits = Outcome.of_store(store).edits
    assert len(new) == edits["frames"].sum() >= 4 * len(edits) > 0 and edits["donor"].str.len().eq(32).all()
    assert "no one donor is seen from all the angles of its track" in Outcome.of_store(store).reasons


def test_a_generator_without_one_look_is_told_how_to_go_on(swept, augment, tmp_path):
    with pytest.raises(BoxplaceError, match="which a source with sweeps gets by default; --no-tracks"):
        augment(swept.dataroot, tmp_path / "store", generator="diffusion", edits=1)
