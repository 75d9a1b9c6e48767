"""From a spec to a score and a plan. The devkit reads the dataroots, and the results are made from what it reads."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nuscenes.eval.detection.utils import category_to_detection_name
from pyquaternion import Quaternion

from boxplace.augmenting.job import open_store
from boxplace.augmenting.shard import augment_shard
from boxplace.augmenting.validation import validate_store
from boxplace.edits.types import Declined
from boxplace.errors import BoxplaceError
from boxplace.geometry.poses import Pose
from boxplace.planning.planner import Planner
from boxplace.planning.traffic import Traffic
from boxplace.report.robustness import write_score
from boxplace.scoring.aiming import write_plan
from boxplace.scoring.cells import Cell
from boxplace.scoring.outcomes import Judge, Suite, lost_object
from boxplace.scoring.score import make_score
from boxplace.store.store import Store
from boxplace.suites.building import finish_suite, start_suite
from boxplace.suites.factors import FACTORS, Draft
from boxplace.suites.manifest import read_manifest
from boxplace.suites.scouting import scout
from boxplace.suites.settings import SuiteSettings
from boxplace.town.writer import write_town

OPEN_SCENE = "town-5-0000"  # The other is crowded.
SPEC = "factor: heading\nlevels: [0, 60, 120, 180, 240, 300]\nrange_m: [18, 44]\ngroups: 4\nper_frame: 4"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    write_town(folder / "town", scenes=2, frames=5, seed=5, val_scenes=1)
    (spec := folder / "<b>turns.yaml").write_text(SPEC)
    return SuiteSettings(dataroot=folder / "town", dir=folder / "suite", spec=str(spec))


def built(settings):
    build = start_suite(settings)
    for search in (search for search in build.searches if not search.file.exists()):
        scout(build.job, search)
    store = open_store(build.job, shards := build.shards())
    for shard in (shard for shard in shards if not store.has(shard.key)):
        augment_shard(build.job, shard)
    validate_store(store.path)
    return finish_suite(build, store)


@pytest.fixture(scope="module")
def suite(settings):
    built(settings)
    return Suite.open(settings.dir)


@pytest.fixture(scope="module")
def dataroots(suite, settings, devkit):
    return {path.name: devkit(path) for path in (settings.dir / "variants").iterdir()}


@pytest.fixture
def scored(suite, dataroots, tmp_path):
    def run(change=lambda variant, label, box: [box]):
        """`change` gives what is detected in place of each label's perfect box."""
        for variant, nusc in dataroots.items():
            results = {sample["token"]: [] for sample in nusc.sample}
            for label in nusc.sample_annotation:
                box = {key: label[key] for key in ("sample_token", "translation", "size", "rotation")}
                box |= {"detection_name": category_to_detection_name(label["category_name"]), "detection_score": 0.8}
                is_new = label["token"] not in dataroots["control"]._token2ind["sample_annotation"]
                results[label["sample_token"]] += change(variant, label | seen(nusc, label) | {"is_new": is_new}, box)
            (tmp_path / f"{variant}.json").write_text(json.dumps({"meta": {}, "results": results}))
        judge = Judge(suite, tmp_path)
        return judge, make_score(suite.manifest, judge)

    return run


def seen(nusc, label):
    lidar = nusc.get("sample_data", nusc.get("sample", label["sample_token"])["data"]["LIDAR_TOP"])
    x_m, y_m, _ = np.subtract(label["translation"], nusc.get("ego_pose", lidar["ego_pose_token"])["translation"])
    turn_rad = Quaternion(label["rotation"]).yaw_pitch_roll[0] - math.atan2(y_m, x_m)
    return {"range_m": math.hypot(x_m, y_m), "is_side_on": abs(math.cos(turn_rad)) < 0.5}


def test_a_group_is_one_vehicle_in_one_validation_frame_with_its_history(suite, dataroots):
    cases = pd.DataFrame(map(dict, suite.manifest.cases))
    assert suite.manifest.groups == 4 and set(cases["scene"]) == {"town-5-0001"} and len(dataroots) == 7
    fixed = cases.round(6).groupby("group")[["sample", "look", "x_m", "y_m", "length_m", "width_m", "height_m"]]
    assert (fixed.nunique() == 1).all(axis=None)
    for case in suite.manifest.cases:
        assert case.variant == f"heading-{round(case.yaw_deg) % 360}"
        label = dataroots[case.variant].get("sample_annotation", case.token)
        assert dataroots[case.variant].get("instance", label["instance_token"])["nbr_annotations"] == 5
        assert label["prev"] and not label["next"] and label["num_lidar_pts"]
    paints = {}
    for shard in map(suite.store.read, suite.store.provenance.shards):
        for group, rows in shard.patches.groupby("edit_id"):
            levels = np.vstack([patch.pixels[patch.visible] for patch in shard.patches_of(rows)])
            paints.setdefault(group, []).append(np.percentile(levels, 80))
    assert max(map(np.ptp, paints.values())) < np.ptp([np.mean(own) for own in paints.values()]) / 2


def test_a_planted_weakness_is_found_shown_and_aimed_at_in_training_scenes(suite, scored, augment, tmp_path):
    judge, score = scored(lambda _, label, box: [] if label["is_side_on"] and label["range_m"] > 25 else [box])
    (weakness,) = score.weaknesses
    assert (weakness.cell.name, weakness.failures, weakness.failures_elsewhere) == ("side-on, beyond 25 m", 6, 0)
    page = write_score(suite, judge, score, tmp_path / "out").read_text()
    assert page.count("<figure>") == 6 and "&lt;b&gt;turns" in page and "<b>turns" not in page
    write_score(suite, judge, score, tmp_path / "out")
    (tmp_path / "out" / "score.json").write_text('{"mine": 1}')
    with pytest.raises(BoxplaceError, match="already exists, and is no score"):
        write_score(suite, judge, score, tmp_path / "out")
    assert write_plan(suite, score, tmp_path / "plan.csv", 4) == 4
    store = augment(suite.source.dataroot, tmp_path / "store", plan=tmp_path / "plan.csv", generator="render")
    edits = store.table("default/0", "edits")
    turns_rad = np.radians(edits["yaw_deg"]) - np.arctan2(edits["y_m"], edits["x_m"])
    assert store.provenance.shards == ["default/0"] and len(edits) >= 3
    assert (np.abs(np.cos(turns_rad)) < 0.5).all() and (np.hypot(edits["x_m"], edits["y_m"]) >= 25).all()


def test_a_plan_for_wrong_way_vehicles_goes_against_the_lanes(suite, scored, tmp_path):
    _, score = scored(lambda _, label, box: [] if label["is_side_on"] and label["range_m"] > 25 else [box])
    weakness = score.weaknesses[0].model_copy(update={"cell": Cell(variants=("direction-against",))})
    cases = [case.model_copy(update={"variant": "direction-against"}) for case in score.cases]
    write_plan(suite, score.model_copy(update={"weaknesses": [weakness], "cases": cases}), tmp_path / "plan.csv", 6)
    scene = suite.source.catalogue.scenes[0]
    frames = {frame.token: frame for frame in suite.source.frames(scene)}
    traffic = Traffic(suite.source.road(scene), list(frames.values()), scene.location)
    for row in pd.read_csv(tmp_path / "plan.csv").itertuples():
        back = frames[row.sample].world_from_ego @ Pose.from_yaw(math.radians(row.yaw_deg + 180), [row.x_m, row.y_m, 0])
        assert traffic.flows(back.translation_m[:2], back.yaw_rad)


def test_perfect_results_have_no_weakness(scored):
    _, score = scored()
    assert score.overall.recall.value == 1 and score.overall.heading_error_deg.value < 1e-6
    assert not (score.weaknesses or score.lost or score.gained)


def test_the_control_fixes_the_threshold_and_each_miss_has_its_cause(scored):
    def detect(variant, label, box):
        x_m, y_m, z_m = box["translation"]
        faults = {
            "heading-0": {"detection_score": 0.45},
            "heading-60": {"detection_name": "bus"},
            "heading-120": {"translation": [x_m + 2.1, y_m, z_m]},
            "heading-180": {"rotation": list(Quaternion(box["rotation"]) * Quaternion(axis=[0, 0, 1], degrees=170))},
            "heading-240": {"translation": [x_m + 1.9, y_m, z_m + 5], "detection_score": 0.55},
        }
        ghost = box | {"translation": [x_m + 0.5, y_m, z_m], "detection_score": 0.2}
        return [box | faults.get(variant, {})] if label["is_new"] else [box, ghost]

    _, score = scored(detect)
    assert score.threshold == pytest.approx(0.5)
    assert [figures.recall.value for figures in score.by["heading"]] == [0, 0, 0, 1, 1, 1]
    assert [figures.flips.value for figures in score.by["heading"][3:]] == [1, 0, 0]
    assert score.by["heading"][3].heading_error_deg.value == pytest.approx(170)
    assert {(case.variant, case.miss[:14]) for case in score.cases if case.miss} == {
        ("heading-0", "its score is t"),
        ("heading-60", "taken for a bu"),
        ("heading-120", "the nearest bo"),
    }


def test_lost_objects_are_told_from_hidden_ones(suite, scored):
    _, score = scored(lambda variant, label, box: [box] if label["is_new"] or variant == "control" else [])
    assert len(score.lost) == 6 * score.found_in_control and not all(lost.is_hidden for lost in score.lost)
    frame = suite.source.frames(suite.source.catalogue.scenes[1])[-1]
    real, ego_m = max(frame.annotations, key=lambda label: label.lidar_points), frame.world_from_ego.translation_m
    for share, is_hidden in ((0.4, True), (-1, False)):  # Of the way from the real vehicle to the ego vehicle.
        new = replace(real, box=real.box.moved(share * (ego_m - real.box.centre_m) * [1, 1, 0]))
        assert lost_object("", frame, real, real, [new]).is_hidden == is_hidden
    assert lost_object("", frame, real, replace(real, lidar_points=real.lidar_points // 2), []).is_hidden


def test_results_that_do_not_fit_the_suite_get_a_clear_error(suite, settings, scored, cli, tmp_path):
    scored()
    with pytest.raises(BoxplaceError, match="no detection reaches the threshold 30"):
        Judge(suite, tmp_path, 30)
    (path := tmp_path / "heading-60.json").write_text(json.dumps({"results": {"f00": []}}))
    assert "heading-60.json: 1 of its sample tokens are unknown" in cli("score", settings.dir, tmp_path, fails=True)
    path.rename(tmp_path / "heading_60.json")
    with pytest.raises(BoxplaceError, match=r"lacks heading-60.json; heading_60.json is no variant's"):
        Judge(suite, tmp_path)


def test_a_suite_resumes_to_the_same_and_refuses_change(suite, settings, tmp_path):
    copy = settings.model_copy(update={"dir": shutil.copytree(settings.dir, tmp_path / "copy", symlinks=True)})
    (copy.dir / "suite.json").unlink()
    with pytest.raises(BoxplaceError, match="no finished suite"):
        read_manifest(copy.dir)
    for part in ("store/shards/heading-60/1", "variants/heading-60"):
        shutil.rmtree(copy.dir / part)
    assert built(copy) == suite.manifest
    with pytest.raises(BoxplaceError, match="made with another groups"):
        start_suite(copy.model_copy(update={"groups": 5}))
    (copy.dir / "suite.json").write_text(suite.manifest.model_copy(update={"seed": 1}).model_dump_json())
    with pytest.raises(BoxplaceError, match="has changed since"):
        read_manifest(copy.dir)


def test_a_group_that_fails_at_one_level_counts_at_none(suite, settings, tmp_path):
    copy = settings.model_copy(update={"dir": shutil.copytree(settings.dir, tmp_path / "copy", symlinks=True)})
    build = start_suite(copy)
    first, *others = (shard := build.shards()[0]).slots
    shutil.rmtree(copy.dir / "store" / "shards" / shard.key)
    augment_shard(build.job, replace(shard, slots=(replace(first, spot=replace(first.spot, x_m=0, y_m=0)), *others)))
    manifest = finish_suite(build, Store(copy.dir / "store"))
    assert manifest.groups == 3 and first.edit_id not in {case.group for case in manifest.cases}
    assert [short.group for short in manifest.shortfall] == [first.edit_id]


def planned(settings, tmp_path, name):
    """The tracks of the first draw that fits, by level."""
    build = start_suite(
        settings.model_copy(update={"spec": name, "dir": tmp_path / Path(name).stem, "scenes": [OPEN_SCENE]})
    )
    job, (search,) = build.job, build.searches
    scene = job.dataset.catalogue.scenes[search.scene_number]
    planner = Planner(job.dataset, scene, job.dataset.timeline(scene), {}, job.fleet, job.settings)
    planner.screen(search.groups)
    for rng in map(np.random.default_rng, range(300)):
        slot = replace(search.groups[rng.integers(4)], twin="one")
        draft = Draft(planner, slot, planner.draw_spot_in(search.samples[0], slot, rng), int(rng.choice([-1, 1])))
        try:
            slots = [FACTORS[build.spec.factor](draft, level)[0] for level in build.spec.levels]
            return [planner.track(draft.stood(slot), lambda edit, _: edit) for slot in slots]
        except Declined:
            continue
    pytest.fail("no draw fits")


def in_ego(track, place):
    """In the case's frame, whichever frame the edit is in."""
    return track[0].frame.world_from_ego.inverse().apply(track[place].box.centre_m)


def test_each_factor_changes_what_it_names(settings, tmp_path):
    (spec := tmp_path / "ranges.yaml").write_text("factor: range\nlevels: [22, 26, 30]")
    places_m = np.array([in_ego(track, 0)[:2] for track in planned(settings, tmp_path, str(spec))])
    assert places_m == pytest.approx(np.outer([22, 26, 30], places_m[0] / np.hypot(*places_m[0])))
    cut_ins = planned(settings, tmp_path, "cut-ins")
    asides_m = np.abs([(in_ego(track, 1)[1], in_ego(track, 0)[1]) for track in cut_ins])
    assert asides_m == pytest.approx(np.array([(3.5, 3.5), (3.5, 2.5), (3.5, 1.5)]), abs=0.01)
    right, wrong = (track[0] for track in planned(settings, tmp_path, "wrong-way"))
    assert right.velocity_m_s == pytest.approx(-wrong.velocity_m_s) and wrong.attribute == "vehicle.moving"
    assert wrong.velocity_m_s == pytest.approx(6 * wrong.box.world_from_box.rotation[:, 0])
    classes = [track[0] for track in planned(settings, tmp_path, "rare-classes")]
    assert [edit.category for edit in classes] == ["vehicle.car", "vehicle.truck", "vehicle.bus.rigid"]
    assert len({edit.seed for edit in classes}) == 1


def test_an_occluder_slides_before_a_case_that_stays(settings, tmp_path):
    (spec := tmp_path / "cover.yaml").write_text("factor: occlusion\nlevels: [0, 50]\nrange_m: [27, 40]")
    changes = {"spec": str(spec), "scenes": [OPEN_SCENE], "groups": 1, "dir": tmp_path / "suite"}
    clear, hidden = built(settings.model_copy(update=changes)).cases
    assert (clear.visible_share, hidden.visible_share) == pytest.approx((1, 0.5), abs=0.1)
    assert (clear.x_m, clear.y_m, clear.yaw_deg) == (hidden.x_m, hidden.y_m, hidden.yaw_deg)
