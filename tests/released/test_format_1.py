"""What a release has stored opens, whole, in every later one. Never make the files in `format-1` again.

They are a town of one frame, two cars rendered into it, and a very narrow model with its student, trained on it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxplace.augmenting.validation import validate_store
from boxplace.conditioning.example import Crop, Example
from boxplace.export.exporting import export
from boxplace.export.torch_dataset import EditedFrames
from boxplace.models.card import painting_folder
from boxplace.models.folder import load_model
from boxplace.models.sampler import sample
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
