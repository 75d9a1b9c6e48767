import json
import shutil
from functools import reduce

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from boxplace.bank.cutting import COMPLETED, cut_donors
from boxplace.benchmarking.layers.scores import means, score
from boxplace.benchmarking.layers.splits import unseen_scenes
from boxplace.errors import BoxplaceError
from boxplace.layer_settings import SplitSettings, TrainLayersSettings
from boxplace.layering.datasets import open_splitting, split_part
from boxplace.models.card import TOWN_LAYER_MODEL, TOWN_MODEL, read_layer_card, write_card
from boxplace.preparing.scene_cache import read_rows
from boxplace.splitting.models import helping_model
from boxplace.splitting.pictures import split_picture
from boxplace.stacks import Stack
from boxplace.training.layer_stages import check_layer_settings
from boxplace_flows.cli import app


@pytest.fixture(scope="module")
def truths():
    return list(unseen_scenes("tests", 9, (2, 3)))


def picture_of(stack):
    return Image.fromarray(stack.composite()).convert("RGB")


def test_the_shipped_model_splits_unseen_scenes(truths):
    ari, _, order, whole, visible, _ = means([score(one, split_picture(picture_of(one), seeds=1)) for one in truths])
    assert ari > 0.835 and order > 0.8 and whole > visible + 0.1


def test_the_scores_see_a_swap_a_merge_and_a_missing_back(truths):
    truth = next(one for one in truths if len(one.classes) == 2 and one.visible_shares[0] < 0.7)
    assert means([score(truth, truth)])[:4] == [1, 1, 1, 1]
    cut = truth.layers.copy()
    cut[1, ..., 3] = truth.visible_masks[0] * 255
    ari, _, order, whole, visible, _ = means([score(truth, Stack.flat(cut[[0, 2, 1]]))])
    assert (ari, order) == (1, 0) and whole == pytest.approx(visible)
    merged = score(truth, Stack.flat(np.stack([truth.layers[0], truth.layers[1:].max(0)])))
    assert merged.vehicle_ari == 0 and merged.is_ordered == [False] and not merged.is_counted


def test_the_command_writes_layers_that_give_the_picture_back(town, tmp_path):
    """Of a whole frame, in whose middle vehicles stand close."""
    wide = Image.open(town.frames(town.catalogue.scenes[1])[0].picture("CAM_FRONT").path).crop((0, 0, 601, 333))
    (exif := Image.Exif())[0x0112] = 6
    wide.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "in.png", exif=exif)
    assert CliRunner().invoke(app, ["layers", str(tmp_path / "in.png"), str(tmp_path / "out")]).exit_code == 0
    layers = [Image.open(path) for path in sorted((tmp_path / "out").glob("layer-*.png"))]
    assert (
        len(layers) >= 4 and {layer.mode for layer in layers} == {"RGBA"} and (tmp_path / "out" / "stack.png").exists()
    )
    assert reduce(Image.alpha_composite, layers).convert("RGB").tobytes() == wide.tobytes()
    facts = json.loads((tmp_path / "out" / "layers.json").read_text())
    *farther, nearest = facts["objects"]
    assert nearest["visible_share"] == 1 and any(nearest["file"] in one["behind"] for one in farther)
    with pytest.raises(BoxplaceError, match="out: already exists"):
        split_picture(tmp_path / "in.png", tmp_path / "out")


def test_more_objects_than_layers_are_reported(truths):
    crowds = [split_picture(picture_of(one), seeds=1).is_crowded for one in unseen_scenes("tests", 4, (6,))]
    assert sum(crowds) >= 3 and not split_picture(picture_of(truths[0]), seeds=1).is_crowded


def test_bad_pictures_and_models_are_named(town, augment, truths, tmp_path):
    picture_of(truths[0]).save(good := tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:900])
    (tmp_path / "text.png").write_text("no picture")
    Image.new("RGB", (400, 3)).save(tmp_path / "thin.png")
    Image.new("I;16", (40, 40)).save(tmp_path / "depth.png")
    causes = {"cut.jpg": "unreadable picture", "text.png": "not a known picture format", "gone.png": "No such file"}
    for name, cause in (causes | {"thin.png": "each side needs", "depth.png": "not 8-bit"}).items():
        with pytest.raises(BoxplaceError, match=f"{name}: .*{cause}"):
            split_picture(tmp_path / name, tmp_path / "out")
    for model, cause in ((TOWN_MODEL, "is no layer model"), (tmp_path, "not a boxplace model")):
        with pytest.raises(BoxplaceError, match=cause):
            split_picture(good, tmp_path / "out", model=model)
    with pytest.raises(BoxplaceError, match="is a layer model, not one that paints"):
        augment(town.dataroot, tmp_path / "out", model=TOWN_LAYER_MODEL)
    assert not (tmp_path / "out").exists()


def test_a_dataset_is_split_group_by_group_and_its_guesses_train_nothing(town, tmp_path):
    job, parts, store = open_splitting(SplitSettings(dataroot=town.dataroot, store=tmp_path / "store", seeds=1))
    frame = town.frames(town.catalogue.scenes[1])[2]
    assert split_part(job, parts[3]._replace(frames=1)) == [] and store.missing() == [0, 1, 2, 4, 5]
    agreements = []
    for stack in store.read(3):
        file, corner = stack.name.split("@")
        left, top = map(int, corner.split(","))
        numbers = next(p for p in frame.pictures if p.file == file).exact_masks()[top:, left:]
        numbers = numbers[: len(stack.owners), : stack.owners.shape[1]]
        agreements.append((((numbers > 0) & (numbers <= len(frame.annotations))) == (stack.owners > 0)).mean())
    assert len(agreements) > 4 and np.median(agreements) > 0.93
    with pytest.raises(BoxplaceError, match="holds a model's guesses"):
        check_layer_settings(TrainLayersSettings(store=store.path, model=tmp_path / "model"))


@pytest.mark.slow
def test_the_bank_gains_completed_donors_and_loses_none(town):
    plain, more = (
        {
            name
            for scene in town.catalogue.scenes
            for name in read_rows([cut_donors(town, scene, layer_model=model).path])["name"].to_pylist()
        }
        for model in (None, TOWN_LAYER_MODEL)
    )
    assert plain < more and all(name.endswith(COMPLETED) for name in more - plain)


def test_the_shipped_model_stays_in_the_town_and_validation_scenes_stay_out_of_training(town, tmp_path):
    scenes, model = town.catalogue.scenes, shutil.copytree(TOWN_LAYER_MODEL, tmp_path / "model")
    with pytest.raises(BoxplaceError, match="reveal: needs a --layer-model"):
        helping_model(None, town, [scenes[0].model_copy(update={"location": "boston-seaport"})], "reveal")
    write_card(read_layer_card(model).model_copy(update={"held_out_scenes": ("scene-0003",)}), model)
    with pytest.raises(BoxplaceError, match="may not edit training scenes"):
        helping_model(model, town, scenes, "reveal")
