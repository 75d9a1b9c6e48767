"""Trains the shipped feature network on a town: `python infra/town_eyes.py TOWN`."""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn import functional

from boxplace.arrays import Floats
from boxplace.checks.glances import real_glances
from boxplace.datasets.opening import open_dataset
from boxplace.models.eyes import GRID, TOWN_CHANNELS, TOWN_EYES, TOWN_PATCH_PX, normalised, on_grid, town_network

STEPS, BATCH = 5000, 32


def examples(town: Path) -> tuple[Floats, Floats]:
    """Crops, and for each cell whether it is on the vehicle and how far along it."""
    dataset, crops, targets = open_dataset(town), [], []
    for scene in dataset.catalogue.scenes:
        for _, own, empty in (row for rows in real_glances(dataset.frames(scene), 0) for row in rows):
            target = cv2.resize(np.dstack([own.on, own.along]), GRID, interpolation=cv2.INTER_AREA)
            crops.append(on_grid(own.crop, TOWN_PATCH_PX))
            targets.append(target)
            if len(crops) % 3 == 0:
                crops.append(on_grid(empty.crop, TOWN_PATCH_PX))
                targets.append(0 * target)
    return np.stack(crops), np.stack(targets)


def varied(crop: Floats, target: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Mirrored, relit and blurred, as generators leave a vehicle, and with more of it hidden."""
    way = np.s_[:, :: rng.choice([-1, 1])]
    crop = crop[way] * rng.uniform(0.6, 1.25) * rng.uniform(0.93, 1.07, 3) + rng.uniform(-10, 30)
    crop, target = cv2.GaussianBlur(crop.clip(0, 255), (0, 0), rng.uniform(0.1, 1.8)), target[way].copy()
    if rng.random() < 0.3:
        left, top, width = rng.integers(GRID[0]), rng.integers(GRID[1] * 2 // 3), rng.integers(1, GRID[0] // 2)
        crop[top * TOWN_PATCH_PX :, left * TOWN_PATCH_PX : (left + width) * TOWN_PATCH_PX] = rng.uniform(0, 255, 3)
        target[top:, left : left + width] = 0
    return crop.astype(np.float32), target


def main(town: Path) -> None:
    torch.manual_seed(0)
    (crops, targets), rng = examples(town), np.random.default_rng(0)
    network = torch.nn.Sequential(town_network(), torch.nn.Conv2d(TOWN_CHANNELS, 2, 1))
    network.to(normalised(crops[:1]).device)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, STEPS, pct_start=0.1)
    for _ in range(STEPS):
        pairs = [varied(crops[n], targets[n], rng) for n in rng.integers(len(crops), size=BATCH)]
        is_on, along = network(normalised(np.stack([crop for crop, _ in pairs]))).unbind(1)
        on, truth = torch.from_numpy(np.stack([target for _, target in pairs])).to(along.device).unbind(3)
        loss = functional.binary_cross_entropy_with_logits(is_on, on) + 4 * (along * on - truth).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    save_file({name: values.contiguous() for name, values in network[0].state_dict().items()}, TOWN_EYES)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
