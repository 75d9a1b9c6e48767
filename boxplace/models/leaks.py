"""Keeps what a model has learnt from validation scenes out of training scenes."""

from collections.abc import Sequence

from boxplace.datasets.catalogue import Catalogue, SceneEntry
from boxplace.errors import BoxplaceError
from boxplace.models.card import Card


def refuse_leak(name: object, card: Card, catalogue: Catalogue, edited: Sequence[SceneEntry]) -> None:
    # Two training scenes of the mini set are validation scenes of the full one.
    held_out_here = {scene.name for scene in catalogue.scenes if scene.held_out}
    leaked = [*card.held_out_scenes, *sorted(held_out_here.intersection(card.scenes))]
    if leaked and (training := [scene.name for scene in edited if not scene.held_out]):
        raise BoxplaceError(
            f"{name}: was trained on validation or test scenes ({leaked[0]}), "
            f"so it may not edit training scenes ({training[0]})"
        )
