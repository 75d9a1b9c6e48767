"""Each parser gives finite numbers or a BoxplaceError, whatever has happened to a good file."""

import json
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxplace.datasets.catalogue import Catalogue, SceneEntry
from boxplace.datasets.clouds import RADAR_FIELDS, cloud_bytes, read_cloud
from boxplace.datasets.index import Dataset
from boxplace.datasets.kitti import files as kitti
from boxplace.datasets.nuscenes import indexer
from boxplace.datasets.nuscenes.maps import cut_roads
from boxplace.errors import BoxplaceError
from boxplace.planning.plan_file import read_plan
from boxplace.scoring.results import read_results
from boxplace.settings import AugmentSettings, make_settings
from boxplace.suites.spec import read_spec

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WORDS = [
    *"nan inf 1e308 -1e308 1e-320 0 -1 1e6 ² ٣ ~ ~a/ null *a &a <<: !!int ? ../".encode().split(),
    *(bytes([byte]) for byte in b"\0\xff\n\r\t ,;:#\"'[]{}-"),
    *(b"", b"9" * 5000, b'"\\0"', b'"\\ud800"', b'"\\UFFFFFFFF"', b"[]", b"{}"),
]
VALUES = [None, True, 0, -1, 2**31, 10**30, 9e6, 1e308, 1e-320, 0.5, "", "a", "\0", "..", "a" * 300, [], {}, [[]], [0]]
SCENE = SceneEntry(number=0, name="s", samples=("a", "b"), splits=(), held_out=False, location="")


def mangled(good):
    """Some of its words and marks are replaced, or have something put before them."""
    pieces = re.findall(rb"[\w.]+|.", good.encode() if isinstance(good, str) else good, re.DOTALL)
    news = st.sampled_from(WORDS) | st.sampled_from(pieces) | st.binary(max_size=3)

    def apply(changes):
        changed = list(pieces)
        for place, new, is_kept in changes:
            changed[place] = new + changed[place] * is_kept
        return b"".join(changed)

    return st.lists(st.tuples(st.integers(0, len(pieces) - 1), news, st.booleans()), max_size=3).map(apply)


def altered(value, random):
    """Still JSON, with one value in it changed, dropped or repeated."""
    if not isinstance(value, list | dict) or not value or random.random() < 0.1:
        return random.choice(VALUES)
    value, key = value.copy(), random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := random.random()) < 0.1:
        del value[key]
    elif chance < 0.2 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = altered(value[key], random)
    return value


def damaged(good):
    return st.randoms(use_true_random=True).map(lambda random: json.dumps(altered(good, random)).encode())


@pytest.fixture(scope="module")
def trying(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")

    @contextmanager
    def run(content, name="file"):
        (folder / name).write_bytes(content)
        try:
            yield folder / name
        except BoxplaceError as error:
            assert str(folder) in str(error)

    return run


def assert_finite(*arrays):
    assert all(np.isfinite(array).all() for array in arrays)


@given(
    mangled(
        "sample,action,category,x_m,y_m,yaw_deg,length_m,track,target,variant\n"
        "a,insert,car,14.5,-3,90,4.2,t,,v\nb,insert,car,15,-3,90,,t,,v\na,move,,9,2,,,,c,w\n"
    )
)
def test_a_plan(trying, content):
    with trying(content) as path:
        for _, slot in read_plan(path, Catalogue(version="v", scenes=(SCENE,), attributes=())):
            assert_finite(*(() if slot.target else (slot.spot.x_m, slot.spot.y_m, slot.spot.yaw_deg)))
            assert "/" not in slot.variant


@given(
    mangled(
        "dataroot: d\nstore: s\nmeshes: m\nedits: 30\nclasses: [car, bus]\nscenes: a\nmax_range_m: 30.5\n"
        "quotas:\n  - &a {share: 2, heading_deg: [60, 120]}\n  - {<<: *a, category: car}\n"
    )
)
def test_a_config(trying, content):
    with trying(content) as path:
        settings = make_settings(AugmentSettings, {}, path)
        assert_finite(settings.max_range_m, *(quota.heading_deg or quota.share for quota in settings.quotas))


@given(mangled("factor: heading\nlevels: [0, 45]\ngroups: 9\nclasses: car, bus\nrange_m: 12 to 30\nspeed_m_s: 3\n"))
def test_a_suite_spec(trying, content):
    with trying(content) as path:
        spec = read_spec(str(path))
        assert_finite(spec.bands_m, spec.speed_m_s)
        assert len(set(map(spec.variant, spec.levels))) == len(spec.levels)


@given(mangled("Car 0 1 0 1 2 3 4 1.5 1.7 4.2 0 1.6 20 0\nDontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10"))
def test_a_kitti_label(trying, content):
    with trying(content) as path:
        assert_finite(*(label.box.corners_m if label.box else label.bounds_px for label in kitti.read_labels(path)))


@given(
    mangled("P2: 700 0 600 45 0 700 9 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0")
)
def test_a_kitti_calibration(trying, content):
    with trying(content) as path:
        read = kitti.read_calibration(path, with_lidar=True)
        assert_finite(np.linalg.inv(read.intrinsic), read.world_from_camera.translation_m, read.world_from_lidar.wxyz)


@given(mangled("# Plane\nWidth 4\nHeight 1\n0.01 -1 0.02 1.65"))
def test_a_kitti_plane(trying, content):
    with trying(content) as path:
        assert_finite(kitti.read_plane(path))


@given(mangled(cloud_bytes(np.ones((3, len(RADAR_FIELDS))))))
def test_a_radar_sweep(trying, content):
    with trying(content) as path:
        assert_finite(read_cloud(path, len(RADAR_FIELDS))[:, :3])


BOX = {"translation": [1, 2, 3], "size": [2, 4, 1.5], "rotation": [1, 0, 0, 0], "detection_score": 0.5}
RESULTS = {"results": {"a": [BOX | {"sample_token": "a", "detection_name": "car"}]}}


@given(damaged(RESULTS) | mangled(json.dumps(RESULTS)))
def test_results(trying, content):
    with trying(content) as path:
        assert_finite(*(found.box.world_from_box.rotation for row in read_results(path).values() for found in row))


MAP = {
    "node": [{"token": str(n), "x": x, "y": y} for n, (x, y) in enumerate([(0, 0), (30, 0), (0, 30)])],
    "polygon": [{"token": "p", "exterior_node_tokens": ["0", "1", "2"], "holes": [{"node_tokens": ["0", "1"]}]}],
    "drivable_area": [{"token": "d", "polygon_tokens": ["p"]}],
    "arcline_path_3": {"a": [{"start_pose": [0, 0, 1], "shape": "LSR", "radius": 9, "segment_length": [1, 9, 2]}]},
}


@given(damaged(MAP) | mangled(json.dumps(MAP)))
def test_a_map_expansion(trying, content):
    with trying(content, "map.json") as path:
        assert_finite(next(cut_roads(path, [np.zeros((1, 3))])).lanes)


@pytest.fixture(scope="module")
def tables(town):
    """Of the town's first key frame."""
    found = {path.stem: json.loads(path.read_text()) for path in town.dataroot.glob("v1.0-town/*.json")}
    first = found["sample"][0]["token"]
    for name in ("sample_data", "sample_annotation"):
        found[name] = [row for row in found[name] if row["sample_token"] == first][:8]
    for name, user in (("ego_pose", "sample_data"), ("instance", "sample_annotation")):
        found[name] = [row for row in found[name] if row["token"] in {r[f"{name}_token"] for r in found[user]}]
    return found | {"sample": found["sample"][:1], "scene": found["scene"][:1], "splits": {"val": ["a"]}}


@given(st.randoms(use_true_random=True))
def test_nuscenes_tables(trying, tables, random):
    name = random.choice(sorted(tables))
    with trying(b"") as path:
        shutil.rmtree(index := path.with_name("index"), ignore_errors=True)
        for table, rows in (tables | {name: altered(tables[name], random)}).items():
            path.with_name(f"{table}.json").write_text(json.dumps(rows))
        indexer.write_index(path.parent, path.parent, index)
        dataset = Dataset(path.parent, index).as_on_disk()
        for frame in dataset.timeline(dataset.catalogue.scenes[0]).frames:
            cameras = [picture.camera for picture in frame.pictures]
            assert_finite(*(a.box.corners_m for a in frame.annotations), *(c.rays(np.zeros(2)) for c in cameras))
            assert frame.fault  # It has no files.
