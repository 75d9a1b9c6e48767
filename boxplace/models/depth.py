"""Monocular depth, for the conditioning `depth` on data that has no true depth."""

from functools import cache
from typing import Any

import cv2
import numpy as np
import torch

from boxplace.arrays import Floats, Pixels
from boxplace.models.eyes import normalised, pretrained
from boxplace.models.sampler import as_pixels


@cache
def _network(source: str) -> Any:
    from transformers import DepthAnythingForDepthEstimation

    return pretrained(DepthAnythingForDepthEstimation, source)


@torch.inference_mode()
def inverse_depth(square: Pixels, source: str) -> Floats:
    """Up to scale and offset."""
    network = _network(source)
    side_px = network.config.backbone_config.image_size
    output = network(normalised(cv2.resize(square, (side_px, side_px), interpolation=cv2.INTER_CUBIC)[None]))
    return cv2.resize(np.asarray(output.predicted_depth[0].float().cpu()), square.shape[1::-1])


def inverse_depths(pictures: torch.Tensor, source: str) -> torch.Tensor:
    """For a batch in [-1, 1]."""
    return torch.from_numpy(np.stack([inverse_depth(one, source) for one in as_pixels(pictures)]))[:, None].to(pictures)
