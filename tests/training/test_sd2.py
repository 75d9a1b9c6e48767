"""The paper's preset, on a twin. BOXPLACE_TEST_TWIN may name a full-size one to compare with stock diffusers."""

import os

import numpy as np
import pytest
import torch
from diffusers import ControlNetModel, DDIMScheduler, StableDiffusionControlNetInpaintPipeline, UNet2DConditionModel
from safetensors.torch import load_file

from boxplace.errors import BoxplaceError
from boxplace.models.folder import load_model
from boxplace.models.inpainter import collate
from boxplace.models.presets import PRESETS
from boxplace.models.sampler import Solver, denoise, sample
from boxplace.models.twin import tiny_vae_like, write_twin
from boxplace.preparing.crops import Crops, prepare_crops
from boxplace.settings import TrainSettings
from boxplace.training.data import training_example
from boxplace.training.distilling import Distiller
from boxplace.training.inpainting import Trainer, train


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return write_twin(tmp_path_factory.mktemp("twin") / "base", tiny=True)


@pytest.fixture
def setup(town, twin, tmp_path):
    def make(name="model", **values):
        settings = TrainSettings(dataroot=town.dataroot, model=tmp_path / name, preset="sd2", base=str(twin), **values)
        return settings, [prepare_crops(town, town.catalogue.scenes[0]).path], town.catalogue.scenes[:1]

    return make


@pytest.mark.parametrize(
    ("values", "trained"),
    [
        ({}, {"controlnet", "unet.up_blocks"}),
        ({"conditioning": "none"}, {"unet.up_blocks"}),
        ({"conditioning": "pose-tokens"}, {"tokens", "unet.up_blocks"}),
        ({"conditioning": "corner-tokens"}, {"tokens", "unet.up_blocks", "unet.position_net", "fuser"}),
    ],
)
def test_it_trains_the_papers_parameters_and_no_others(setup, twin, notebook, values, trained):
    trainer = Trainer(*setup(steps=2, previews=0, **values))
    parts = {
        "fuser" if ".fuser." in name else ".".join(name.split(".")[: 1 + name.startswith("unet")])
        for name, weight in trainer.model.named_parameters()
        if weight.requires_grad
    }
    assert parts == trained and trainer.model.unet.is_gradient_checkpointing
    trainer.run(notebook)
    model, base = load_model(trainer.settings.model), UNet2DConditionModel.from_pretrained(twin / "unet").state_dict()
    own = model.unet.state_dict()
    assert {name.split(".")[0] for name in base if not torch.equal(own[name].cpu(), base[name])} == {"up_blocks"}
    example = training_example(trainer.crops, 0, model.card, np.random.default_rng(0))
    assert sample(model, [example] * 2, [0, 1], Solver(2, 7.5)).shape == (2, 32, 32, 3)


def test_its_optimiser_has_the_papers_settings(setup, notebook):
    trainer = Trainer(*setup(steps=5, previews=0))
    trainer.run(notebook)
    (group,) = trainer.state.optimiser._parts[0].param_groups
    assert (group["betas"], group["eps"], group["weight_decay"]) == ((0.9, 0.999), 1e-8, 0.01)
    assert group["lr"] == pytest.approx(1e-5 * 5 / 500) and trainer.preset.batch == 4


def test_with_an_exemplar_all_but_dino_trains_and_the_folder_holds_it_all(setup, notebook):
    trainer = Trainer(*setup(exemplar=True, steps=1, batch=1, previews=0))
    frozen = {name for name, weight in trainer.model.named_parameters() if not weight.requires_grad}
    assert {tuple(name.split(".")[:3:2]) for name in frozen if "vae" not in name} == {("tokens", "dino")}
    trainer.run(notebook)
    example = training_example(trainer.crops, 0, trainer.model.card, np.random.default_rng(0))
    batch = collate([example], trainer.model.card.classes)
    before, after = (model.eval().steering(batch).text for model in (trainer.model, load_model(trainer.settings.model)))
    assert example.exemplar.shape == (28 * 14, 28 * 14, 3) and after.shape == (1, 4, 16)
    assert torch.allclose(before, after, atol=1e-4)


def test_its_student_learns_its_guided_paintings_and_may_take_a_tiny_vae(setup, twin, notebook, tmp_path):
    train(*setup(steps=1, previews=0), notebook)
    tiny_vae_like(load_model(tmp_path / "model").codec.vae).save_pretrained(tmp_path / "tiny")
    distiller = Distiller(*setup(distil_steps=2, batch=1, previews=1, fast_vae=str(tmp_path / "tiny")))
    distiller.run(notebook)
    teacher, student = load_model(tmp_path / "model"), load_model(tmp_path / "model" / "fast")
    assert student.card.fast.timesteps == (999, 749, 499, 249) and student.card.guidance == 1
    assert type(student.codec.vae).__name__ == "AutoencoderTiny"
    assert not torch.equal(*(model.controlnet.controlnet_mid_block.weight for model in (teacher, student)))
    calls = []
    for network in (student.unet, student.controlnet):
        network.register_forward_hook(lambda network, *_: calls.append(network))
    example = training_example(distiller.crops, 0, student.card, np.random.default_rng(0), side_px=20)
    assert sample(student, [example], [0]).shape == (1, 20, 20, 3)
    assert calls == [student.controlnet] + [student.unet] * 4
    with pytest.raises(BoxplaceError, match="cannot load a tiny VAE"):
        Distiller(*setup(distil_steps=2, fast_vae=str(twin)))


@pytest.mark.slow
def test_two_processes_take_the_same_steps_as_one(setup, notebook):
    moments = []
    for gpus in (1, 2):
        settings, *data = setup(f"model-{gpus}", gpus=gpus, steps=3, previews=1)
        assert train(settings, *data, notebook).trained_steps == 3
        state = load_file(settings.model / "checkpoint.safetensors")
        moments.append(torch.cat([state[name].ravel() for name in sorted(state) if name.endswith("exp_avg")]))
    assert (moments[0] - moments[1]).norm() < 0.05 * moments[0].norm()
    assert notebook.losses[0] == pytest.approx(notebook.losses[1], rel=0.01) and len(notebook.pictures) == 2
    with pytest.raises(BoxplaceError, match="3 cannot share a batch of 4"):
        train(*setup(gpus=3), notebook)


@torch.no_grad()
def test_the_sampler_matches_stock_diffusers(setup, twin):
    full = os.environ.get("BOXPLACE_TEST_TWIN")
    base, steps = (full, 2) if full else (str(twin), 30)
    settings, files, _ = setup()
    crops = Crops(files)
    model = PRESETS["sd2"].build(crops.classes, settings.model_copy(update={"base": base})).eval()
    for weight in model.controlnet.parameters():  # Untrained, it would add nothing.
        if not weight.any():
            weight.normal_(std=0.02)
    for layer in model.controlnet.controlnet_cond_embedding.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    # Stock diffusers gives the ControlNet only the noisy latents, and draws from the VAE where we take its mean.
    model.controlnet.conv_in.weight[:, 4:] = 0
    model.codec.vae.quant_conv.weight[4:], model.codec.vae.quant_conv.bias[4:] = 0, -30
    with torch.device("meta"):
        narrow = ControlNetModel.from_config(model.controlnet.config, in_channels=4)
    weights = model.controlnet.state_dict()
    narrow.load_state_dict(weights | {"conv_in.weight": weights["conv_in.weight"][:, :4].clone()}, assign=True)
    scheduler = DDIMScheduler.from_pretrained(base, subfolder="scheduler", clip_sample=False)
    stock = StableDiffusionControlNetInpaintPipeline.from_pretrained(
        base, unet=model.unet, vae=model.codec.vae, controlnet=narrow, scheduler=scheduler
    )
    example = training_example(crops, 0, model.card, np.random.default_rng(0))
    batch = collate([example], crops.classes)
    theirs = stock(
        f"an image of a {example.vehicle_class}",
        (batch.pictures + 1) / 2,
        batch.masks,
        batch.hints,
        num_inference_steps=steps,
        guidance_scale=7.5,
        controlnet_conditioning_scale=1.0,
        generator=torch.Generator().manual_seed(3),
        output_type="pt",
    ).images

    def gap(batch):
        ours = denoise(model, batch, [torch.Generator().manual_seed(3)], Solver(steps, 7.5))
        return float((ours.clamp(-1, 1) - (2 * theirs - 1)).abs().max())

    print(f"The largest difference is {(found := gap(batch)):.1e}")
    assert found < 1e-3
    assert full or gap(batch._replace(hints=0 * batch.hints)) > 1e-3
