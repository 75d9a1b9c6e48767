"""A small network that reads a vehicle's heading and centre from one sight."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from boxplace.benchmarking.features import timm_model
from boxplace.benchmarking.sights import Sight
from boxplace.geometry.poses import wrap_rad
from boxplace.models.device import best_device, fast_precision
from boxplace.models.eyes import normalised
from boxplace.progress import Progress
from boxplace.training.optimiser import Optimiser

BACKBONE = "timm/resnet18.a1_in1k"
BATCH = 32
_INPUT_PX = 64
_ZOOM = 0.8  # The share of a sight that it is shown.
_MAX_SHIFT, _MAX_LOG_ZOOM = 0.15, 0.18  # In training, so that the crop does not give the label away.
_TYPICAL_SIDE_M = 6.0


class HeadingModel(nn.Module):
    """From scratch for the town, and else on the first three stages of a pretrained ResNet."""

    def __init__(self, for_town: bool, download: bool = True) -> None:
        super().__init__()
        self.for_town = for_town
        if for_town:
            widths, strides = (3, 24, 48, 48, 64, 64, 96), (2, 2, 1, 2, 1, 2)
            layers: list[nn.Module] = []
            for (before, after), stride in zip(pairwise(widths), strides, strict=True):
                layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        else:
            resnet = timm_model(BACKBONE) if download else timm.create_model("resnet18")
            layers = [*list(resnet.children())[:7], nn.Conv2d(256, 96, 1), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(96 * 4 * 4, 128), nn.ReLU())
        self.head = nn.Linear(128, 7)
        self.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> Tensor:
        """The heading's and its double's cosine and sine, the centre across and down, and the log of the span."""
        with fast_precision(pictures.device):
            features = self.layers(pictures.contiguous(memory_format=torch.channels_last))
        outputs: Tensor = self.head(features.float())
        return outputs

    @torch.inference_mode()
    def errors(self, sights: Sequence[Sight]) -> pd.DataFrame:
        """For each sight: `heading_error_rad`, and `centre_error_m` on the ground."""
        self.eval()
        parts = [torch.zeros(0, 7)]
        for start in range(0, len(sights), 2 * BATCH):
            pictures = normalised(np.stack([sight.pixels for sight in sights[start : start + 2 * BATCH]]))
            zoom = torch.tensor([_ZOOM, _ZOOM, 0, 0], device=pictures.device).expand(len(pictures), 4)
            parts.append(self(_viewed(pictures, zoom)).cpu())
        cos, sin, cos_twice, sin_twice, across, _, log_span = torch.cat(parts).double().numpy().T
        # The axis is read more finely than the direction, which only has to choose between its ends.
        axis_rad = np.arctan2(sin_twice, cos_twice) / 2
        heading_rad = axis_rad + math.pi * (np.cos(axis_rad) * cos + np.sin(axis_rad) * sin < 0)
        truth_rad, side_m, range_m = np.reshape([(s.heading_rad, s.side_m, s.range_m) for s in sights], (-1, 3)).T
        span_m = _TYPICAL_SIDE_M * np.exp(log_span)
        centre_error_m = np.hypot(across * span_m / 2, range_m * (span_m / (_ZOOM * side_m) - 1))
        return pd.DataFrame(
            {"heading_error_rad": np.abs(wrap_rad(heading_rad - truth_rad)), "centre_error_m": centre_error_m}
        )


def _viewed(pictures: Tensor, views: Tensor) -> Tensor:
    """A view is a zoom across (negative mirrors) and down, and a shift across and down in half sides."""
    affine = torch.cat([torch.diag_embed(views[:, :2]), views[:, 2:, None]], 2)
    grid = functional.affine_grid(affine, [len(pictures), 3, _INPUT_PX, _INPUT_PX], align_corners=False)
    return functional.grid_sample(pictures, grid, align_corners=False)


def _batch(sights: Sequence[Sight], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    count, pictures = len(sights), normalised(np.stack([sight.pixels for sight in sights]))

    def tensor(values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=pictures.device)

    way, zoom = rng.choice([-1, 1], count), _ZOOM * np.exp(_MAX_LOG_ZOOM * rng.uniform(-1, 1, count))
    zooms, shifts = np.column_stack([way * zoom, zoom]), _MAX_SHIFT * rng.uniform(-1, 1, (count, 2))
    pictures = _viewed(pictures, tensor(np.hstack([zooms, shifts])))
    soft = functional.avg_pool2d(pictures, 3, 1, 1)
    pictures = pictures.lerp(soft, tensor(rng.uniform(-0.5, 1, (count, 1, 1, 1)).clip(0)))
    gains = rng.uniform(0.7, 1.3, (count, 1, 1, 1)) * rng.uniform(0.9, 1.1, (count, 3, 1, 1))
    pictures = pictures * tensor(gains) + tensor(rng.uniform(-0.3, 0.3, (count, 1, 1, 1)))
    heading_rad = way * np.array([sight.heading_rad for sight in sights])
    waves = [wave(times * heading_rad) for times in (1, 2) for wave in (np.cos, np.sin)]
    span = np.log(zoom * [sight.side_m for sight in sights] / _TYPICAL_SIDE_M)
    return pictures, tensor(np.column_stack([*waves, -shifts / zooms, span]))


def train_heading_model(sights: Sequence[Sight], for_town: bool, steps: int, seed: int) -> HeadingModel:
    torch.manual_seed(seed)
    model, rng = HeadingModel(for_town).train(), np.random.default_rng(seed)
    optimiser, peak_rate = Optimiser(list(model.parameters()), muon=for_town), 5e-3 if for_town else 1.5e-3
    for step in Progress("Training the heading model", steps, "steps").over(range(steps)):
        pictures, targets = _batch([sights[n] for n in rng.integers(len(sights), size=BATCH).tolist()], rng)
        functional.smooth_l1_loss(model(pictures), targets, beta=0.05).backward()
        optimiser.step(peak_rate * min((step + 1) / 30, 1) * (1 - step / steps))
    return model.eval()
