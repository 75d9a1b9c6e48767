"""Finds the layer model that a command names. It needs no torch."""

from collections.abc import Sequence
from pathlib import Path

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.errors import BoxplaceError
from boxplace.locations import Location
from boxplace.models.card import TOWN_LAYER_MODEL, read_layer_card
from boxplace.models.leaks import refuse_leak
from boxplace.models.remote import local_copy
from boxplace.town.layout import are_town


def helping_model(model: Location | None, dataset: Dataset, scenes: Sequence[SceneEntry], setting: str) -> Path:
    """For a run that writes labels: the shipped model knows only the town."""
    if not model and not are_town(scenes):
        raise BoxplaceError(f"{setting}: needs a --layer-model; `boxplace train-layers` makes one")
    refuse_leak(model, read_layer_card(folder := layer_model_folder(model)), dataset.catalogue, scenes)
    return folder


def layer_model_folder(model: Location | None) -> Path:
    read_layer_card(folder := local_copy(model or TOWN_LAYER_MODEL))
    return folder.resolve()
