"""Textures a render with a pretrained depth ControlNet, by the data recipe of Damaraju et al. (CObL)."""

from functools import lru_cache

import cv2
import numpy as np
import torch
from diffusers import ControlNetModel, DDIMScheduler, StableDiffusionControlNetPipeline

from boxplace.arrays import Floats
from boxplace.blending.blend import spread_colours
from boxplace.errors import BoxplaceError
from boxplace.geometry.windows import Window
from boxplace.models.device import best_device
from boxplace.rendering.renderer import Drawing

STEPS, GUIDANCE = 20, 7.5
_CONTEXT = 1.15
_FARTHEST = 0.35  # Of the vehicle in the depth picture, where 1 is nearest and the background is 0.


class Repainter:
    def __init__(self, base: str, controlnet: str) -> None:
        device = best_device()
        options = {"use_safetensors": True, "dtype": torch.float16 if device.type == "cuda" else torch.float32}
        try:
            steering = ControlNetModel.from_pretrained(controlnet, **options)
            # A safety checker would black out a picture and leave its label standing.
            unchecked = {"safety_checker": None, "requires_safety_checker": False}
            self.pipeline = StableDiffusionControlNetPipeline.from_pretrained(
                base, controlnet=steering, **unchecked, **options
            )
        except (OSError, ValueError) as error:
            raise BoxplaceError(
                f"{base} with {controlnet}: cannot be loaded ({str(error).strip().splitlines()[0]})"
            ) from None
        self.pipeline.scheduler = DDIMScheduler.from_config(self.pipeline.scheduler.config, clip_sample=False)
        self.pipeline.to(device).set_progress_bar_config(disable=True)
        self.side_px = self.pipeline.unet.config.sample_size * self.pipeline.vae_scale_factor

    def repaint(self, drawing: Drawing, vehicle_class: str, seed: int) -> Floats:
        """New colours for the drawing. Its mask stays, so the silhouette still fits the label."""
        height_px, width_px = drawing.alpha.shape
        side_px, inside = round(_CONTEXT * max(height_px, width_px)), drawing.depth_m > 0
        square = Window((width_px - side_px) // 2, (height_px - side_px) // 2, side_px, side_px)
        if not inside.any():
            return drawing.colour
        disparity = 1 / drawing.depth_m[inside]
        nearness = np.zeros(inside.shape, np.float32)
        nearness[inside] = np.interp(disparity, (disparity.min(), disparity.max()), (_FARTHEST, 1))
        hint = torch.from_numpy(cv2.resize(square.cut(nearness), (self.side_px, self.side_px))).expand(1, 3, -1, -1)
        painted = self.pipeline(
            f"a photo of a {vehicle_class.replace('_', ' ')}",
            image=hint,
            num_inference_steps=STEPS,
            guidance_scale=GUIDANCE,
            generator=torch.Generator().manual_seed(seed),
            output_type="np",
        ).images[0]
        colour = cv2.resize(painted * 255, (side_px, side_px), interpolation=cv2.INTER_AREA)
        pure = cv2.erode(inside.astype(np.uint8), np.ones((3, 3), np.uint8))
        return spread_colours(Window(0, 0, width_px, height_px).cut(colour, square), pure)


@lru_cache(maxsize=1)
def load_repainter(base: str, controlnet: str) -> Repainter:
    return Repainter(base, controlnet)
