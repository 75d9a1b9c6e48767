"""Loads the hub's Segment Anything weights, which are safetensors under transformers' names."""

import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from segment_anything import sam_model_registry

from boxplace.errors import BoxplaceError
from boxplace.models.prompts import sam_source

_FILE = "model.safetensors"
# Applied in order, from transformers' names to segment_anything's.
_RENAMES = (
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"(iou_prediction_head|mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"proj_in", "layers.0"),
    (r"proj_out", "layers.2"),
    (r"\.layer_norm", ".norm"),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"^shared_image_embedding.*", "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"),
)


def load_sam() -> Any:
    source = sam_source()
    try:
        if Path(source).is_dir():
            path = str(Path(source, _FILE))
        else:
            cached = try_to_load_from_cache(source, _FILE)
            path = cached if isinstance(cached, str) else hf_hub_download(source, _FILE)
        weights = load_file(path)
    except Exception as error:  # The hub client's, its HTTP library's and safetensors' errors share no base.
        cause = str(error).strip().splitlines()[0]
        raise BoxplaceError(f"{source}: cannot load Segment Anything ({cause}); set BOXPLACE_SAM to a copy") from None
    for pattern, replacement in _RENAMES:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    with torch.device("meta"):  # Random starting weights would take seconds.
        sam = sam_model_registry["vit_b"]()
    sam.load_state_dict(weights, assign=True)
    return sam.eval()
