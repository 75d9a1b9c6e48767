"""Which generator a run uses. The choice is made once, without torch, and each worker loads it once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from boxplace.datasets.catalogue import Catalogue, SceneEntry
from boxplace.edits.protocol import Generator
from boxplace.errors import BoxplaceError
from boxplace.models.card import TOWN_MODEL, model_digest, read_card
from boxplace.settings import AugmentSettings
from boxplace.town.layout import LOCATION


@dataclass(frozen=True)
class GeneratorChoice:
    name: str
    classes: tuple[str, ...]
    digest: str
    model: Path
    sampling_steps: int | None


def choose_generator(settings: AugmentSettings, catalogue: Catalogue, scenes: Sequence[SceneEntry]) -> GeneratorChoice:
    if not settings.model and any(scene.location != LOCATION for scene in scenes):
        raise BoxplaceError(
            f"{settings.dataroot}: needs a model; make one with `boxplace train` and pass it as --model"
        )
    folder = settings.model or TOWN_MODEL
    card = read_card(folder)
    # Two training scenes of the mini set are validation scenes of the full one.
    leaked = [
        *card.held_out_scenes,
        *sorted({scene.name for scene in catalogue.scenes if scene.held_out} & set(card.scenes)),
    ]
    if leaked and (training := [scene.name for scene in scenes if not scene.held_out]):
        raise BoxplaceError(
            f"{folder}: was trained on validation or test scenes ({leaked[0]}), "
            f"so it may not edit training scenes ({training[0]})"
        )
    return GeneratorChoice(
        settings.generator, card.classes, model_digest(folder), folder.resolve(), settings.sampling_steps
    )


@lru_cache(maxsize=1)
def load_generator(choice: GeneratorChoice) -> Generator:
    from boxplace.generators.diffusion import Diffusion

    return Diffusion(choice.model, choice.sampling_steps)
