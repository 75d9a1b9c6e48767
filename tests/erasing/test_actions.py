import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from boxplace.augmenting.validation import validate_store
from boxplace.datasets.timeline import Timeline
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.files import digest
from boxplace.geometry.windows import dilated
from boxplace.report.outcome import Outcome
from boxplace.town.layout import layout_of
from boxplace.town.recorder import Recorder
from boxplace.town.stage import Stage

REMOVED, FLIPPED = 17, 10  # Two of the vehicles that drive through the town with sweeps.
FIVE_ACTIONS = """sample,action,target,category,x_m,y_m,yaw_deg,height_m
b6a99c6a8d944129a5ab01e0bdb86cf0,insert,,truck,11.1,6.5,97,
ce03b6f0c1d2455aa18f6275917485bc,remove,d4c17619c3204bc69527fad063fbff95,,,,,
119423a885cc4ef69b7d191422fd4d75,flip,6843d5aa052145dbb866934b2ca1b072,,,,,
8e352d4a6c6f40c8ad4f10a3d2c3f158,replace,9a21362d6ebf4e5ea344063cf4ae22ea,car,,,,1.9
8e352d4a6c6f40c8ad4f10a3d2c3f158,move,3da038082ac84defbcd46f1fdc3c6f03,,13.0,0.9,315,
"""


@pytest.fixture
def act(augment, tmp_path):
    def run(source, text, **values):
        (tmp_path / "plan.csv").write_text(text)
        store = augment(source.dataroot, tmp_path / "store", generator="render", plan=tmp_path / "plan.csv", **values)
        validate_store(store.path)
        return store, Outcome.of_store(store)

    return run


def row_for(dataset, action, instance, cells=""):
    frames = dataset.frames(dataset.catalogue.scenes[0])
    frame = max(frames, key=lambda f: next(a.lidar_points for a in f.annotations if a.instance == instance))
    return f"{frame.token},{action},{instance}{cells}\n"


def vehicle(number):
    return digest("town-7-0000", "vehicle", number)


def test_a_removed_vehicle_leaves_what_the_town_would_be_without_it(swept, act, check_export, devkit, tmp_path):
    store, outcome = act(swept, "sample,action,target\n" + row_for(swept, "remove", vehicle(REMOVED)))
    assert list(outcome.edits["frames"]) == [6]
    town, shard = Recorder(tmp_path, layout_of(7), 7, 0, 6), store.read("default/0")
    others = [other for number, other in enumerate(town.vehicles, 1) if number != REMOVED]
    errors, gaps_m = [], []
    for before in swept.frames(swept.catalogue.scenes[0]):
        after, truth = (
            shard.applied(before),
            Stage(town.layout, town.weather, others, before.time_s - town.start_us / 1e6),
        )
        for old, new in zip(before.pictures, after.pictures, strict=True):
            if (own := old.exact_masks() == REMOVED).any():
                wanted = truth.photograph(old.camera)[0].astype(int)
                own |= dilated(own, 25) & (np.abs(old.read() - wanted).mean(2) > 15)  # Its shadow.
                errors += [[np.abs(picture.read() - wanted).mean(2)[own].sum() for picture in (old, new)]]
        origin_m = before.sweep.world_from_sensor.translation_m
        rays_m = after.sweep.world_m(after.sweep.change.added.reshape(-1, 5)) - origin_m
        gaps_m += list(np.abs(truth.caster.cast(origin_m, rays_m)[1] - 1) * np.linalg.norm(rays_m, axis=1))
    before_error, after_error = np.sum(errors, 0)
    assert after_error < 0.25 * before_error and len(gaps_m) > 100 and np.percentile(gaps_m, 75) < 0.3
    export(store.path, tmp_path / "out")
    check_export(swept.dataroot, tmp_path / "out", 0)
    assert vehicle(REMOVED) not in {row["token"] for row in devkit(tmp_path / "out").instance}
    for frame in swept.timeline(swept.catalogue.scenes[0]).frames:
        box = next(a.box for a in frame.annotations if a.instance == vehicle(REMOVED)).grown(0, -0.15)
        for cloud in frame.clouds:
            assert not box.contains(cloud.world_m(cloud.changed(shard.change(cloud.file)).read())).any(), cloud.file
        for picture in frame.pictures:
            own, exported = (
                picture.exact_masks() == REMOVED,
                np.asarray(Image.open(tmp_path / "out" / picture.file), int),
            )
            assert own.sum() < 100 or np.abs(exported - picture.read())[own].mean() > 15


@pytest.mark.slow
def test_a_failed_action_leaves_its_target_as_it_was_and_the_others_go_on(swept, act, devkit, check_export, tmp_path):
    plan = "sample,action,target,x_m,y_m\n" + row_for(swept, "move", vehicle(REMOVED), ",1,0")
    store, outcome = act(swept, plan + row_for(swept, "flip", vehicle(FLIPPED)))
    assert outcome.problems("plan") == ["plan, line 2: not made: meets another box or the ego vehicle"]
    assert set(store.table("default/0", "patches")["edit_id"]) == {"edit-000001"}
    export(store.path, tmp_path / "out")
    check_export(swept.dataroot, tmp_path / "out", 6)
    old, new = devkit(swept.dataroot), devkit(tmp_path / "out")
    marks = json.loads((tmp_path / "out" / new.version / "boxplace_edits.json").read_text())
    originals = old.field2token("sample_annotation", "instance_token", vehicle(FLIPPED))
    for mark, token in zip(marks, originals, strict=True):
        turned, original = new.get_box(mark["token"]), old.get_box(token)
        assert mark["target"] == vehicle(FLIPPED) and turned.center == pytest.approx(original.center)
        assert turned.rotation_matrix[:, 0] == pytest.approx(-original.rotation_matrix[:, 0], abs=1e-6)
        assert new.box_velocity(mark["token"]) == pytest.approx(old.box_velocity(token))
    assert new.get("instance", vehicle(REMOVED))["nbr_annotations"] == 6


def test_targets_that_make_no_sense_are_named_by_line(swept, act):
    row = row_for(swept, "flip", vehicle(1))
    for rows, message in (
        (row.replace(vehicle(1), "nope"), "line 2: .* has no annotation"),
        (2 * row, "line 3: .* as line 2"),
    ):
        with pytest.raises(BoxplaceError, match=message):
            act(swept, f"sample,action,target\n{rows}")


@pytest.mark.slow
def test_all_five_actions_on_real_recordings_pass_the_outside_checker(real, act, check_export, tmp_path):
    store, outcome = act(real, FIVE_ACTIONS)
    assert sorted(outcome.edits["action"]) == ["flip", "insert", "move", "remove", "replace"]
    assert outcome.edits.set_index("action")["height_m"]["replace"] == 1.9
    export(store.path, tmp_path / "out")
    check_export(real.dataroot, tmp_path / "out", 50)


def test_a_vehicle_whose_labels_start_late_leaves_no_returns_in_the_sweeps_before(swept):
    timeline, instance = swept.timeline(swept.catalogue.scenes[0]), vehicle(FLIPPED)
    keys = [
        replace(key, annotations=tuple(a for a in key.annotations if a.instance != instance))
        for key in timeline.keys[:2]
    ]
    late = Timeline(keys + timeline.keys[2:])
    for frame in (frame for frame in timeline.between if frame.next_key == timeline.keys[2].token):
        true, found = (
            next(a for a in line.annotations_at(frame.time_s) if a.instance == instance) for line in (timeline, late)
        )
        assert found.box.centre_m == pytest.approx(true.box.centre_m, abs=0.01)
