"""Paints crops of mixed sizes, in batches that fit the device."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from boxplace.arrays import Pixels
from boxplace.conditioning.example import Example
from boxplace.errors import BoxplaceError
from boxplace.models.inpainter import Inpainter
from boxplace.models.sampler import Solver, sample
from boxplace.progress import log

# A CPU gains nothing from more than one picture of 512 px, and a GPU's memory says when it has too many.
_CPU_BATCH_PX, _GPU_BATCH_PX = 512**2, 32 * 512**2


class Batcher:
    def __init__(self, model: Inpainter) -> None:
        self.model = model
        self._batch_px = _CPU_BATCH_PX if model.device.type == "cpu" else _GPU_BATCH_PX

    def paint(self, examples: Sequence[Example], seeds: Sequence[int], solver: Solver | None = None) -> list[Pixels]:
        by_side, paintings = defaultdict(list), dict[int, Pixels]()
        for number, example in enumerate(examples):
            by_side[len(example.picture)].append(number)
        for side_px, waiting in by_side.items():
            while waiting:
                batch = waiting[: max(self._batch_px // side_px**2, 1)]
                try:
                    painted = sample(self.model, [examples[n] for n in batch], [seeds[n] for n in batch], solver)
                except torch.OutOfMemoryError:
                    self._halve(len(batch), side_px)
                else:
                    paintings |= zip(batch, painted, strict=True)
                    del waiting[: len(batch)]
        return [paintings[number] for number in range(len(examples))]

    def _halve(self, count: int, side_px: int) -> None:
        if count == 1:
            raise BoxplaceError(
                f"{self.model.device}: out of memory for one picture of {side_px} px; run it with fewer workers"
            ) from None
        log.warning(f"{self.model.device} is out of memory: going on with batches of {count // 2} at {side_px} px.")
        self._batch_px = count // 2 * side_px**2
