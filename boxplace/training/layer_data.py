"""Batches of layered scenes. An example depends on the seed, the step and its place in the batch alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from boxplace.arrays import Ints
from boxplace.locations import Location
from boxplace.stacks import Stack
from boxplace.store.stacks import StackStore

_DROP_SHARE = 0.08


class LayerBatch(NamedTuple):
    """In the model's order: the nearest object first, then empty layers, then the background. It travels as bytes."""

    levels: Tensor  # RGBA of the layers, and last of the picture.
    nearness: Tensor
    counts: Tensor  # Of objects, up to one more than there are layers for.

    def to(self, device: torch.device) -> LayerBatch:
        return LayerBatch(*(part.to(device, non_blocking=True) for part in self))

    def pictures(self) -> Tensor:
        return self.levels[:, -1, :3] / 127.5 - 1

    def layers(self) -> Tensor:
        """On grey."""
        return (self.levels[:, :-1, :3] / 127.5 - 1) * (self.levels[:, :-1, 3:] / 255)

    def alphas(self) -> Tensor:
        return self.levels[:, :-2, 3] / 255


def layer_batch(stacks: Sequence[Stack], objects: int) -> LayerBatch:
    """Objects for which no layer is left stay in the background."""
    shape = stacks[0].layers.shape[1:3]
    levels, nearness = np.zeros((len(stacks), objects + 2, 4, *shape), "u1"), np.zeros((len(stacks), 1, *shape), "f4")
    for number, stack in enumerate(stacks):
        nearest, own = stack.layers[:0:-1][:objects], np.moveaxis(levels[number], 1, 3)
        own[: len(nearest)], own[-2], own[-1] = (
            nearest,
            stack.composite(len(stack.classes) - len(nearest)),
            stack.composite(),
        )
        depth_m = np.take_along_axis(stack.depths_m, stack.owners[None], 0).astype(np.float32)
        np.divide(depth_m.min(initial=np.inf, where=depth_m > 0), depth_m, out=nearness[number], where=depth_m > 0)
    counts = torch.tensor([min(len(stack.classes), objects + 1) for stack in stacks])
    return LayerBatch(torch.from_numpy(levels), torch.from_numpy(nearness), counts)


class LayerBatches(Dataset[LayerBatch]):
    """Scenes are independent of each other, so an epoch can take them shard by shard."""

    def __init__(self, place: Location, objects: int, seed: int, batch: int, places: range) -> None:
        self.place, self.objects, self.seed, self.batch, self.places = place, objects, seed, batch, places
        self._counts: Ints = np.array(StackStore(place).counts())
        self._last: tuple[int, list[Stack]] = (-1, [])

    def __getitem__(self, step: int) -> LayerBatch:
        return layer_batch([self._scene(step * self.batch + place) for place in self.places], self.objects)

    def _scene(self, number: int) -> Stack:
        epoch, position = divmod(number, int(self._counts.sum()))
        shards = np.random.default_rng([self.seed, epoch]).permutation(len(self._counts))
        ends = self._counts[shards].cumsum()
        turn = int(np.searchsorted(ends, position, "right"))
        if self._last[0] != shards[turn]:
            self._last = int(shards[turn]), StackStore(self.place).read(int(shards[turn]))
        return _varied(self._last[1][position - ends[turn]], np.random.default_rng([self.seed, epoch, position]))


def _varied(stack: Stack, rng: np.random.Generator) -> Stack:
    """Without some objects, moved against the grid of patches, and mirrored half of the time."""
    stack = stack.keeping(rng.random(len(stack.classes)) > _DROP_SHARE)
    rows, columns = ((np.arange(size) + rng.integers(-3, 4)).clip(0, size - 1) for size in stack.layers.shape[1:3])
    columns = columns[:: rng.choice([-1, 1])]
    layers, shadows, depths_m = (
        part.take(rows, 1).take(columns, 2) for part in (stack.layers, stack.shadows, stack.depths_m)
    )
    moved = Stack(layers, shadows, depths_m, stack.classes)
    return moved.keeping(moved.visible_masks.any((1, 2)))
