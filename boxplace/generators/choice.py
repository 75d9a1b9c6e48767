"""Which generator a run uses. The choice is made once, without torch, and each worker loads it once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from boxplace.datasets.catalogue import SceneEntry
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


def choose_generator(settings: AugmentSettings, scenes: Sequence[SceneEntry]) -> GeneratorChoice:
    if not settings.model and any(scene.location != LOCATION for scene in scenes):
        raise BoxplaceError(
            f"{settings.dataroot}: needs a model; make one with `boxplace train` and pass it as --model"
        )
    folder = settings.model or TOWN_MODEL
    card = read_card(folder)
    if card.held_out_scenes and (training := [scene.name for scene in scenes if not scene.held_out]):
        raise BoxplaceError(
            f"{folder}: was trained on validation or test scenes ({card.held_out_scenes[0]}), "
            f"so it may not edit training scenes ({training[0]})"
        )
    return GeneratorChoice(
        settings.generator, card.classes, model_digest(folder), folder.resolve(), settings.sampling_steps
    )


@lru_cache(maxsize=1)
def load_generator(choice: GeneratorChoice) -> Generator:
    from boxplace.generators.diffusion import Diffusion

    return Diffusion(choice.model, choice.sampling_steps)
