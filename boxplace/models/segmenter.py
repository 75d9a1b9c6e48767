"""Segment Anything on a crop around one object.

The encoder runs on one or two of its attention windows instead of all 25, which takes a twentieth of the time, and
a far object gets more tokens than it would in the whole picture.
"""

import math
from typing import Any

import cv2
import numpy as np
import torch
from segment_anything.modeling.image_encoder import window_partition, window_unpartition
from torch.nn import functional

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.geometry.windows import Window, ious, largest_part
from boxplace.models.device import best_device, has_fast_bfloat16
from boxplace.models.prompts import Prompt
from boxplace.models.sam_weights import load_sam

_WINDOW_PX, _TOKEN_PX, _LOGIT_PX = 224, 16, 4


class Segmenter:
    def __init__(self) -> None:
        self.device = best_device()
        self.dtype = torch.bfloat16 if has_fast_bfloat16(self.device) else torch.float32
        self.sam: Any = load_sam().to(self.device)
        self.sam.image_encoder.to(self.dtype)
        self.sam.mask_decoder.to(self.dtype)
        self._positions = self.sam.prompt_encoder.get_dense_pe()

    def segment(self, crop: Pixels, prompt: Prompt) -> Floats:
        """The logit of each pixel: above 0 is the object."""
        scale = min(_WINDOW_PX / min(crop.shape[:2]), 1.5 * _WINDOW_PX / max(crop.shape[:2]))
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        features = self.encode(cv2.resize(crop, None, fx=scale, fy=scale, interpolation=method))
        points, shrink = (prompt.points + np.array([0.5, 0.5, 0])) * [scale, scale, 1], scale / _LOGIT_PX
        candidates, quality = self.decode(features, _bounds(prompt.expected) * scale, points)
        small = cv2.resize(prompt.expected.astype(np.float32), None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        expected = Window(0, 0, *candidates.shape[:0:-1]).cut(small > 0.5)
        # The model offers a part, the whole, and the whole with its neighbours; the box says which is meant.
        logits = candidates[
            np.argmax(
                [_iou(c > 0, expected) + q + _iou(c > 1, c > -1) for c, q in zip(candidates, quality, strict=True)]
            )
        ]
        if (logits > 0).any():
            # Asked again with its own answer and a box that fits it, it drops stray background.
            logits = self.decode(features, _bounds(largest_part(logits > 0)) * _LOGIT_PX, points, logits)[0][0]
        to_logits = np.array([[shrink, 0, (shrink - 1) / 2], [0, shrink, (shrink - 1) / 2]])
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(logits, to_logits, crop.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)

    @torch.inference_mode()
    def decode(
        self, features: torch.Tensor, box_px: Floats, points: Floats, earlier: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The model's four masks as logits, its single best guess first, and its own estimate of their quality."""
        box, marks = (torch.tensor(a[None], dtype=torch.float32, device=self.device) for a in (box_px, points))
        hint = None if earlier is None else torch.tensor(earlier[None, None], device=self.device)
        sparse, dense = self.sam.prompt_encoder((marks[..., :2], marks[..., 2]), box, hint)
        rows, columns = features.shape[2:]
        positions, dense = (t[..., :rows, :columns].to(self.dtype) for t in (self._positions, dense))
        logits, quality = self.sam.mask_decoder.predict_masks(features, positions, sparse.to(self.dtype), dense)
        return logits[0].float().cpu().numpy(), quality[0].float().cpu().numpy()

    @torch.inference_mode()
    def encode(self, picture: Pixels) -> torch.Tensor:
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


def _bounds(mask: Mask) -> Floats:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([left, top, left + width, top + height], float)


def _iou(first: Mask, second: Mask) -> float:
    return float(ious(first[None], second[None]).item())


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
