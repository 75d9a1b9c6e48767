import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nuscenes.utils.data_classes import RadarPointCloud

from boxplace.datasets.clouds import RADAR_FIELDS, Cloud, CloudChange, cloud_bytes, read_cloud
from boxplace.errors import BadFrameError
from boxplace.geometry.poses import Pose


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("clouds")


@given(st.integers(0, 30), st.integers(0, 99))
def test_a_radar_file_is_the_same_rows_to_us_and_to_the_devkit(folder, count, seed):
    rows = np.random.default_rng(seed).integers(0, 5, (count, len(RADAR_FIELDS))).astype(np.float32)
    (folder / "a.pcd").write_bytes(cloud_bytes(rows))
    theirs = RadarPointCloud.from_file(str(folder / "a.pcd"), range(9), range(9), range(9)).points.T
    assert np.array_equal(theirs, rows) and np.array_equal(read_cloud(folder / "a.pcd", len(RADAR_FIELDS)), rows)


@given(st.integers(0, 480))
def test_a_radar_file_that_is_cut_off_is_named(folder, length):
    (folder / "cut.pcd").write_bytes(cloud_bytes(np.ones((4, len(RADAR_FIELDS))))[:length])
    with pytest.raises(BadFrameError, match=r"cut\.pcd: radar sweep is cut off"):
        read_cloud(folder / "cut.pcd", len(RADAR_FIELDS))


@given(st.integers(0, 999))
def test_changes_one_after_another_make_one_change_of_the_file(folder, seed):
    rng = np.random.default_rng(seed)
    rows = rng.random((20, 5), np.float32)
    (folder / "a.bin").write_bytes(cloud_bytes(rows))
    cloud = Cloud("", folder, "a.bin", Pose.from_yaw(0, [0, 0, 0]))
    for _ in range(3):
        added = rng.random((rng.integers(4), 5), np.float32)
        change = CloudChange(rng.permutation(len(rows))[: rng.integers(6)], added, tuple(map(str, added[:, 0])))
        rows, cloud = change.applied(rows), cloud.changed(change)
    assert np.array_equal(cloud.read(), rows)
    assert cloud.change.owners == tuple(str(row[0]) for row in cloud.change.added)


def test_boxes_between_key_frames_are_where_the_devkit_puts_them(swept, devkit):
    nusc, timeline = devkit(swept.dataroot), swept.timeline(swept.catalogue.scenes[0])
    tokens = {row["filename"]: row["token"] for row in nusc.sample_data}
    assert len(timeline.between) == 5 * (9 + 1 + 6)
    for frame in timeline.between[::7]:
        theirs = np.array([box.center for box in nusc.get_boxes(tokens[frame.token])])
        assert np.array([a.box.centre_m for a in frame.annotations]) == pytest.approx(theirs, abs=1e-4)
