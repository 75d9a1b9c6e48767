"""Segment Anything, run only on the part of its square input that a wide picture fills."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from segment_anything.modeling.image_encoder import window_partition, window_unpartition
from torch.nn import functional

from boxplace.arrays import Mask, Pixels
from boxplace.geometry.windows import Window
from boxplace.models.device import best_device, has_fast_bfloat16
from boxplace.models.prompts import Prompt
from boxplace.models.sam_weights import load_sam

_INPUT_PX, _TOKEN_PX, _LOGIT_PX = 1024, 16, 4


class Segmenter:
    def __init__(self) -> None:
        self.device = best_device()
        self.dtype = torch.bfloat16 if has_fast_bfloat16(self.device) else torch.float32
        self.sam: Any = load_sam().to(self.device)
        self.sam.image_encoder.to(self.dtype)
        self.sam.mask_decoder.to(self.dtype)

    @torch.inference_mode()
    def segment(self, picture: Pixels, prompts: Sequence[Prompt]) -> list[Mask]:
        """One mask per prompt, over the prompt's reach, all from one encoding."""
        height_px, width_px = picture.shape[:2]
        scale = _INPUT_PX / max(height_px, width_px)
        features = self._encode(cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        rows, columns = features.shape[2:]
        positions = self.sam.prompt_encoder.get_dense_pe()[..., :rows, :columns].to(self.dtype)
        masks = []
        for prompt in prompts:
            box = prompt.window
            corners = torch.tensor(
                [[box.left, box.top, box.left + box.width, box.top + box.height]], device=self.device
            )
            points = torch.tensor(prompt.points_px[None] * scale, dtype=torch.float32, device=self.device)
            sparse, dense = self.sam.prompt_encoder((points, torch.ones_like(points[..., 0])), corners * scale, None)
            dense = dense[..., :rows, :columns].to(self.dtype)
            logits, _ = self.sam.mask_decoder(features, positions, sparse.to(self.dtype), dense, multimask_output=False)
            at = ((prompt.reach(Window(0, 0, width_px, height_px)).pixels() + 0.5) * scale / _LOGIT_PX - 0.5).astype(
                np.float32
            )
            coarse = logits[0, 0].float().cpu().numpy()
            masks.append(
                cv2.remap(coarse, at[..., 0], at[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) > 0
            )
        return masks

    def _encode(self, picture: Pixels) -> torch.Tensor:
        encoder = self.sam.image_encoder
        rows, columns = (math.ceil(side_px / _TOKEN_PX) for side_px in picture.shape[:2])
        pixels = (torch.from_numpy(picture).to(self.device).permute(2, 0, 1) - self.sam.pixel_mean) / self.sam.pixel_std
        pixels = functional.pad(
            pixels, (0, columns * _TOKEN_PX - pixels.shape[2], 0, rows * _TOKEN_PX - pixels.shape[1])
        )
        tokens = encoder.patch_embed(pixels[None].to(self.dtype)) + encoder.pos_embed[:, :rows, :columns]
        for block in encoder.blocks:
            normed = block.norm1(tokens)
            if block.window_size:
                windows, padded = window_partition(normed, block.window_size)
                tokens = tokens + window_unpartition(
                    _attend(block.attn, windows), block.window_size, padded, (rows, columns)
                )
            else:
                tokens = tokens + _attend(block.attn, normed)
            tokens = tokens + block.mlp(block.norm2(tokens))
        features: torch.Tensor = encoder.neck(tokens.permute(0, 3, 1, 2))
        return features


def _attend(attention: Any, tokens: torch.Tensor) -> torch.Tensor:
    """The stock attention stretches its position tables over a smaller grid; this one uses their middle."""
    batch, rows, columns, _ = tokens.shape
    query, key, value = (
        attention.qkv(tokens).view(batch, rows * columns, 3, attention.num_heads, -1).permute(2, 0, 3, 1, 4)
    )

    def by_offset(table: torch.Tensor, length: int) -> torch.Tensor:
        places = torch.arange(length, device=table.device)
        return table[places[:, None] - places + len(table) // 2]

    grid = query.unflatten(2, (rows, columns))
    down = torch.einsum("bnyxc,ykc->bnyxk", grid, by_offset(attention.rel_pos_h, rows)).contiguous()
    across = torch.einsum("bnyxc,xkc->bnyxk", grid, by_offset(attention.rel_pos_w, columns)).contiguous()
    bias = (down[..., None] + across[..., None, :]).view(batch, -1, rows * columns, rows * columns)
    mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=bias)
    result: torch.Tensor = attention.proj(mixed.transpose(1, 2).reshape(tokens.shape))
    return result
