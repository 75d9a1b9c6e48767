import json
import shutil
from typing import get_args

import numpy as np
import pytest
import torch

from boxplace.conditioning.example import Example
from boxplace.errors import BoxplaceError
from boxplace.models.card import TOWN_MODEL, model_digest, read_card
from boxplace.models.folder import load_model
from boxplace.models.inpainter import collate
from boxplace.models.sampler import Solver, denoise, sample
from boxplace.preparing.crops import crops_for
from boxplace.settings import Conditioning, TrainSettings
from boxplace.training import loop
from boxplace.training.inpainting import Trainer
from boxplace.training.optimiser import Optimiser


@pytest.fixture
def trainer(town):
    scenes = town.catalogue.scenes[:1]

    def make(folder, **values):
        settings = TrainSettings(dataroot=town.dataroot, model=folder, batch=4, **{"previews": 1} | values)
        return Trainer(settings, [crops_for(settings.conditioning)(town, scenes[0]).path], scenes)

    return make


def test_the_loss_falls_and_samples_are_logged(trainer, notebook, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LOG_STEPS", 10)
    trainer(tmp_path / "model", steps=40).run(notebook)
    card = read_card(tmp_path / "model")
    assert notebook.losses[-1] < notebook.losses[0] / 2
    assert notebook.pictures == ["samples/step-000040.png"] and card.scenes == ("town-7-0000",)


def test_an_interrupted_run_resumes_to_the_same_weights(trainer, notebook, tmp_path):
    trainer(tmp_path / "whole", steps=4).run(notebook)
    notebook.stop_at_picture = True
    with pytest.raises(KeyboardInterrupt):
        trainer(tmp_path / "broken", steps=4, checkpoint_minutes=1e-9).run(notebook)
    resumed = trainer(tmp_path / "broken", steps=4)
    assert resumed.state.step == 1
    resumed.run(notebook)
    assert model_digest(tmp_path / "broken") == model_digest(tmp_path / "whole")
    with pytest.raises(BoxplaceError, match="other data or settings"):
        trainer(tmp_path / "broken", steps=4, seed=1)


@pytest.mark.parametrize("conditioning", get_args(Conditioning))
def test_each_conditioning_trains_and_only_the_right_ones_tell_front_from_back(
    trainer, notebook, tmp_path, conditioning
):
    run = trainer(tmp_path / "model", conditioning=conditioning, steps=2, previews=0)
    run.run(notebook)
    model, crop = load_model(tmp_path / "model"), run.crops[0]
    outputs = [
        denoise(
            model, collate([Example.of(one, conditioning, 96)], model.card.classes), [torch.manual_seed(0)], Solver(1)
        )
        for one in (crop, crop.turned())
    ]
    assert torch.allclose(*outputs, atol=1e-5) == (conditioning in ("none", "depth", "box-depth"))


def test_an_exemplar_is_the_same_vehicle_in_the_next_frame(trainer, tmp_path):
    crops = trainer(tmp_path / "unused").crops
    pairs = [(n, other) for n in range(len(crops)) for other in crops.neighbours(n) if other != n]
    assert len(pairs) > len(crops) / 2 and all(crops.instance[n] == crops.instance[other] for n, other in pairs)
    assert np.median([abs(crops.time_s[n] - crops.time_s[other]) for n, other in pairs]) == 0.5


@pytest.mark.parametrize("folder", [TOWN_MODEL, TOWN_MODEL / "fast"])
def test_a_look_follows_its_seed_not_its_batch(trainer, tmp_path, folder):
    model, crops = load_model(folder), trainer(tmp_path / "unused").crops
    first, second = (Example.of(crops[number], "box-map", model.card.side_px) for number in (0, 1))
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


def test_muon_steps_as_torchs_does():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((6, 20), (20, 6), (4,))]
    start, theirs = [w.detach().clone() for w in ours], [torch.nn.Parameter(w.detach().clone()) for w in ours[:2]]
    own, stock = Optimiser(ours, muon=True), torch.optim.Muon(theirs, 0.1, 0.01, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for weight, other in zip(ours, theirs, strict=False):
            weight.grad = torch.randn_like(weight)
            other.grad = weight.grad.clone()
        own.step(0.1)
        stock.step()
    for before, weight, other in zip(start, ours, theirs, strict=False):
        assert (weight - other).norm() < 0.05 * (other - before).norm()
