"""Features of square crops: Inception's for FID, and DINOv2's for how like its exemplar a painting is."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import timm
import torch

from boxplace.arrays import Floats, Pixels
from boxplace.conditioning.crops import resize
from boxplace.errors import BoxplaceError
from boxplace.models.device import best_device, fast_precision
from boxplace.models.eyes import feature_network, normalised

INCEPTION = "timm/inception_v3.tv_in1k"
_INCEPTION_PX, _DINO_PX = 299, 112


def timm_model(name: str, **options: Any) -> Any:
    try:
        return timm.create_model(f"hf-hub:{name}", pretrained=True, **options)
    except OSError as error:
        raise BoxplaceError(f"{name}: cannot be downloaded ({str(error).splitlines()[0]})") from None


@cache
def _inception() -> Any:
    return timm_model(INCEPTION, num_classes=0).eval().to(best_device(), memory_format=torch.channels_last)


@torch.inference_mode()
def inception_features(squares: Sequence[Pixels]) -> Floats:
    pictures = np.stack([resize(square, _INCEPTION_PX) for square in squares])
    with fast_precision(best_device()):  # These weights take levels from -1 to 1.
        features = _inception()(torch.from_numpy(pictures).to(best_device()).permute(0, 3, 1, 2) / 127.5 - 1)
    return np.asarray(features.float().cpu())


@torch.inference_mode()
def look_features(squares: Sequence[Pixels]) -> Floats:
    """Of unit length."""
    with fast_precision(best_device()):
        output = feature_network(False)(normalised(np.stack([resize(square, _DINO_PX) for square in squares])))
    return np.asarray(torch.nn.functional.normalize(output.pooler_output.float()).cpu())
