"""A model on disk: diffusers configs and safetensors. No pickle is ever read."""

from pathlib import Path

import torch
from diffusers import AutoencoderKL, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from boxplace.errors import BoxplaceError
from boxplace.files import staged
from boxplace.models.card import CARD_FILE, read_card
from boxplace.models.codecs import PatchCodec, VaeCodec
from boxplace.models.device import best_device
from boxplace.models.inpainter import Inpainter


def save_model(model: Inpainter, folder: Path, dtype: torch.dtype) -> None:
    # The card goes first and returns last, so that a half-written folder is no model.
    (folder / CARD_FILE).unlink(missing_ok=True)
    networks = {"unet": model.unet, "controlnet": model.controlnet}
    if isinstance(model.codec, VaeCodec):
        networks["vae"] = model.codec.vae
    for name, network in networks.items():
        network.save_config(folder / name)
        weights = {key: value.to("cpu", dtype).contiguous() for key, value in network.state_dict().items()}
        save_file(weights, folder / name / "diffusion_pytorch_model.safetensors")
    model.scheduler.save_config(folder / "scheduler")
    save_file({"prompts": model.prompt_table.cpu().contiguous()}, folder / "prompts.safetensors")
    with staged(folder / CARD_FILE) as draft:
        draft.write_text(model.card.model_dump_json(indent=2) + "\n")


def load_model(folder: Path) -> Inpainter:
    card = read_card(folder)
    options = {"use_safetensors": True, "local_files_only": True}
    try:
        unet = UNet2DConditionModel.from_pretrained(folder / "unet", **options)
        controlnet = ControlNetModel.from_pretrained(folder / "controlnet", **options)
        codec = (
            PatchCodec(card.patch_px)
            if card.patch_px
            else VaeCodec(AutoencoderKL.from_pretrained(folder / "vae", **options))
        )
        scheduler = DDIMScheduler.from_pretrained(folder / "scheduler")
        prompts = load_file(folder / "prompts.safetensors")["prompts"]
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError) as error:
        raise BoxplaceError(f"{folder}: damaged model ({str(error).strip().splitlines()[0]})") from None
    model = Inpainter(card, unet, controlnet, codec, scheduler, prompts).float().eval()
    model.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model
