"""The dataset's own vehicles, from which new ones take their size and category."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Slot
from boxplace.settings import MAX_SIZE_LWH_M, MIN_SIZE_M

MAX_SPECIMENS = 500


class Specimen(NamedTuple):
    category: str
    size_lwh_m: tuple[float, float, float]


def _plausible(size_lwh_m: list[float]) -> bool:
    return all(MIN_SIZE_M <= side_m <= most_m for side_m, most_m in zip(size_lwh_m, MAX_SIZE_LWH_M, strict=True))


class Fleet:
    def __init__(self, dataset: Dataset, edited: Sequence[SceneEntry]) -> None:
        only_held_out = all(scene.held_out for scene in edited)
        found: dict[str, dict[str, Specimen]] = defaultdict(dict)
        for scene in dataset.catalogue.scenes:
            if only_held_out or not scene.held_out:
                batch = dataset.batch("annotations", scene)
                firsts = np.unique(batch["instance"].dictionary_encode().indices, return_index=True)[1]
                for row in batch.take(firsts).to_pylist():
                    if row["vehicle_class"] and _plausible(row["size_lwh_m"]):
                        found[row["vehicle_class"]][row["instance"]] = Specimen(
                            row["category"], tuple(row["size_lwh_m"])
                        )
        self.counts = {name: len(instances) for name, instances in found.items()}
        # Tokens are random, so the first few hundred are a fair sample, and small enough to send with each shard.
        self._specimens = {
            name: [group[token] for token in sorted(group)[:MAX_SPECIMENS]] for name, group in found.items()
        }

    def specimens(self, vehicle_class: str, category: str = "") -> list[Specimen]:
        """`category` narrows the class to one of the source's own, such as vehicle.bus.bendy."""
        return [specimen for specimen in self._specimens.get(vehicle_class, ()) if category in ("", specimen.category)]

    def draw(self, slot: Slot, rng: np.random.Generator) -> Specimen:
        specimens = self.specimens(slot.vehicle_class, slot.category)
        return specimens[rng.integers(len(specimens))]
