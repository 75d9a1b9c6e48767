"""Networks that turn a crop into a grid of features, on which the pose checker is trained."""

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from boxplace.arrays import Floats, Pixels
from boxplace.errors import BoxplaceError
from boxplace.models.device import best_device, fast_precision, has_fast_bfloat16
from boxplace.progress import timed

ENCODER = "facebook/dinov2-small"
TOWN_EYES = Path(__file__).with_name("town_eyes.safetensors")
GRID = (18, 14)  # Columns and rows. At 12 by 8, DINOv2 tells front from back half as well.
TOWN_PATCH_PX, TOWN_CHANNELS = 4, 64
MEAN, SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255


def pretrained(kind: Any, name: str) -> Any:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model = kind.from_pretrained(name, use_safetensors=True)
    except OSError as error:
        raise BoxplaceError(f"{name}: cannot be downloaded ({str(error).strip().splitlines()[0]})") from None
    return model.eval().to(best_device(), memory_format=torch.channels_last)


def normalised(pictures: Pixels) -> torch.Tensor:
    """A stack of pictures as ImageNet's networks take it."""
    return torch.from_numpy((pictures - MEAN) / SPREAD).permute(0, 3, 1, 2).to(best_device())


def on_grid(crop: Pixels, patch_px: int) -> Pixels:
    size_px = GRID[0] * patch_px, GRID[1] * patch_px
    return cv2.resize(crop, size_px, interpolation=cv2.INTER_AREA if len(crop) > size_px[1] else cv2.INTER_CUBIC)


def town_network() -> nn.Sequential:
    layers: list[nn.Module] = []
    shapes = [(3, 24, 2, 1), (24, TOWN_CHANNELS, 2, 1), *((TOWN_CHANNELS, TOWN_CHANNELS, 1, n) for n in (1, 2, 4, 1))]
    for before, after, stride, dilation in shapes:
        layers += [nn.Conv2d(before, after, 3, stride, dilation, dilation), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers)


@cache
def feature_network(for_town: bool) -> Any:
    if not for_town:
        from transformers import AutoModel

        encoder = pretrained(AutoModel, ENCODER)
        for layer in encoder.modules() if has_fast_bfloat16(best_device()) else ():
            if isinstance(layer, nn.Linear):  # Autocast would convert its weights again for each crop.
                layer.bfloat16()
        return encoder
    network = town_network()
    network.load_state_dict(load_file(TOWN_EYES))
    return network.eval().to(best_device())


@timed("checker")
@torch.inference_mode()
def features(crop: Pixels, for_town: bool) -> Floats:
    """One row per cell of the grid. The town has a small shipped network, so that it needs no download."""
    network = feature_network(for_town)
    if for_town:
        cells = network(normalised(on_grid(crop, TOWN_PATCH_PX)[None]))[0].flatten(1).T
    else:
        with fast_precision(best_device()):
            cells = network(normalised(on_grid(crop, network.config.patch_size)[None])).last_hidden_state[0, 1:]
    return np.asarray(cells.float().cpu())
