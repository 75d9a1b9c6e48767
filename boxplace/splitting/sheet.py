"""Pictures of stacks: in each row the whole picture, then its layers from back to front."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from boxplace.stacks import Stack

_CELL_PX, _CAPTION_PX, _GAP_PX, _CHECK_PX = (384, 216), 20, 4, 8


def stack_sheet(stacks: Sequence[Stack]) -> Image.Image:
    across_px, down_px = _CELL_PX[0] + _GAP_PX, _CELL_PX[1] + _CAPTION_PX
    columns = 1 + max(len(stack.layers) for stack in stacks)
    sheet = Image.new("RGB", (columns * across_px - _GAP_PX, len(stacks) * down_px), "white")
    for row, stack in enumerate(stacks):
        captions = ["more objects than layers" if stack.is_crowded else "picture", "0: background"]
        captions += [f"{number}: {share:.0%} shows" for number, share in enumerate(stack.visible_shares, 1)]
        for column, (layer, caption) in enumerate(zip([stack.composite(), *stack.layers], captions, strict=True)):
            cell, left, top = ImageOps.contain(Image.fromarray(layer), _CELL_PX), column * across_px, row * down_px
            checks = (np.indices(cell.size[::-1]) // _CHECK_PX).sum(0) % 2 * 30 + 200
            backed = Image.alpha_composite(Image.fromarray(checks.astype(np.uint8)).convert("RGBA"), cell)
            sheet.paste(backed, (left, top + _CAPTION_PX))
            ImageDraw.Draw(sheet).text((left + 2, top + 2), caption, "black", font_size=14)
    return sheet
