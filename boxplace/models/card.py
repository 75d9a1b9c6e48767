"""`model.json`: what a model folder holds and where it came from. Reading it needs no torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from boxplace.conditioning.hints import HINT_CHANNELS
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import remembered_digest
from boxplace.settings import Conditioning

CARD_FILE, CHECKPOINT_FILE = "model.json", "checkpoint.safetensors"
FAST_FOLDER = "fast"  # Within a model's folder: the model that was distilled from it.
WEIGHTS_FILE, PACKED_FILE = "diffusion_pytorch_model.safetensors", "packed.npz"
TOWN_MODEL, TOWN_LAYER_MODEL = Path(__file__).with_name("town"), Path(__file__).with_name("town_layers")
ADDED_FILE = "added.safetensors"  # All that a layer model adds to its base.


class ExemplarCard(BaseModel, frozen=True):
    side_px: int
    patch_px: int
    width: int  # Of its transformer blocks.
    has_dino: bool  # Without, they read patches of pixels.


class FastCard(BaseModel, frozen=True):
    teacher: str  # The digest of the model that it learnt from.
    timesteps: tuple[int, ...]
    sides_px: tuple[int, ...]  # The sizes that it has learnt to paint at.
    tiny_vae: str = ""  # Where its own came from, if it has one.
    paints: dict[str, tuple[str, ...]] = {}  # By class, as hex colours. With any, it starts from one instead of noise.
    passed_sides_px: tuple[int, ...] = ()  # Those at which it is as good as its teacher.
    check: tuple[str, ...] = ()  # The figures behind that, a line for each size.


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
    fast: FastCard | None = None  # For a distilled model.
    is_packed: bool = False  # Only the shipped student is.

    @property
    def has_passed(self) -> bool:
        """Large vehicles need the full size, so the smaller ones alone do not count."""
        return bool(self.fast and self.side_px in self.fast.passed_sides_px)

    def side_for(self, crop_px: int) -> int:
        return least_side(crop_px, [*(self.fast.passed_sides_px if self.fast else ()), self.side_px])

    @property
    def has_tokens(self) -> bool:
        return bool(self.exemplar) or self.conditioning.endswith("tokens")

    def files(self) -> list[str]:
        """Within its folder, with the card first."""
        networks = ["unet"] + ["controlnet"] * (self.conditioning in HINT_CHANNELS) + ["vae"] * (self.patch_px is None)
        names = _common_files(networks, PACKED_FILE if self.is_packed else WEIGHTS_FILE)
        names += ["tokens.safetensors"] * self.has_tokens
        return names + ["dino/config.json"] * bool(self.exemplar and self.exemplar.has_dino)


class LayerCard(BaseModel, frozen=True):
    kind: Literal["object-layers"] = "object-layers"
    format_version: Literal[1] = 1
    preset: str
    width_px: int
    height_px: int
    patch_px: int | None
    objects: int  # Its layers but for the background.
    adapter_width: int
    reader_blocks: int
    lateral_width: int
    depth_model: str = ""  # Without one, the reader estimates depth itself.
    timesteps: tuple[int, ...]  # Of sampling.
    trained_steps: int = 0
    scenes: tuple[str, ...] = ()
    held_out_scenes: tuple[str, ...] = ()

    def files(self) -> list[str]:
        return [*_common_files(["unet"] + ["vae"] * (self.patch_px is None), WEIGHTS_FILE), ADDED_FILE]


Card = ModelCard | LayerCard
_CARDS: TypeAdapter[Card] = TypeAdapter(Annotated[Card, Field(discriminator="kind")])


def _common_files(networks: list[str], weights: str) -> list[str]:
    names = [CARD_FILE, "prompts.safetensors", "scheduler/scheduler_config.json"]
    return names + [f"{name}/{file}" for name in networks for file in ("config.json", weights)]


def depth_source() -> str:
    return os.environ.get("BOXPLACE_DEPTH") or "depth-anything/Depth-Anything-V2-Small-hf"


def least_side(crop_px: int, sides_px: Sequence[int]) -> int:
    """The least size that loses nothing of the crop, or else the largest."""
    return min((side_px for side_px in sides_px if side_px >= crop_px), default=max(sides_px))


def read_card(folder: Path) -> ModelCard:
    if isinstance(card := read_any_card(folder), LayerCard):
        raise BoxplaceError(f"{folder}: is a layer model, not one that paints vehicles; `boxplace train` makes those")
    return card


def read_layer_card(folder: Path) -> LayerCard:
    if isinstance(card := read_any_card(folder, "train-layers"), ModelCard):
        raise BoxplaceError(f"{folder}: paints vehicles, and is no layer model; `boxplace train-layers` makes those")
    return card


def read_any_card(folder: Path, command: str = "train") -> Card:
    path = folder / CARD_FILE
    if not folder.is_dir():
        raise BoxplaceError(f"{folder}: no such model folder; `boxplace {command}` makes one")
    if not path.is_file():
        raise BoxplaceError(f"{folder}: not a boxplace model (no {CARD_FILE}); `boxplace {command}` makes one")
    try:
        card = _CARDS.validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"][1:]), problem["msg"]])
        raise BoxplaceError(f"{path}: not a boxplace model ({cause})") from None
    for file in _files(folder, card):
        if not file.is_file():
            raise BoxplaceError(f"{file}: this part of the model is missing")
    return card


def write_card(card: Card, folder: Path) -> None:
    with staged(folder / CARD_FILE) as draft:
        draft.write_text(card.model_dump_json(indent=2) + "\n")


def model_digest(folder: Path) -> str:
    """With the model that was distilled from it."""
    return remembered_digest(model_files(folder))


def own_digest(folder: Path) -> str:
    return remembered_digest(_files(folder, read_any_card(folder)))


def model_files(folder: Path) -> list[Path]:
    own = _files(folder, read_any_card(folder))
    return own + model_files(folder / FAST_FOLDER) if (folder / FAST_FOLDER / CARD_FILE).exists() else own


def student_of(folder: Path) -> ModelCard | None:
    """None where there is no distilled model, or where its teacher has been trained on since."""
    if not (folder / FAST_FOLDER / CARD_FILE).exists():
        return None
    card = read_card(folder / FAST_FOLDER)
    return card if card.fast and card.fast.teacher == own_digest(folder) else None


def painting_folder(folder: Path, fast: bool | None) -> Path:
    """By default the distilled model, if it has passed its check."""
    student = None if fast is False else student_of(folder)
    if fast and not student:
        raise BoxplaceError(f"{folder}: has no fast sampler; `boxplace train` distils one")
    return folder / FAST_FOLDER if student and (fast or student.has_passed) else folder


def _files(folder: Path, card: Card) -> list[Path]:
    return [folder / name for name in card.files()]
