"""Looks at a picture once: its features, its depth, how many objects it shows, and a sketch of each."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_MASK_WIDTH, _HEADS = 32, 4


class Reading(NamedTuple):
    features: Tensor  # At the UNet's finest level.
    nearness: Tensor  # Inverse depth, where the nearest thing has 1.
    sketches: Tensor  # pictures x objects x (whole, visible) x rows x columns, as logits
    counts: Tensor  # Logits of 0 objects, 1, and so on. The last stands for more than there are layers.


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.GroupNorm(8, width), nn.Conv2d(width, width, 3, 1, 1), nn.SiLU(), nn.Conv2d(width, width, 1)
        )

    def forward(self, values: Tensor) -> Tensor:
        change: Tensor = super().forward(values)  # type: ignore[no-untyped-call]
        return values + change


class _Attention(nn.Module):
    """torch's own block takes four times as long to train on a CPU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ask = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.ask(tokens).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * query.shape[3] ** -0.5).softmax(3)
        tokens = tokens + self.out((weights @ value).transpose(1, 2).flatten(2))
        result: Tensor = tokens + self.mlp(tokens)
        return result


class Reader(nn.Module):
    """Each object has a token, which picks its pixels from the features."""

    def __init__(self, patch_px: int, objects: int, width: int, blocks: int) -> None:
        super().__init__()
        self.patch_px, wide = patch_px, 2 * width
        self.fine = nn.Sequential(nn.Conv2d(3 * patch_px**2 + 2, width, 3, 1, 1), Residual(width), Residual(width))
        self.coarse = nn.Sequential(nn.Conv2d(width, wide, 3, 2, 1), Residual(wide))
        self.tokens = nn.Embedding(objects + 1, wide)
        self.places = nn.Conv2d(2, wide, 1)
        self.blocks = nn.ModuleList(_Attention(wide) for _ in range(blocks))
        self.between = nn.ModuleList(Residual(wide) for _ in range(blocks // 2))
        self.up = nn.Conv2d(wide, 4 * width, 1)
        self.merge = nn.Sequential(Residual(width), Residual(width), nn.GroupNorm(8, width))
        self.depth = nn.Conv2d(width, 1, 1)
        self.norm = nn.LayerNorm(wide)
        self.count = nn.Linear(wide, objects + 2)
        # A token weighs features of half a patch, and each of those gives its pixels.
        self.embed = nn.Conv2d(width, 4 * _MASK_WIDTH, 1)
        self.pick = nn.Linear(wide, 2 * (patch_px // 2) ** 2 * _MASK_WIDTH)

    def forward(self, pictures: Tensor) -> Reading:
        patches = functional.pixel_unshuffle(pictures, self.patch_px)
        fine = self.fine(torch.cat([patches, _coordinates(patches)], 1).contiguous(memory_format=torch.channels_last))
        grid = self.coarse(fine)
        grid = grid + self.places(_coordinates(grid))
        tokens = self.tokens.weight.expand(len(grid), -1, -1).to(grid.dtype)
        for number, block in enumerate(self.blocks):
            mixed = block(torch.cat([tokens, grid.flatten(2).mT], 1))
            tokens, cells = mixed[:, : tokens.shape[1]], mixed[:, tokens.shape[1] :]
            grid = cells.mT.unflatten(2, grid.shape[2:])
            grid = self.between[number // 2](grid) if number % 2 else grid
        features = self.merge(fine + functional.pixel_shuffle(self.up(grid), 2))
        tokens, cells = self.norm(tokens), functional.pixel_shuffle(self.embed(features), 2)
        picks = self.pick(tokens[:, 1:]).view(len(grid), -1, _MASK_WIDTH)
        logits = functional.pixel_shuffle((picks @ cells.flatten(2)).unflatten(2, cells.shape[2:]), self.patch_px // 2)
        sketches = logits.unflatten(1, (-1, 2)).float() - 2  # Most pixels are no object's.
        return Reading(features, self.depth(features).float(), sketches, self.count(tokens[:, 0]).float())


def _coordinates(like: Tensor) -> Tensor:
    rows, columns = (torch.linspace(-1, 1, size, device=like.device, dtype=like.dtype) for size in like.shape[2:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij")).expand(len(like), -1, -1, -1)
