"""With an untrained model, so these test what is cast, and not how it looks."""

import pytest

from boxplace.augmenting.job import plan_job
from boxplace.augmenting.shard import set_stage
from boxplace.errors import BoxplaceError
from boxplace.models.card import TOWN_MODEL
from boxplace.preparing.crops import Crops, crops_for
from boxplace.settings import AugmentSettings, TrainSettings
from boxplace.training.inpainting import train


@pytest.fixture
def trained(town, notebook, tmp_path):
    def make(**values):
        settings = TrainSettings(
            dataroot=town.dataroot, model=tmp_path / "model", steps=1, batch=2, previews=0, **values
        )
        scenes = town.catalogue.scenes[:1]
        train(settings, [crops_for(settings.conditioning)(town, scenes[0]).path], scenes, notebook)
        return settings.model

    return make


def cast(town, tmp_path, **values):
    job, shards = plan_job(AugmentSettings(dataroot=town.dataroot, store=tmp_path / "store", **values))
    filler = set_stage(job, shards[0]).filler
    return filler.plan(shards[0].slots, lambda _: None), filler


def test_a_track_has_one_exemplar_in_all_frames_and_cameras_and_a_plan_can_name_it(town, trained, tmp_path):
    model, scene = trained(exemplar=True), town.catalogue.scenes[0]
    tracks, _ = cast(town, tmp_path, model=model, edits=4, tracks=True, scenes=[scene.name], classes=["car"])
    assert len(tracks) == 4 and all(len(track) > 1 and len({edit.look for edit in track}) == 1 for track in tracks)
    assert any(len(edit.views) > 1 for track in tracks for edit in track)

    crops, anchor = Crops([crops_for("box-map")(town, scene).path]), tracks[0][0]
    wanted, pose = (
        crops.token[crops.vehicle_class == "car"][-1],
        anchor.frame.world_from_ego.inverse() @ anchor.box.world_from_box,
    )
    row = f"{anchor.frame.token},car,{pose.translation_m[0]},{pose.translation_m[1]},{pose.yaw_rad * 57.3}"
    (tmp_path / "plan.csv").write_text(f"sample,category,x_m,y_m,yaw_deg,exemplar\n{row},{wanted.upper()}\n")
    assert cast(town, tmp_path, model=model, plan=tmp_path / "plan.csv")[0][0][0].look.name == wanted
    with pytest.raises(BoxplaceError, match="line 2: an exemplar needs a model that was trained with them"):
        cast(town, tmp_path, model=TOWN_MODEL, plan=tmp_path / "plan.csv")
    (tmp_path / "plan.csv").write_text(f"sample,category,x_m,y_m,yaw_deg,exemplar\n{row},nobody\n")
    tracks, filler = cast(town, tmp_path, model=model, plan=tmp_path / "plan.csv")
    assert not tracks and any("its exemplar is no" in reject["reason"] for reject in filler.rejects())


def test_a_model_that_is_not_told_the_heading_makes_no_dataset(town, trained, tmp_path):
    with pytest.raises(BoxplaceError, match="cannot tell front from back"):
        cast(town, tmp_path, model=trained(conditioning="box-depth"))
