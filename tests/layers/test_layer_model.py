import numpy as np
import pytest
import torch
from diffusers import UNet2DConditionModel
from hypothesis import given
from hypothesis import strategies as st

from boxplace.benchmarking.layers.naive import NaiveSampler, order_by_compositing
from boxplace.errors import BoxplaceError
from boxplace.layer_settings import TrainLayersSettings
from boxplace.models.card import TOWN_LAYER_MODEL, model_digest
from boxplace.models.layers.joints import Gate, Lateral
from boxplace.models.layers.model import load_layer_model
from boxplace.models.layers.ordering import best_order, composite, is_empty
from boxplace.models.layers.sampler import LayerSampler, agreement
from boxplace.models.twin import write_twin
from boxplace.splitting.splitter import Splitter
from boxplace.training.layer_stages import train_layers

BRIEF = {"base_steps": 2, "reader_steps": 2, "steps": 3, "batch": 2, "previews": 1}


def check_that_shut_gates_give_the_base(model, stock):
    torch.manual_seed(0)
    card, timestep = model.card, torch.tensor([600])
    picture = torch.rand(1, 3, card.height_px, card.width_px) * 2 - 1
    noisy = torch.randn(1, card.objects + 1, *model.grey().shape[1:])
    inputs = noisy[0] * model.signals[600] if card.patch_px else noisy[0]
    if stock.config.in_channels > inputs.shape[1]:
        inputs = torch.cat([inputs, torch.ones_like(inputs[:, :1]), model.grey().expand_as(inputs)], 1)
    with torch.no_grad():
        wanted = stock(inputs, timestep, model.prompt_table[:1].expand(len(inputs), -1, -1)).sample
        guide = model.guide(picture, model.read(picture))
        assert (model.predict(noisy, timestep, guide)[0] - wanted).abs().max() > 0.01
        for gate in (part for part in model.modules() if isinstance(part, Gate)):
            gate.value.fill_(1)
        assert torch.allclose(model.predict(noisy, timestep, guide)[0], wanted, atol=1e-4)


def test_with_every_gate_at_1_the_shipped_model_is_its_base():
    stock = UNet2DConditionModel.from_pretrained(TOWN_LAYER_MODEL / "unet").float()
    check_that_shut_gates_give_the_base(load_layer_model(TOWN_LAYER_MODEL), stock)
    assert sum(file.stat().st_size for file in TOWN_LAYER_MODEL.rglob("*")) < 10**7


def test_stable_diffusions_preset_trains_around_its_frozen_unet(layered, tiny_depth_model, notebook, tmp_path):
    twin, store = write_twin(tmp_path / "twin", tiny=True), layered(tmp_path / "s", count=2, width_px=32, height_px=16)
    values = BRIEF | {"preset": "sd2", "base": str(twin), "batch": 1}
    card = train_layers(TrainLayersSettings(store=store.path, model=tmp_path / "model", **values), notebook)
    model = load_layer_model(tmp_path / "model")
    assert card.objects == 6 and len(model.added.joints) == 6
    model.card = card.model_copy(update={"timesteps": (900, 500)})
    picture = store.read(0)[0].composite()[..., :3]
    assert (Splitter(LayerSampler(model)).split(picture, seeds=1).composite()[..., :3] == picture).all()
    check_that_shut_gates_give_the_base(model, UNet2DConditionModel.from_pretrained(twin / "unet"))


def test_training_resumes_to_the_same_weights_and_leaves_the_base_frozen(scenes, notebook, tmp_path):
    def settings(name, **more):
        return TrainLayersSettings(store=scenes.path, model=tmp_path / name, **BRIEF | more)

    train_layers(settings("whole"), notebook)
    notebook.stop_at_picture = True
    with pytest.raises(KeyboardInterrupt):
        train_layers(settings("broken", checkpoint_minutes=1e-9), notebook)
    train_layers(settings("broken"), notebook)
    assert model_digest(tmp_path / "broken") == model_digest(tmp_path / "whole")
    weights = [
        (tmp_path / "whole" / part / "unet/diffusion_pytorch_model.safetensors") for part in ("", "base", "reader")
    ]
    assert weights[0].read_bytes() == weights[1].read_bytes() != weights[2].read_bytes()
    with pytest.raises(BoxplaceError, match="other data or settings"):
        train_layers(settings("broken", seed=1), notebook)


@pytest.mark.slow
def test_two_processes_train_it(scenes, notebook, tmp_path):
    settings = TrainLayersSettings(store=scenes.path, model=tmp_path / "model", gpus=2, **BRIEF)
    assert train_layers(settings, notebook).trained_steps == 3 and len(notebook.pictures) == 3


def test_a_lateral_block_joins_a_pictures_layers_and_no_others():
    torch.manual_seed(0)
    lateral, values = Lateral(8, 4, 3), torch.randn(6, 8, 2, 2)
    torch.nn.init.normal_(lateral.widen.weight)
    changed = values.clone()
    changed[0] += 1
    assert ((lateral(changed) - lateral(values)).abs().amax((1, 2, 3)) > 0).tolist() == [True] * 3 + [False] * 3


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_the_order_search_finds_what_compositing_every_order_finds(seed, count):
    generator = torch.Generator().manual_seed(seed)
    layers, picture = (torch.rand(2, n, 3, 6, 6, generator=generator) for n in (count + 1, 1))
    masks, rows = torch.rand(2, count, 6, 6, generator=generator) > 0.5, torch.arange(2)[:, None]

    def error(search):
        order = search(layers, masks, picture[:, 0])
        ordered = torch.cat([layers[rows, order], layers[:, -1:]], 1)
        return (composite(ordered, masks[rows, order].float()) - picture[:, 0]).square().sum((1, 2, 3))

    assert torch.allclose(error(best_order), error(order_by_compositing), atol=0.04)


def test_a_hidden_layer_and_a_speck_are_empty_and_the_odd_seed_agrees_least():
    masks = torch.zeros(1, 4, 50, 50, dtype=torch.bool)
    masks[0, 0, :30], masks[0, 1, :20], masks[0, 2, 25:40], masks[0, 3, 49, :2] = True, True, True, True
    assert is_empty(masks).tolist() == [[False, True, False, True]]
    merged = torch.zeros_like(masks)
    merged[0, 0] = masks[0].any(0)
    assert agreement(torch.cat([masks, merged, masks.flip(1)])).argmin() == 1


def test_a_seeds_layers_do_not_depend_on_its_batch(scenes):
    splitter = Splitter(sampler := LayerSampler(load_layer_model(TOWN_LAYER_MODEL).requires_grad_(False)))
    picture = max(scenes, key=lambda stack: stack.masks.sum() * (len(stack.classes) == 2)).composite()[..., :3]
    small = splitter.shrunk(picture, splitter.look(picture)[0])
    together, alone, naive = sampler.draw(small, [1, 2]), sampler.draw(small, [2]), NaiveSampler(sampler.model)
    errors = [(alone.layers[0] - layers).abs().mean() for layers in together.layers]
    assert errors[1] < errors[0] / 2
    assert np.mean(((naive.draw(small, [2]).logits > 0) == (alone.logits > 0)).numpy()) > 0.97
