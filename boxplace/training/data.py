"""Batches of prepared crops. An example depends on the seed, the step and its place in the batch alone."""

import numpy as np
import torch
from torch.utils.data import Dataset

from boxplace.conditioning.example import Example
from boxplace.models.card import ModelCard
from boxplace.models.inpainter import Batch, collate
from boxplace.models.presets import Preset
from boxplace.preparing.crops import Crops

MAX_EXEMPLAR_TURN_DEG = 20


def training_example(
    crops: Crops, number: int, card: ModelCard, rng: np.random.Generator, mirror: bool = False, side_px: int = 0
) -> Example:
    crop, exemplar = crops[number], None
    if card.exemplar:
        # From another frame, mirrored and turned, so that copying does not pay.
        other, turn_deg = crops[int(rng.choice(crops.neighbours(number)))], MAX_EXEMPLAR_TURN_DEG * rng.uniform(-1, 1)
        exemplar = (other.mirrored() if rng.random() < 0.5 else other).as_exemplar(card.exemplar.side_px, turn_deg)
    return Example.of(crop.mirrored() if mirror else crop, card.conditioning, side_px or card.side_px, exemplar)


class Batches(Dataset[Batch]):
    def __init__(self, crops: Crops, card: ModelCard, preset: Preset, seed: int, places: range) -> None:
        self.crops, self.card, self.preset, self.seed, self.places = crops, card, preset, seed, places

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        """A step's examples, at a size."""
        step, side_px = key
        examples, is_dropped = [], []
        for place in self.places:
            rng = np.random.default_rng([self.seed, step, place])
            number, mirror = int(rng.integers(len(self.crops))), rng.random() < 0.5 and self.preset.mirrors
            is_dropped.append(rng.random() < self.preset.prompt_dropout)
            examples.append(training_example(self.crops, number, self.card, rng, mirror, side_px))
        return collate(examples, self.card.classes)._replace(is_dropped=torch.tensor(is_dropped))
