import json
import math

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from boxplace.augmenting.job import plan_job
from boxplace.bank.donors import angles_rad
from boxplace.editing import edit_picture
from boxplace.errors import BoxplaceError
from boxplace.evaluation.facing import judge_store
from boxplace.geometry.poses import wrap_rad
from boxplace.report.outcome import Outcome
from boxplace.settings import AugmentSettings
from boxplace.store.tables import boxes_of


def test_each_label_has_its_donors_size_and_the_heading_that_its_pixels_show(town, store):
    frames = {frame.token: frame for scene in town.catalogue.scenes for frame in town.frames(scene)}
    sources = {a.token: (frame, a) for frame in frames.values() for a in frame.annotations}
    edits, planned = Outcome.of_store(store).edits, store.plan().set_index("edit_id")
    labels = pd.concat(store.table(key, "annotations") for key in store.provenance.shards).set_index("token")
    patches = pd.concat(store.table(key, "patches") for key in store.provenance.shards)
    for edit, box in zip(edits.itertuples(), boxes_of(labels.loc[edits["token"]]), strict=True):
        token, channel, *mirrored = edit.look.split("/")
        home, donor = sources[token]
        seen_m = donor.box.local(home.picture(channel).camera.position_m)
        for name in patches.loc[patches["edit_id"] == edit.edit_id, "channel"]:
            now_m = box.local(frames[edit.sample].picture(name).camera.position_m)
            error_rad = wrap_rad(angles_rad(now_m)[0] - angles_rad(seen_m)[0] * (-1 if mirrored else 1))
            assert abs(math.degrees(error_rad)) < 3.1
        assert box.size_lwh_m == pytest.approx(donor.box.size_lwh_m) and edit.vehicle_class == donor.vehicle_class
        assert abs(wrap_rad(math.radians(edit.yaw_deg - planned["yaw_deg"][edit.edit_id]))) <= math.radians(10.001)
        assert donor.instance not in {a.instance for a in frames[edit.sample].annotations}
    assert len(edits) == 40 and not edits.duplicated(["sample", "donor"]).any() and edits["donor"].nunique() >= 12
    assert edits["look"].str.endswith("mirrored").any() and (edits["cameras"] > 1).sum() >= 4


def test_the_towns_own_renders_confirm_the_pixels(store):
    new = judge_store(store.path)["new vehicles"]
    assert new.judged == 40 and new.wrong_way == 0 and new.recognised >= 30


def test_validation_scenes_give_no_donors_to_training_scenes(town_copy):
    (town_copy / "v1.0-town" / "splits.json").write_text(json.dumps({"val": ["town-7-0001"]}))
    for split, scenes in ((None, 2), ("val", 3)):
        job, _ = plan_job(AugmentSettings(dataroot=town_copy, store=town_copy.parent / "store", edits=2, split=split))
        assert len(job.generator.files) == scenes


@pytest.mark.slow
def test_day_does_not_go_into_night(town_copy, augment, tmp_path, edit_table):
    def at_boston_noon_but_one(rows):
        for row in rows:
            row["timestamp"] += 3_600_000_000 * (18 if row["scene_token"] != rows[0]["scene_token"] else 6)

    (town_copy / "maps/expansion/boxplace-town.json").rename(town_copy / "maps/expansion/boston-seaport.json")
    edit_table(town_copy, "log", lambda rows: rows[0].update(location="boston-seaport"))
    edit_table(town_copy, "sample", at_boston_noon_but_one)
    store = augment(town_copy, tmp_path / "store", edits=2, scenes=["town-7-0000"], attempts=100)
    outcome = Outcome.of_store(store)
    assert outcome.edits.empty and {"no donor is from that time of day", "the frame already shows every donor"} & set(
        outcome.reasons
    )


def test_one_picture_from_one_pose_keeps_to_the_rows_tolerance(town, store, cli, tmp_path):
    edit = Outcome.of_store(store).edits.query("cameras == 1 and visible_share == 1").iloc[0]
    pose = (town.dataroot, edit["sample"], edit.x_m, edit.y_m, edit.yaw_deg + 1, edit.vehicle_class)
    assert edit_picture(*pose, tolerance_deg=0).label["yaw_deg"] == pytest.approx(edit.yaw_deg + 1)
    edited = edit_picture(*pose)
    assert abs(edited.label["yaw_deg"] - edit.yaw_deg - 1) <= 3.001 and edited.label["x_m"] == pytest.approx(edit.x_m)
    flags = [f"--x={edit.x_m}", f"--y={edit.y_m}", f"--yaw-deg={edit.yaw_deg + 1}", f"--category={edit.vehicle_class}"]
    cli("edit", town.dataroot, edit["sample"], tmp_path / "a.png", *flags)
    assert np.array_equal(edited.picture, Image.open(tmp_path / "a.png"))
    with pytest.raises(BoxplaceError, match="no car can go there: meets another box or the ego"):
        edit_picture(town.dataroot, edit["sample"], 1, 0, 0)
    with pytest.raises(BoxplaceError, match="transplant cannot make a motorcycle"):
        edit_picture(*pose[:-1], "motorcycle")
