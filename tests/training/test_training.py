import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import UNet2DConditionModel

from boxplace.errors import BoxplaceError
from boxplace.models.card import TOWN_MODEL, model_digest
from boxplace.models.folder import load_model
from boxplace.models.presets import PRESETS
from boxplace.models.sampler import sample
from boxplace.preparing.crops import prepare_crops
from boxplace.settings import TrainSettings
from boxplace.training import loop


class Notebook:
    def __init__(self, stop_at_picture=False):
        self.losses, self.pictures, self.stop_at_picture = [], [], stop_at_picture

    def metrics(self, values, step=0):
        self.losses.append(values["loss"])

    def picture(self, name, pixels):
        self.pictures.append(name)
        if self.stop_at_picture:
            raise KeyboardInterrupt


@pytest.fixture
def trainer(town, monkeypatch):
    scenes = town.catalogue.scenes[:1]
    monkeypatch.setitem(PRESETS, "small", replace(PRESETS["small"], batch=4))

    def make(folder, **values):
        settings = TrainSettings(dataroot=town.dataroot, model=folder, **values)
        return loop.Trainer(settings, [prepare_crops(town, scenes[0]).path], scenes)

    return make


def test_the_loss_falls_and_samples_are_logged(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LOG_STEPS", 10)
    notebook = Notebook()
    card = trainer(tmp_path / "model", steps=40).run(notebook)
    assert notebook.losses[-1] < notebook.losses[0] / 2
    assert notebook.pictures == ["samples/step-000040.png"] and card.scenes == ("town-7-0000",)


def test_an_interrupted_run_resumes_to_the_same_weights(trainer, tmp_path, monkeypatch):
    trainer(tmp_path / "whole", steps=4).run(Notebook())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
        trainer(tmp_path / "broken", steps=4).run(Notebook(stop_at_picture=True))
    resumed = trainer(tmp_path / "broken", steps=4)
    assert resumed.state.step == 1
    resumed.run(Notebook())
    assert model_digest(tmp_path / "broken") == model_digest(tmp_path / "whole")
    with pytest.raises(BoxplaceError, match="other data or settings"):
        trainer(tmp_path / "broken", steps=4, seed=1)


def test_sd2_trains_the_papers_parameters_through_the_same_code(trainer, tiny_diffusion, tmp_path):
    tiny_sd2 = tiny_diffusion(tmp_path / "base", channels=9)
    run = trainer(tmp_path / "model", preset="sd2", base=str(tiny_sd2), steps=3)
    run.run(Notebook())
    model, base = load_model(tmp_path / "model"), UNet2DConditionModel.from_pretrained(tiny_sd2 / "unet").state_dict()
    changed = {
        name.split(".")[0] for name, w in model.unet.state_dict().items() if not torch.equal(w.cpu(), base[name])
    }
    assert changed == {"up_blocks"} and model.controlnet.controlnet_mid_block.weight.any()
    assert model.controlnet.config.in_channels == 9 and not torch.equal(*model.prompt_table[:2])
    assert sample(model, [run.crops.example(0, 32)] * 2, [0, 1], steps=2).shape == (2, 32, 32, 3)


def test_a_look_follows_its_seed_not_its_batch(trainer, tmp_path):
    model, crops = load_model(TOWN_MODEL), trainer(tmp_path / "unused").crops
    first, second = (crops.example(number, model.card.side_px) for number in (0, 1))
    alone, batch = sample(model, [first], [5])[0].astype(int), sample(model, [second, first, first], [4, 5, 6])
    assert np.abs(batch[1] - alone)[first.mask].mean() < 2 < np.abs(batch[2] - alone)[first.mask].mean()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "not a boxplace model"),
        (lambda folder: (folder / "model.json").write_text(json.dumps({"kind": "other"})), r"model\.json: not a"),
        (lambda folder: shutil.rmtree(folder / "unet"), r"config\.json: this part of the model is missing"),
        (lambda folder: (folder / "unet" / "diffusion_pytorch_model.safetensors").write_text("x"), "damaged model"),
    ],
)
def test_a_folder_that_is_no_model_is_named(tmp_path, damage, message):
    damage(shutil.copytree(TOWN_MODEL, tmp_path / "model"))
    with pytest.raises(BoxplaceError, match=message):
        load_model(tmp_path / "model")
