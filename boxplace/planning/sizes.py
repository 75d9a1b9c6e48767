"""The dataset's own vehicles, from which new ones take their size and category."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxplace.datasets.catalogue import SceneEntry, vehicle_class
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Slot
from boxplace.settings import MAX_SIZE_LWH_M, MIN_SIZE_M

MAX_SPECIMENS = 500
TYPICAL_SIZES_M = {
    "car": (4.6, 1.95, 1.7),
    "truck": (6.9, 2.5, 2.8),
    "bus": (11.0, 2.9, 3.5),
    "trailer": (12.3, 2.9, 3.9),
    "construction_vehicle": (6.4, 2.8, 3.2),
    "motorcycle": (2.1, 0.8, 1.5),
    "bicycle": (1.7, 0.6, 1.3),
}


class Specimen(NamedTuple):
    category: str
    size_lwh_m: tuple[float, float, float]


def plausible_size(size_lwh_m: list[float]) -> bool:
    return all(MIN_SIZE_M <= side_m <= most_m for side_m, most_m in zip(size_lwh_m, MAX_SIZE_LWH_M, strict=True))


class Fleet:
    def __init__(self, dataset: Dataset, edited: Sequence[SceneEntry]) -> None:
        found: dict[str, dict[str, Specimen]] = defaultdict(dict)
        for scene in dataset.catalogue.donors_for(edited):
            batch = dataset.batch("annotations", scene)
            firsts = np.unique(batch["instance"].dictionary_encode().indices, return_index=True)[1]
            rows = batch.select(["vehicle_class", "instance", "category", "size_lwh_m"]).take(firsts).to_pydict()
            for kind, instance, category, size_lwh_m in zip(*rows.values(), strict=True):
                if kind and plausible_size(size_lwh_m):
                    found[kind][instance] = Specimen(category, tuple(size_lwh_m))
        self.counts = {name: len(instances) for name, instances in found.items()}
        for name in dataset.catalogue.categories:  # For a mesh of a class that the tables list, but the data lacks.
            if (kind := vehicle_class(name)) and kind not in self.counts:
                found[kind][name] = Specimen(name, TYPICAL_SIZES_M[kind])
        # Tokens are random, so the first few hundred are a fair sample, and small enough to send with each shard.
        self._specimens = {
            name: [group[token] for token in sorted(group)[:MAX_SPECIMENS]] for name, group in found.items()
        }

    def specimens(self, vehicle_class: str, category: str = "") -> list[Specimen]:
        """`category` narrows the class to one of the source's own, such as vehicle.bus.bendy."""
        return [
            specimen
            for specimen in self._specimens.get(vehicle_class, ())
            if category in ("", specimen.category.lower())
        ]

    def draw(self, slot: Slot, rng: np.random.Generator) -> Specimen:
        specimens = self.specimens(slot.vehicle_class, slot.category)
        return specimens[rng.integers(len(specimens))]
