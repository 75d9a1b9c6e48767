"""Compositing, and the paper's three moves: permute, erase and sort. Alphas are pictures x objects x rows x columns."""

from functools import cache
from itertools import permutations

import torch
from torch import Tensor

MIN_VISIBLE_SHARE = 0.01  # Of a layer.
MIN_AREA_SHARE = 0.001  # Of the frame.
_SWAP_COST = 1e-4  # For each pixel of the frame: layers that do not overlap keep their order.


def visible_parts(alphas: Tensor) -> Tensor:
    through = (1 - alphas[:, :-1]).cumprod(1)
    return torch.cat([alphas[:, :1], alphas[:, 1:] * through], 1)


def composite(layers: Tensor, alphas: Tensor) -> Tensor:
    picture = layers[:, -1]
    for number in reversed(range(alphas.shape[1])):
        picture = torch.lerp(picture, layers[:, number], alphas[:, number, None])
    return picture


@cache
def _orders(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every order; for each of its places, the layers in front as bits; and how many pairs it swaps."""
    orders = torch.tensor(list(permutations(range(count))))
    bits = 1 << orders
    return orders, bits.cumsum(1) - bits, (orders[:, :, None] > orders[:, None]).triu().sum((1, 2))


def best_order(layers: Tensor, masks: Tensor, pictures: Tensor) -> Tensor:
    """The order whose composite is nearest to the picture, found without making one.

    A layer's error depends only on which layers are in front of it. So one product gives each layer's error behind
    each set of others, 6 x 64 sums, and each of the 720 orders adds up six of those.
    """
    count, masks = masks.shape[1], masks.flatten(2).float()
    errors = (layers[:, :-1] - pictures[:, None]).square().sum(2).flatten(2) * masks
    clear = torch.ones_like(masks[:, :1])
    for mask in masks.unbind(1):
        clear = torch.cat([clear, clear * (1 - mask[:, None])], 1)
    with torch.autocast(masks.device.type, enabled=False):
        table = clear @ errors.mT
    orders, in_front, swaps = (part.to(masks.device) for part in _orders(count))
    return orders[(table[:, in_front, orders].sum(2) + _SWAP_COST * masks.shape[2] * swaps).argmin(1)]


def is_empty(masks: Tensor) -> Tensor:
    """Too small, or all but hidden."""
    areas = masks.float().mean((2, 3))
    return (areas < MIN_AREA_SHARE) | (visible_parts(masks.float()).mean((2, 3)) < MIN_VISIBLE_SHARE * areas)
