"""What a release has stored opens, whole, in every later one. Never make the files in `format-1` again.

They are a town of one frame, two cars rendered into it, and a very narrow model with its student, trained on it. Beside
those lie one layered scene and a very narrow layer model with random weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from boxplace.augmenting.validation import validate_store
from boxplace.conditioning.example import Crop, Example
from boxplace.export.exporting import export
from boxplace.export.torch_dataset import EditedFrames
from boxplace.models.card import painting_folder
from boxplace.models.folder import load_model
from boxplace.models.layers.model import load_layer_model
from boxplace.models.sampler import sample
from boxplace.store.stacks import StackStore
from boxplace.store.store import Store

FOLDER = Path(__file__).with_name("format-1")


def test_the_store_passes_the_gate_and_exports_what_it_did(tmp_path):
    store = shutil.copytree(FOLDER / "store", tmp_path / "store")
    assert Store(store).verdict() == [] and len(Store(store).plan()) == validate_store(store) == 2
    export(store, tmp_path / "out", dataroot=FOLDER / "town")
    then = json.loads((FOLDER / "annotations.json").read_text())
    now = json.loads((tmp_path / "out" / "v1.0-town" / "sample_annotation.json").read_text())[-2:]
    for old, new in zip(then, now, strict=True):
        assert new == {
            name: pytest.approx(value) if name in ("translation", "rotation") else value for name, value in old.items()
        }
    assert EditedFrames(store, dataroot=FOLDER / "town")[0]["synthetic"].sum() == 2


@pytest.mark.parametrize("fast", [False, True])
def test_the_model_paints_what_it_did(fast):
    assert np.abs(painting(fast).astype(int) - Image.open(FOLDER / f"painting-{fast:d}.png")).max() <= 2


def painting(fast):
    """Of a made-up crop, which no change to the town or the cutting can move."""
    rng, mask = np.random.default_rng(0), np.pad(np.ones((48, 48), bool), 24)
    crop = Crop(rng.integers(0, 256, (96, 96, 3), np.uint8), mask, np.load(FOLDER / "corners.npy"), "car")
    return sample(load_model(painting_folder(FOLDER / "model", fast)), [Example.of(crop, "box-map", 96)], [0])[0]


def test_the_layers_and_their_model_give_what_they_did():
    assert np.allclose(layer_outputs(), np.load(FOLDER / "layer-outputs.npy"), atol=0.01)


@torch.no_grad()
def layer_outputs():
    (stack,), model = StackStore(FOLDER / "layered"), load_layer_model(FOLDER / "layer-model").cpu()
    picture = torch.tensor(stack.composite()[..., :3]).permute(2, 0, 1)[None] / 127.5 - 1
    guide = model.guide(picture, model.read(picture))
    clean = model.predict(model.encode(torch.stack([picture] * 3, 1)), torch.tensor([600]), guide)
    return np.vstack([model.alpha_logits(clean, guide)[0], stack.depths_m[-1:], stack.owners[None]])
