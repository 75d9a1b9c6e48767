"""Batches of prepared crops. A batch depends on the seed and the step alone, so a resumed run sees the same data."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from boxplace.conditioning.box_map import mirrored
from boxplace.conditioning.example import Example
from boxplace.models.card import ModelCard
from boxplace.models.inpainter import EMPTY_PROMPT, Batch, collate
from boxplace.models.presets import Preset
from boxplace.preparing.crops import TRAINED_CLASSES
from boxplace.preparing.scene_cache import read_rows


class Crops:
    def __init__(self, files: Sequence[Path]) -> None:
        self.table = read_rows(files)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def classes(self) -> tuple[str, ...]:
        present = self.table["vehicle_class"].unique().to_pylist()
        return tuple(name for name in TRAINED_CLASSES if name in present)

    def example(self, number: int, side_px: int, mirror: bool = False) -> Example:
        row = self.table.slice(number, 1).to_pylist()[0]
        picture, mask = (np.asarray(Image.open(io.BytesIO(row[name]))) for name in ("jpeg", "mask_png"))
        corners = np.reshape(row["corners"], (8, 3))
        if mirror:
            picture, mask, corners = picture[:, ::-1], mask[:, ::-1], mirrored(corners)
        return Example.from_crop(picture, mask, corners, row["vehicle_class"], side_px)


class Batches(Dataset[Batch]):
    def __init__(self, crops: Crops, card: ModelCard, preset: Preset, seed: int) -> None:
        self.crops, self.card, self.preset, self.seed = crops, card, preset, seed

    def __getitem__(self, step: int) -> Batch:
        rng, size = np.random.default_rng([self.seed, step]), self.preset.batch
        examples = [
            self.crops.example(int(number), self.card.side_px, self.preset.mirrors and rng.random() < 0.5)
            for number in rng.integers(len(self.crops), size=size)
        ]
        batch = collate(examples, self.card.classes)
        batch.prompts[(rng.random(size) < self.preset.prompt_dropout).tolist()] = EMPTY_PROMPT
        return batch
