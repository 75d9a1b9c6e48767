"""A model on disk: diffusers configs and safetensors. No pickle is ever read."""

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
from boxplace.models.card import CARD_FILE, PACKED_FILE, WEIGHTS_FILE, ModelCard, read_card, write_card
from boxplace.models.codecs import PatchCodec, VaeCodec
from boxplace.models.device import best_device
from boxplace.models.inpainter import Inpainter
from boxplace.models.packing import unpack


def save_model(model: Inpainter, folder: Path, dtype: torch.dtype) -> None:
    # The card goes first and returns last, so that a half-written folder is no model.
    (folder / CARD_FILE).unlink(missing_ok=True)
    vae = model.codec.vae if isinstance(model.codec, VaeCodec) else None
    for name, network in {"unet": model.unet, "controlnet": model.controlnet, "vae": vae}.items():
        if network:
            network.register_to_config(_name_or_path="")  # Where it was loaded from is no part of it.
            network.save_config(folder / name)
            _save_weights(network, folder / name / WEIGHTS_FILE, dtype)
    if model.tokens:
        _save_weights(model.tokens, folder / "tokens.safetensors", dtype)
    if model.card.exemplar and model.card.exemplar.has_dino:
        dino: Any = model.tokens["exemplar"].dino
        dino.config.save_pretrained(folder / "dino")
    model.scheduler.save_config(folder / "scheduler")
    save_tensors({"prompts": model.prompt_table.cpu().contiguous()}, folder / "prompts.safetensors")
    write_card(model.card.model_copy(update={"is_packed": False}), folder)


def _save_weights(network: torch.nn.Module, path: Path, dtype: torch.dtype) -> None:
    save_tensors({key: value.to("cpu", dtype).contiguous() for key, value in network.state_dict().items()}, path)


def save_tensors(tensors: dict[str, torch.Tensor], path: Path, facts: dict[str, str] | None = None) -> None:
    with staged(path) as draft:
        try:
            save_file(tensors, draft, facts)
        except SafetensorError as error:  # As which it reports a full disk.
            raise BoxplaceError(f"{path}: {error}") from None


def load_model(folder: Path) -> Inpainter:
    card = read_card(folder)

    def network(kind: Any, name: str) -> Any:
        if not card.is_packed:
            return kind.from_pretrained(folder / name, use_safetensors=True, local_files_only=True)
        unpack(made := kind.from_config(kind.load_config(folder / name)), folder / name / PACKED_FILE)
        return made

    try:
        unet = network(UNet2DConditionModel, "unet")
        controlnet = network(ControlNetModel, "controlnet") if card.conditioning in HINT_CHANNELS else None
        vae = AutoencoderTiny if card.fast and card.fast.tiny_vae else AutoencoderKL
        codec = PatchCodec(card.patch_px) if card.patch_px else VaeCodec(network(vae, "vae"))
        scheduler = DDIMScheduler.from_pretrained(folder / "scheduler")
        prompts = load_file(folder / "prompts.safetensors")["prompts"]
        model = Inpainter(card, unet, controlnet, codec, scheduler, prompts, _empty_dino(folder, card)).float().eval()
        if card.has_tokens:
            model.tokens.load_state_dict(load_file(folder / "tokens.safetensors"))
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError, BadZipFile) as error:
        raise BoxplaceError(f"{folder}: damaged model ({str(error).strip().splitlines()[0]})") from None
    model.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def _empty_dino(folder: Path, card: ModelCard) -> torch.nn.Module | None:
    if not (card.exemplar and card.exemplar.has_dino):
        return None
    from transformers import AutoConfig, AutoModel  # Slow to import.

    dino: torch.nn.Module = AutoModel.from_config(AutoConfig.from_pretrained(folder / "dino", trust_remote_code=False))
    return dino
