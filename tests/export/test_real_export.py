"""Edits of real recordings, as the devkit and the outside checker see them."""

import json

import numpy as np
import pytest
from nuscenes.eval.detection.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.utils.data_classes import RadarPointCloud

from boxplace.augmenting.validation import validate_store
from boxplace.evaluation.lidar import measure_returns
from boxplace.evaluation.realism import measure_realism
from boxplace.export.exporting import export

# Segment Anything takes minutes to cut the donors of all frames.
TRANSPLANTS = pytest.param({"edits": 100}, marks=pytest.mark.slow, id="transplant")
transplants_only = pytest.mark.parametrize("made", [TRANSPLANTS], indirect=True)


@pytest.fixture(scope="module", params=[TRANSPLANTS, pytest.param({"edits": 24, "generator": "render"}, id="render")])
def made(request, real, augment, tmp_path_factory):
    store = augment(real.dataroot, tmp_path_factory.mktemp("real") / "store", **request.param)
    validate_store(store.path)
    export(store.path, store.path.parent / "out")
    return store


def evaluated(nusc, folder):
    """The devkit's own evaluation of the labels against themselves. Its filters drop truths without points."""
    results = {sample["token"]: [] for sample in nusc.sample}
    for row in nusc.sample_annotation:
        if (name := category_to_detection_name(row["category_name"])) and row["num_lidar_pts"] + row["num_radar_pts"]:
            box = {key: row[key] for key in ("sample_token", "translation", "size", "rotation")}
            found = {"velocity": [0, 0], "detection_name": name, "detection_score": 1.0, "attribute_name": ""}
            results[row["sample_token"]].append(box | found)
    (folder / "results.json").write_text(json.dumps({"meta": {}, "results": results}))
    config = config_factory("detection_cvpr_2019")
    judge = DetectionEval(nusc, config, str(folder / "results.json"), "val", str(folder), verbose=False)
    kept = {tuple(box.translation) for box in judge.gt_boxes.all}
    marks = json.loads((folder / "out" / nusc.version / "boxplace_edits.json").read_text())
    in_range = []
    for row in (nusc.get("sample_annotation", mark["token"]) for mark in marks):
        lidar = nusc.get("sample_data", nusc.get("sample", row["sample_token"])["data"]["LIDAR_TOP"])
        away_m = np.subtract(row["translation"], nusc.get("ego_pose", lidar["ego_pose_token"])["translation"])
        if np.hypot(*away_m[:2]) < config.class_range[name := category_to_detection_name(row["category_name"])]:
            in_range.append((name, tuple(row["translation"]) in kept))
    scores = judge.evaluate()[0].mean_dist_aps
    return {name: scores[name] for name, _ in in_range}, np.mean([is_kept for _, is_kept in in_range])


def test_every_check_of_the_outside_checker_has_cases_and_holds(made, check_export):
    assert "no case" not in check_export(made.provenance.dataroot, made.path.parent / "out", len(made.plan()))


def test_the_devkits_evaluation_keeps_the_new_vehicles_and_scores_the_labels_perfectly(made, devkit):
    scores, kept_share = evaluated(devkit(made.path.parent / "out"), made.path.parent)
    assert scores["car"] == pytest.approx(1) == min(scores.values()) and kept_share >= 0.95


@transplants_only
def test_new_cars_have_about_as_many_returns_as_real_ones(made):
    cars = measure_returns(made.path)[0].loc["car"].loc[10:30]
    weights = cars["boxes", "new"]
    assert weights.sum() >= 25
    for sensor, tolerance in (("lidar", 0.25), ("radar", 0.4)):
        ratio = np.average(cars[sensor, "new"] / cars[sensor, "real"], weights=weights)
        assert ratio == pytest.approx(1, abs=tolerance)


def test_the_devkit_reads_the_edited_radars_and_finds_the_added_returns(real, made):
    clouds = made.table("default/0", "clouds").query("channel != 'LIDAR_TOP'")
    everything = {"invalid_states": range(18), "dynprop_states": range(8), "ambig_states": range(5)}
    for row in clouds.itertuples():
        roots = (real.dataroot, made.path.parent / "out")
        old, new = (RadarPointCloud.from_file(str(root / row.file), **everything).points for root in roots)
        assert (new[:, : old.shape[1]] == old).all() and new.shape[1] == old.shape[1] + row.added
        assert (new[8:10, old.shape[1] :] == 0).all() and len(set(new[4])) == len(set(old[4])) + row.added
    assert len(clouds) > 10


@transplants_only
def test_the_benchmark_judges_new_pasted_and_real_vehicles(made):
    results = measure_realism(made.path, 20)
    assert results["new"]["vehicles"] == results["plain paste"]["vehicles"] == 20
    assert 15 <= results["real"]["vehicles"] <= 20  # A new vehicle may have no real one like it.
    assert results["new"]["found"] >= 0.8 and results["real"]["found"] >= 0.6


def test_a_single_frame_without_radar_or_visibility_holds_too(outside, augment, check_export, tmp_path):
    source = outside / "data" / "nuscenes-1frame"
    validate_store(augment(source, tmp_path / "store", generator="render", edits=3).path)
    export(tmp_path / "store", tmp_path / "out")
    check_export(source, tmp_path / "out", 3)
