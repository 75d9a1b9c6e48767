import json
import math

import numpy as np
import pytest
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.data_classes import EvalBoxes
from nuscenes.eval.common.utils import center_distance
from nuscenes.eval.detection import algo
from nuscenes.eval.detection.data_classes import DetectionBox
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.utils.color_map import get_colormap

from boxplace.errors import BoxplaceError
from boxplace.scoring import results
from boxplace.scoring.results import match, read_results

BOX = {
    "sample_token": "a",
    "translation": [1, 2, 3],
    "size": [2, 4, 1.5],
    "rotation": [math.sqrt(0.5), 0, 0, math.sqrt(0.5)],
    "velocity": [math.nan, math.nan],
    "detection_name": "car",
    "detection_score": 0.5,
    "attribute_name": "",
}


def submission(**changes):
    return json.dumps({"meta": {}, "results": {"a": [BOX | changes], "b": []}})


def test_a_box_is_read_with_the_formats_conventions(tmp_path):
    (path := tmp_path / "r.json").write_text(submission(), "utf-8-sig")
    ((detection,),) = read_results(path, "ab", "a").values()
    assert detection.box.size_lwh_m.tolist() == [4, 2, 1.5] and detection.box.yaw_rad == pytest.approx(math.pi / 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (submission()[:-9], "cut off or not JSON"),
        (json.dumps({"a": [BOX]}), "missing required field `results`"),
        (submission(size=[1, 2]), r"sample a: not in the nuScenes submission format .*\[0\].size"),
        (submission(translation=[1, math.nan, 3]), r"\[0\].translation"),
        (submission(detection_score="high"), r"\[0\].detection_score"),
        (submission(detection_name="Car"), "box 0: no detection class 'Car'; did you mean 'car'"),
        (submission(rotation=[0, 0, 0, 0]), "no quaternion"),
        (submission(sample_token="b"), "its sample_token is 'b'"),
        (json.dumps({"results": {"a": [BOX] * 501}}), "length <= 500"),
        (json.dumps({"results": {"a": [], "z": []}}), "1 of its sample tokens are unknown, such as 'z'"),
        (json.dumps({"results": {"b": []}}), "lacks 1 of the samples to score, such as 'a'"),
    ],
    ids=range(11),
)
def test_bad_results_name_the_file_and_the_cause(tmp_path, text, message):
    (path := tmp_path / "r.json").write_text(text)
    with pytest.raises(BoxplaceError, match=f"r.json.*{message}"):
        read_results(path, "ab", "a")


def test_the_limits_are_the_devkits():
    config = config_factory("detection_cvpr_2019")
    ours = results.CLASS_RANGES_M, results.MATCH_DISTANCE_M, results.MAX_BOXES_PER_SAMPLE
    assert ours == (config.class_range, config.dist_th_tp, config.max_boxes_per_sample)


@pytest.mark.parametrize("seed", range(5))
def test_matching_is_the_devkits_in_a_crowd_with_tied_scores(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)

    def crowd(count):
        drawn = zip(rng.uniform(0, 12, (count, 3)).tolist(), rng.choice(["car", "bus"], count), strict=True)
        boxes = [BOX | {"translation": at_m, "detection_name": name} for at_m, name in drawn]
        boxes = [box | {"detection_score": rng.integers(1, 9) / 10} for box in boxes]
        (path := tmp_path / "r.json").write_text(json.dumps({"results": {"a": boxes}}))
        return read_results(path)["a"], EvalBoxes.deserialize({"a": boxes}, DetectionBox)

    (labels, their_labels), (detections, their_detections) = crowd(30), crowd(50)
    found = match([(label.detection_name, label.box) for label in labels], detections)
    theirs = set()

    def note(label, detection):  # The devkit measures this for each match, and keeps no pairs.
        theirs.add((label.translation, detection.translation))
        return 0

    monkeypatch.setattr(algo, "velocity_l2", note)
    for name in ("car", "bus"):
        algo.accumulate(their_labels, their_detections, name, center_distance, 2.0)
    ours = {(label.translation, hit.translation) for label, hit in zip(labels, found, strict=True) if hit}
    assert ours == theirs and 10 < len(ours) < 30


def test_each_category_of_nuscenes_is_scored_as_in_the_devkit():
    ours = {category: results.detection_class(category) or None for category in get_colormap()}
    assert ours == {category: category_to_detection_name(category) for category in ours} and len(ours) > 23
