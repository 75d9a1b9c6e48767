import numpy as np
import pytest

from boxplace.augmenting.job import plan_job
from boxplace.datasets.frames import Picture
from boxplace.edits.types import Declined
from boxplace.erasing.backdrop import Surroundings
from boxplace.erasing.eraser import check_cleared
from boxplace.erasing.pictures import erase_from_picture
from boxplace.models.card import TOWN_LAYER_MODEL
from boxplace.preparing.masks import PictureMasks
from boxplace.settings import AugmentSettings
from boxplace.town.layout import layout_of
from boxplace.town.recorder import Recorder
from boxplace.town.stage import Stage

IN_FRONT = 8  # Of the second scene's vehicles, one that hides part of another.


def test_a_removal_that_would_cut_off_the_vehicle_behind_is_saved_by_its_layer(town, tmp_path):
    frame = town.frames(town.catalogue.scenes[1])[0]
    masks, target = PictureMasks(frame, frame.picture("CAM_FRONT")), frame.annotations[IN_FRONT]
    plain, layered = (
        erase_from_picture(masks, target, Surroundings([frame], target.instance), None, Picture.read, model)
        for model in (None, TOWN_LAYER_MODEL)
    )
    with pytest.raises(Declined, match="labelled object behind it"):
        check_cleared(plain, ())
    check_cleared(layered, ())
    recorder, window = Recorder(tmp_path, layout_of(7), 7, 1, 4), plain.patch.window
    others = [vehicle for number, vehicle in enumerate(recorder.vehicles) if number != IN_FRONT]
    right, numbers, _ = Stage(recorder.layout, recorder.weather, others, 0).photograph(masks.picture.camera)
    hidden = window.cut((numbers > 0) & (numbers <= len(others))) & masks.mask(IN_FRONT, window)
    before, after = (
        np.abs(one.patch.pixels.astype(int) - window.cut(right))[hidden].mean() for one in (plain, layered)
    )
    assert after < before


def test_on_the_town_a_removal_reveals_unless_told_not_to(town):
    frame = town.frames(town.catalogue.scenes[1])[0]
    rows = [{"sample": frame.token, "action": "remove", "target": frame.annotations[IN_FRONT].instance}]
    values = {"dataroot": town.dataroot, "store": "unused", "generator": "render"}
    jobs = (plan_job(AugmentSettings(**values, reveal=reveal), rows=rows)[0] for reveal in (None, False))
    assert [job.revealer for job in jobs] == [TOWN_LAYER_MODEL, None]
