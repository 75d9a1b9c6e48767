"""A model on disk: diffusers configs and safetensors. No pickle is ever read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import torch
from diffusers import AutoencoderKL, AutoencoderTiny, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from boxplace.conditioning.hints import HINT_CHANNELS
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.models.card import CARD_FILE, PACKED_FILE, WEIGHTS_FILE, Card, ModelCard, read_card, write_card
from boxplace.models.codecs import PatchCodec, VaeCodec
from boxplace.models.denoiser import Base, Denoiser
from boxplace.models.inpainter import Inpainter
from boxplace.models.packing import unpack


def save_model(model: Inpainter, folder: Path, dtype: torch.dtype) -> None:
    with saving(model, model.card.model_copy(update={"is_packed": False}), folder, dtype, controlnet=model.controlnet):
        if model.tokens:
            save_weights(model.tokens, folder / "tokens.safetensors", dtype)
        if model.card.exemplar and model.card.exemplar.has_dino:
            dino: Any = model.tokens["exemplar"].dino
            dino.config.save_pretrained(folder / "dino")


@contextmanager
def saving(model: Denoiser, card: Card, folder: Path, dtype: torch.dtype, **more: Any) -> Iterator[None]:
    """The card goes first and returns last, so that a half-written folder is no model."""
    (folder / CARD_FILE).unlink(missing_ok=True)
    vae = model.codec.vae if isinstance(model.codec, VaeCodec) else None
    for name, network in {"unet": model.unet, "vae": vae, **more}.items():
        if network:
            network.register_to_config(_name_or_path="")  # Where it was loaded from is no part of it.
            network.save_config(folder / name)
            save_weights(network, folder / name / WEIGHTS_FILE, dtype)
    model.scheduler.save_config(folder / "scheduler")
    save_tensors({"prompts": model.prompt_table.cpu().contiguous()}, folder / "prompts.safetensors")
    yield
    write_card(card, folder)


def save_weights(network: torch.nn.Module, path: Path, dtype: torch.dtype) -> None:
    save_tensors({key: value.to("cpu", dtype).contiguous() for key, value in network.state_dict().items()}, path)


def save_tensors(tensors: dict[str, torch.Tensor], path: Path, facts: dict[str, str] | None = None) -> None:
    with staged(path) as draft:
        try:
            save_file(tensors, draft, facts)
        except SafetensorError as error:  # As which it reports a full disk.
            raise BoxplaceError(f"{path}: {error}") from None


def load_model(folder: Path) -> Inpainter:
    card = read_card(folder)
    with loading(folder):
        vae = AutoencoderTiny if card.fast and card.fast.tiny_vae else AutoencoderKL
        unet, codec, scheduler, prompts = load_base(folder, card.patch_px, vae, card.is_packed)
        has_hints = card.conditioning in HINT_CHANNELS
        controlnet = _network(ControlNetModel, folder / "controlnet", card.is_packed) if has_hints else None
        model = Inpainter(card, unet, controlnet, codec, scheduler, prompts, _empty_dino(folder, card))
        if card.has_tokens:
            model.tokens.load_state_dict(load_file(folder / "tokens.safetensors"))
    return model.placed()


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError, BadZipFile) as error:
        raise BoxplaceError(f"{folder}: damaged model ({str(error).strip().splitlines()[0]})") from None


def load_base(folder: Path, patch_px: int | None, vae: Any = AutoencoderKL, is_packed: bool = False) -> Base:
    return Base(
        _network(UNet2DConditionModel, folder / "unet", is_packed),
        PatchCodec(patch_px) if patch_px else VaeCodec(_network(vae, folder / "vae", is_packed)),
        DDIMScheduler.from_pretrained(folder / "scheduler"),
        load_file(folder / "prompts.safetensors")["prompts"],
    )


def _network(kind: Any, folder: Path, is_packed: bool) -> Any:
    if not is_packed:
        return kind.from_pretrained(folder, use_safetensors=True, local_files_only=True)
    unpack(made := kind.from_config(kind.load_config(folder)), folder / PACKED_FILE)
    return made


def _empty_dino(folder: Path, card: ModelCard) -> torch.nn.Module | None:
    if not (card.exemplar and card.exemplar.has_dino):
        return None
    from transformers import AutoConfig, AutoModel  # Slow to import.

    dino: torch.nn.Module = AutoModel.from_config(AutoConfig.from_pretrained(folder / "dino", trust_remote_code=False))
    return dino
