"""What a GPU needs, as far as it shows without one: the model runs on the meta device, and may not mix devices."""

import numpy as np
import pytest
import torch

from boxplace.conditioning.example import Example
from boxplace.errors import BoxplaceError
from boxplace.models.batching import Batcher
from boxplace.models.card import TOWN_MODEL
from boxplace.models.folder import load_model
from boxplace.models.inpainter import collate
from boxplace.models.presets import PRESETS
from boxplace.models.sampler import Solver, denoise
from boxplace.models.twin import write_twin
from boxplace.preparing.crops import Crops, prepare_crops
from boxplace.settings import TrainSettings
from boxplace.training.distilling import student_card


@pytest.fixture(scope="module")
def crops(town):
    return Crops([prepare_crops(town, town.catalogue.scenes[0]).path])


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return write_twin(tmp_path_factory.mktemp("twin") / "base", tiny=True)


@pytest.mark.parametrize("is_distilled", [False, True])
@pytest.mark.parametrize(
    ("preset", "conditioning"),
    [("small", "box-map"), ("sd2", "box-map"), ("sd2", "corner-tokens"), ("sd2", "pose-tokens")],
)
def test_painting_keeps_every_tensor_on_the_models_device(crops, twin, preset, conditioning, is_distilled):
    base = str(twin) if preset == "sd2" else None
    settings = TrainSettings(dataroot=twin, model=twin, preset=preset, base=base, conditioning=conditioning)
    model = PRESETS[preset].build(crops.classes, settings)
    if is_distilled:
        paints = dict.fromkeys(crops.classes, ("ff0000",)) if preset == "small" else {}
        model.card = student_card(model.card, "", 2, paints=paints)
    model = model.to("meta").for_painting()
    batch = collate([Example.of(crops[0], conditioning, 32)] * 2, crops.classes, model.device)
    with OneDevice():
        pictures = denoise(model, batch, [torch.Generator(), torch.Generator()], Solver.of(model.card, 2))
        assert pictures.is_meta and pictures.shape == batch.pictures.shape
        with pytest.raises(RuntimeError, match="mixes devices"):
            torch.conv2d(pictures, torch.ones(1, 3, 1, 1))


class OneDevice(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        leaves = torch.utils._pytree.tree_leaves((arguments, options))
        if len({leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim}) > 1:
            raise RuntimeError(f"{function} mixes devices")
        return function(*arguments, **options or {})


def test_a_batch_halves_when_memory_runs_out(crops):
    model, sizes = load_model(TOWN_MODEL), []
    examples = [Example.of(crops[number], "box-map", 48 if number == 2 else 96) for number in range(8)]
    expected = Batcher(model).paint(examples, range(8), Solver(1))

    def limit(network, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError

    most, batcher = 2, Batcher(model)
    model.unet.register_forward_pre_hook(limit)
    painted = batcher.paint(examples, range(8), Solver(1))
    assert sizes == [7, 3] + [1] * 8
    assert all(np.abs(one.astype(int) - other).max() <= 1 for one, other in zip(painted, expected, strict=True))
    most = 0
    with pytest.raises(BoxplaceError, match="out of memory for one picture of 96 px"):
        batcher.paint(examples, range(8), Solver(1))
