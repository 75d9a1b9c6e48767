"""Splits one picture file, and writes its layers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from boxplace.arrays import Pixels
from boxplace.datasets.pictures import opened_picture
from boxplace.destinations import refuse_occupied
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError, explained
from boxplace.layer_settings import SplittingSettings
from boxplace.settings import make_settings
from boxplace.splitting.models import layer_model_folder
from boxplace.splitting.sheet import stack_sheet
from boxplace.stacks import Stack

MIN_SIDE_PX = 16


def split_picture(picture: str | Path | Image.Image, out: str | Path | None = None, **settings: Any) -> Stack:
    """`settings` are `model`, `seeds` and `seed`. With `out`, a new folder, the layers are written there too."""
    chosen = make_settings(SplittingSettings, settings)
    if out is not None:
        refuse_occupied(Path(out), "layers")
    if isinstance(picture, Image.Image):
        pixels = _upright(picture, "picture")
    else:
        with opened_picture(Path(picture), "picture") as image:
            pixels = _upright(image, str(picture))
    folder = layer_model_folder(chosen.model)
    from boxplace.splitting.splitter import open_splitter  # Loads torch, which a mistake need not wait for.

    stack = open_splitter(folder).split(pixels, chosen.seeds, chosen.seed)
    if out is not None:
        with explained():
            _write(stack, Path(out))
    return stack


def _upright(image: Image.Image, name: str) -> Pixels:
    """As a viewer shows it."""
    if image.mode.startswith(("I", "F")):
        raise BoxplaceError(f"{name}: its pixels are of the kind {image.mode}, not 8-bit colour or grey")
    if min(image.size) < MIN_SIDE_PX:
        raise BoxplaceError(f"{name}: is {image.width} x {image.height} px; each side needs at least {MIN_SIDE_PX}")
    return np.array(ImageOps.exif_transpose(image).convert("RGB"))


def _write(stack: Stack, folder: Path) -> None:
    overlaps = stack.overlaps()
    objects = [
        {
            "file": f"layer-{number + 1}.png",
            "visible_share": round(float(share), 3),
            "behind": [f"layer-{nearer + 1}.png" for farther, nearer in overlaps if farther == number],
        }
        for number, share in enumerate(stack.visible_shares)
    ]
    with staged(folder.resolve()) as draft:
        draft.mkdir()
        for number, layer in enumerate(stack.layers):
            Image.fromarray(layer).save(draft / f"layer-{number}.png", compress_level=3)
        stack_sheet([stack]).save(draft / "stack.png")
        (draft / "layers.json").write_text(json.dumps({"crowded": stack.is_crowded, "objects": objects}, indent=2))
