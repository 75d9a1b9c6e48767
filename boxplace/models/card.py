"""`model.json`: what a model folder holds and where it came from. Reading it needs no torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from boxplace.conditioning.hints import HINT_CHANNELS
from boxplace.errors import BoxplaceError
from boxplace.files import digest_files
from boxplace.settings import Conditioning

CARD_FILE = "model.json"
TOWN_MODEL = Path(__file__).with_name("town")


class ExemplarCard(BaseModel, frozen=True):
    side_px: int
    patch_px: int
    width: int  # Of its transformer blocks.
    has_dino: bool  # Without, they read patches of pixels.


class ModelCard(BaseModel, frozen=True):
    kind: Literal["box-inpainter"] = "box-inpainter"
    format_version: Literal[1] = 1
    preset: str
    conditioning: Conditioning = "box-map"
    exemplar: ExemplarCard | None = None
    side_px: int
    patch_px: int | None  # The model works on patches of pixels; none means on the latents of `vae/`.
    classes: tuple[str, ...]
    sampling_steps: int
    guidance: float
    eta: float = 0  # DDIM's share of fresh noise at each step.
    trained_steps: int = 0
    scenes: tuple[str, ...] = ()
    held_out_scenes: tuple[str, ...] = ()

    @property
    def has_tokens(self) -> bool:
        return bool(self.exemplar) or self.conditioning.endswith("tokens")


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD_FILE
    if not folder.is_dir():
        raise BoxplaceError(f"{folder}: no such model folder; `boxplace train` makes one")
    if not path.is_file():
        raise BoxplaceError(f"{folder}: not a boxplace model (no {CARD_FILE}); `boxplace train` makes one")
    try:
        card = ModelCard.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        raise BoxplaceError(
            f"{path}: not a boxplace model ({' '.join(map(str, problem['loc']))}: {problem['msg']})"
        ) from None
    for file in _files(folder, card):
        if not file.is_file():
            raise BoxplaceError(f"{file}: this part of the model is missing")
    return card


def model_digest(folder: Path) -> str:
    return digest_files(model_files(folder))


def model_files(folder: Path) -> list[Path]:
    return _files(folder, read_card(folder))


def _files(folder: Path, card: ModelCard) -> list[Path]:
    networks = ["unet"] + ["controlnet"] * (card.conditioning in HINT_CHANNELS) + ["vae"] * (card.patch_px is None)
    names = [CARD_FILE, "prompts.safetensors", "scheduler/scheduler_config.json"]
    names += [f"{name}/{file}" for name in networks for file in ("config.json", "diffusion_pytorch_model.safetensors")]
    names += ["tokens.safetensors"] * card.has_tokens
    names += ["dino/config.json"] * bool(card.exemplar and card.exemplar.has_dino)
    return [folder / name for name in names]
